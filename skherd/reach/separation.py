"""Finding the effects that a count model cannot bound.

Suppose that some change of the coefficients leaves every row with impressions as it is, and lowers
some rows without any. Then the likelihood rises for ever along it. Those rows are *separated*:
their fit is zero, the other rows are fitted without them, and the terms that change are infinite.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from skherd._fitting import FitFailed
from skherd._groups import ratio
from skherd._typing import Array
from skherd.reach.solver import Weighted


class Separation(NamedTuple):
    """The separated cells, and what becomes of the terms.

    ``rest`` gives those cells no weight. ``limits`` is 0 for a finite term, else -inf, inf, or NaN
    where even the sign is unknown. ``direction`` lowers each separated cell by at least 1 against
    the rest of its page, where there is a rest.
    """

    cells: Array
    rest: Weighted
    limits: Array
    direction: Array


def separate(data: Weighted, y: Array) -> Separation:
    """Find the separated cells of one bin."""
    panel, (limits, direction) = data.panel, np.zeros((2, len(data.inverse)))
    is_shown = panel.cells.total(y) > 0
    if is_shown.all():
        return Separation(~is_shown, data, limits, direction)
    shown = data.keeping(is_shown)
    is_separated = shown.page_weight.take(panel.cells.page) == 0
    free, open_cells = shown.null_space(), np.flatnonzero(~is_shown & ~is_separated)
    if free.shape[1] == len(data.dependent):
        return Separation(is_separated, data.keeping(~is_separated), limits, direction)

    # In units of each term's range, so that one tolerance serves all.
    ranges = np.ptp(panel.terms, axis=0)
    free = ratio(free, np.abs(free * ranges[:, None]).max(axis=0))
    changes, change_of_cell = np.unique(
        (shown.terms[open_cells] @ free).round(9), axis=0, return_inverse=True
    )
    is_lowered, mix = _lowest_of_all(changes)
    is_separated[open_cells] = is_lowered.take(change_of_cell.ravel())
    rest = data.keeping(~is_separated)
    for j in np.flatnonzero(data.identified & ~rest.identified):
        can_fall, can_rise = (_can_fall(sign * free[j] * ranges[j], changes) for sign in (1, -1))
        limits[j] = np.nan if can_fall == can_rise else -np.inf if can_fall else np.inf
    return Separation(is_separated, rest, limits, free @ mix)


def _lowest_of_all(changes: Array) -> tuple[Array, Array]:
    """Find the mix of free directions that lowers most cells by 1 or more, and raises none."""
    n_cells, n_free = changes.shape
    if not n_cells:
        return np.zeros(0, dtype=bool), np.zeros(n_free)
    best = _minimise(
        np.append(np.zeros(n_free), -np.ones(n_cells)),
        sparse.hstack([sparse.csr_array(changes), sparse.eye_array(n_cells)]),
        [(None, None)] * n_free + [(0, 1)] * n_cells,
    )
    return best[n_free:] > 0.5, best[:n_free]


def _can_fall(term: Array, changes: Array) -> bool:
    """Tell whether some mix that raises no cell lowers a term."""
    return bool(term @ _minimise(term, changes, [(-1, 1)] * len(term)) < -1e-6)


def _minimise(
    cost: Array, changes: Array | sparse.sparray, bounds: list[tuple[float | None, float | None]]
) -> Array:
    result = linprog(cost, changes, np.zeros(changes.shape[0]), bounds=bounds)
    if not result.success:
        raise FitFailed(f"The search for infinite effects on reach failed: {result.message}")
    return result.x
