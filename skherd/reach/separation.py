"""Finding the effects that a count model cannot bound.

Suppose that some change of the coefficients leaves every row with impressions as it is, and lowers
some rows without any. Then the likelihood rises for ever along it. Those rows are *separated*:
their fit is zero, the other rows are fitted without them, and the terms that change are infinite.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from skherd._base.arrays import ratio
from skherd._base.checks import FitFailed
from skherd._base.typing import Array, Matrix
from skherd.reach.counts import fit_counts, null_deviance
from skherd.reach.panel import as_dense
from skherd.reach.solver import BinRegression, BinSolution, BinSolver, least_squares, solve
from skherd.reach.within_pages import BinRows, WithinPages

_NEVER_SHOWN = -18.0  # stands in for the link of a separated row, so that predictions are finite


class Separation(NamedTuple):
    """The separated cells, and what becomes of the terms.

    ``rest`` gives those cells no weight. ``direction`` lowers each of them by at least 1 against
    the rest of its page, where there is a rest.
    """

    cells: Array
    rest: WithinPages
    limits: Array
    direction: Array

    def lower(self, fit: BinRegression) -> BinSolution:
        """Move the coefficients until each separated row's fit is next to nothing, and no other."""
        cells, rest, solution = self.rest.panel.cells, self.rest, fit.solution
        rows = np.flatnonzero(self.cells.take(cells.of_row))
        cell = cells.of_row.take(rows)
        page, slope = cells.page.take(cell), rest.effect(self.direction).take(cell)
        excess, has_rest = fit.link.take(rows) - _NEVER_SHOWN, rest.page_weight.take(page) > 0
        distance = np.max(excess[has_rest] / -slope[has_rest], initial=0)
        step = distance * self.direction
        # A page that is never shown has its own effect to lower it.
        highest = np.where(rest.page_weight > 0, 0, -np.inf)
        np.maximum.at(highest, page[~has_rest], (excess + distance * slope)[~has_rest])
        levels = solution.levels - rest.page_terms @ step - np.nan_to_num(highest, neginf=0)
        return solution._replace(levels=levels, terms=solution.terms + step)


def fit_separated(
    solver: BinSolver, rows: BinRows, smoothing: float | None, theta: float
) -> BinRegression:
    """Fit the rows that are not separated, and then send those that are towards zero."""
    data, basis, y = rows
    separation = _separate(data, y)
    if separation.cells.all():
        fit = least_squares(solve(rows, smoothing, 0), rows._replace(y=y.copy()))
    else:
        fit = fit_counts(solver, rows._replace(data=separation.rest), smoothing, theta)
        fit = fit._replace(null_deviance=null_deviance(data, y, fit.theta))
    if separation.cells.any():
        solution = separation.lower(fit)
        fit = fit._replace(solution=solution, link=solution.link(data.panel, basis))
    return fit._replace(limits=separation.limits)


def finite_levels(fit: BinRegression, data: WithinPages, y: Array) -> Array:
    """Return the pages' levels, with half an impression in all for a page that has none."""
    cells, levels = data.panel.cells, fit.solution.levels
    is_shown = fit.data.page_weight > 0 if y.any() else np.zeros(len(levels), dtype=bool)
    if np.array_equal(is_shown, data.page_weight > 0):
        return levels
    expected = np.bincount(cells.page, cells.total(data.weigh(np.exp(fit.link))), len(levels))
    raised = levels + np.log(0.5 / np.where(data.page_weight > 0, expected, 1))
    # If all its posts are of a kind that is never shown, that says nothing against the page.
    typical = levels[is_shown].mean() if is_shown.any() else np.inf
    return np.where(is_shown, levels, np.minimum(raised, typical))


def _separate(data: WithinPages, y: Array) -> Separation:
    panel = data.panel
    limits, direction = np.zeros((2, len(data.gram)))

    def keeping(cells: Array) -> WithinPages:
        return data if cells.all() else data.reweighted(1.0 * cells.take(panel.cells.of_row))

    shown = keeping(is_shown := panel.cells.total(y) > 0)
    is_separated, dependent = shown.page_weight.take(panel.cells.page) == 0, list(shown.dependent)
    if len(dependent) == len(data.dependent):
        return Separation(is_separated, keeping(~is_separated), limits, direction)

    # The changes that page effects can undo, scaled by the terms' ranges for one tolerance.
    free = np.eye(len(limits))[:, dependent] - shown.inverse @ shown.gram[:, dependent]
    ranges = as_dense(panel.terms.max(axis=0) - panel.terms.min(axis=0)).ravel()
    free = ratio(free, np.abs(free * ranges[:, None]).max(axis=0))
    open_cells = np.flatnonzero(~is_shown & ~is_separated)
    by_cell = shown.effect(free)[open_cells].round(9)
    changes, of_cell = np.unique(by_cell, axis=0, return_inverse=True)
    is_lowered, mix = _lowest_of_all(changes)
    is_separated[open_cells] = is_lowered.take(of_cell.ravel())
    rest = keeping(~is_separated)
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
        [(-np.inf, np.inf)] * n_free + [(0, 1)] * n_cells,
    )
    return best[n_free:] > 0.5, best[:n_free]


def _can_fall(term: Array, changes: Array) -> bool:
    """Tell whether some mix that raises no cell lowers a term."""
    return bool(term @ _minimise(term, changes, [(-1, 1)] * len(term)) < -1e-6)


def _minimise(cost: Array, changes: Matrix, bounds: list[tuple[float, float]]) -> Array:
    result = linprog(cost, changes, np.zeros(changes.shape[0]), bounds=bounds)
    if not result.success:
        raise FitFailed(f"The search for infinite effects on reach failed: {result.message}")
    return result.x
