"""Terms under a ridge, as random effects: how hard to shrink them, and how sure they then are.

A ridge ``alpha`` stands for a prior ``coef ~ N(0, phi / alpha)``, where ``phi`` is the factor by
which the noise exceeds the model's. The posterior's covariance is ``phi * (H + P)^-1``. Rows of one
cluster with the same content share their luck, so ``phi`` is measured on the totals of such cells.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import brentq

from skherd._base.arrays import ratio
from skherd._base.groups import combine, distinct_rows, one_row_each
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.objective import Objective, Part
from skherd._core.system import System, arbitrary_direction

_PROBES_FOR_A_SUM, _PROBES_FOR_EACH = 2, 30
_DECADES = 8
Solved: TypeAlias = tuple[Objective, Array, System]  # with its maximum, and the information there


class Cells(NamedTuple):
    """Each row's cell within its part, and how many cells the free terms leave over."""

    codes: Parts[Array]
    dof: float

    @classmethod
    def of(cls, objective: Objective) -> "Cells":
        """Split the clusters by their content."""
        design, parts = objective.design, objective.parts
        cells = parts.map(_split_by_content).keep()
        sizes = parts.sum(lambda part: part.design.level_totals(part.weights))

        def count_left(part: Part, codes: Array) -> float:
            clusters, cell = part.ways[0], np.bincount(codes, part.weights)
            n_left = clusters.copies[clusters.codes[one_row_each(codes)]].sum()
            for levels, size in zip(part.design.level_codes, sizes, strict=True):
                # A level takes up a whole degree of freedom only if no cell reaches outside it.
                both, one = distinct_rows(codes, [levels])
                inside = np.bincount(both, part.weights)
                n_left -= np.sum(inside**2 / cell[codes[one]] / size[levels[one]])
            return n_left

        n_free = 1 - len(sizes) + np.sum(objective.penalty.ridge[design.content] == 0)
        return cls(cells, max(parts.sum(count_left, cells) - n_free, 1))


def _split_by_content(part: Part) -> Array:
    # One projection tells rows' content apart, and single precision drops its rounding error.
    content = part.design.content_part(arbitrary_direction(len(part.design.content)))
    return combine(part.ways[0].codes, content.astype(np.float32))


def _pearson(coef: Array, part: Part, cells: Array) -> float:
    score, information = (np.bincount(cells, values) for values in part.row_scores(coef))
    return ratio(score**2, information).sum()


class Posterior(NamedTuple):
    """``variances`` is the diagonal of ``(H + P)^-1`` for the shrunken terms, at ``shrunk``.

    ``edf`` counts those terms, each by the share of it that the data decide.
    """

    shrunk: Array
    variances: Array
    edf: float
    phi: float

    @classmethod
    def of(cls, fit: Solved, cells: Cells, n_probes: int = _PROBES_FOR_EACH) -> "Posterior":
        """Measure the noise and the shrinkage at a fit."""
        objective, coef, system = fit
        content = objective.design.content
        shrunk = content[objective.penalty.ridge[content] > 0]
        ridge, variances = objective.penalty.ridge[shrunk], system.variances(n_probes)[shrunk]
        edf = float(np.sum(1 - ridge * variances))
        pearson = objective.parts.sum(partial(_pearson, coef), cells.codes)
        # These agree at the best ridge, but each holds on its own side of it.
        if_weak = pearson / max(cells.dof - edf, 1)
        if_strong = (pearson + ridge @ coef[shrunk] ** 2) / cells.dof
        variances = variances.clip(system.units[shrunk] ** 2, 1 / ridge)
        return cls(shrunk, variances, edf, max(if_weak, if_strong, 1))

    def errors(self, objective: Objective, cells: Cells, is_chosen: bool) -> tuple[Array, Array]:
        """Return errors and Satterthwaite's degrees of freedom, fewer for a chosen ridge."""
        prior_share = is_chosen * objective.penalty.ridge[self.shrunk] * self.variances
        dof = 1 / (prior_share**2 / max(self.edf, 1) + (1 - prior_share) ** 2 / cells.dof)
        return np.sqrt(self.phi * self.variances), dof


def choose_ridge(first: Array, cells: Cells, fit: Callable[[Array], Solved]) -> Array:
    """Scale the ridge so that the prior's variance is the effects' own.

    That is MacKay's (1992) equation, ``phi / alpha = sum(coef**2) / edf``. One is taken off
    ``edf``, by the weak prior of Chung and others (2013), so that the variance is never zero.
    """

    @cache
    def too_weak(decades: float) -> float:
        trial, coef, _ = solved = fit(first * 10**decades)
        _, _, edf, phi = Posterior.of(solved, cells, _PROBES_FOR_A_SUM)
        return float(np.log(phi * max(edf, 1e-9) / (trial.penalty.ridge @ coef**2 + phi)))

    step = np.sign(too_weak(0.0))
    for decades in step * np.arange(1, _DECADES):
        if too_weak(decades) * step <= 0:
            return first * 10 ** brentq(too_weak, decades - step, decades, xtol=0.05)
    return first * 10 ** (step * _DECADES)


def count_terms(system: System) -> float:
    """Count a fit's terms, each shrunken one by the share of it that the data decide."""
    ridge = system.penalty.ridge
    shrunk = np.flatnonzero(ridge)
    held = ridge[shrunk] @ system.variances(_PROBES_FOR_A_SUM)[shrunk] if len(shrunk) else 0
    return float(len(ridge) - system.design.n_intercepts + 1 - held)
