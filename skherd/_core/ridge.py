"""Terms under a ridge, as random effects: how hard to shrink them, and how sure they then are.

A ridge ``alpha`` stands for a prior ``coef ~ N(0, phi / alpha)``, where ``phi`` is the factor by
which the noise exceeds the model's. The posterior's covariance is ``phi * (H + P)^-1``. Rows of one
cluster with the same content share their luck, so ``phi`` is measured on the totals of such cells.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from skherd._clusters import Clusters
from skherd._core.objective import Objective
from skherd._core.system import Penalty, System, arbitrary_direction
from skherd._groups import distinct_rows, ratio
from skherd._typing import Array

_PROBES_FOR_A_SUM, _PROBES_FOR_EACH = 2, 30
_DECADES = 8


class Cells(NamedTuple):
    """Each row's cell, each cell's copies, and how many cells the free terms leave over."""

    codes: Array
    copies: Array
    dof: float

    @classmethod
    def of(cls, objective: Objective, clusters: Clusters) -> "Cells":
        """Split the clusters by their content."""
        design, weights = objective.design, objective.weights
        content = design.content_part(arbitrary_direction(len(design.content)))
        codes, rows = distinct_rows(clusters.codes, [content.astype(np.float32)])
        n_free = 1 + float(np.sum(objective.penalty.ridge[design.content] == 0))
        for levels in (control.codes for control in design.controls if control.codes is not None):
            # A level takes up a whole degree of freedom only if no cell reaches outside it.
            both, one = distinct_rows(codes, [levels])
            inside, cell, level = (np.bincount(x, weights) for x in (both, codes, levels))
            n_free += np.sum(inside**2 / cell[codes[one]] / level[levels[one]]) - 1
        copies = clusters.copies[clusters.codes[rows]]
        return cls(codes, copies, max(copies.sum() - n_free, 1))


class Posterior(NamedTuple):
    """``variances`` is the diagonal of ``(H + P)^-1`` for the shrunken terms, at ``shrunk``.

    ``edf`` counts those terms, each by the share of it that the data decide.
    """

    shrunk: Array
    variances: Array
    edf: float
    phi: float

    @classmethod
    def of(
        cls,
        objective: Objective,
        system: System,
        coef: Array,
        cells: Cells,
        n_probes: int = _PROBES_FOR_EACH,
    ) -> "Posterior":
        """Measure the noise and the shrinkage at a fit."""
        content = objective.design.content
        shrunk = content[objective.penalty.ridge[content] > 0]
        ridge, variances = objective.penalty.ridge[shrunk], system.variances(n_probes)[shrunk]
        edf = float(np.sum(1 - ridge * variances))
        score, information = (np.bincount(cells.codes, x) for x in objective.row_scores(coef))
        pearson = ratio(score**2, information).sum()
        # The two agree at the best ridge. The first holds at a weak one, the second at a strong.
        phi = max(
            pearson / max(cells.dof - edf, 1), (pearson + ridge @ coef[shrunk] ** 2) / cells.dof
        )
        variances = variances.clip(system.units[shrunk] ** 2, 1 / ridge)
        return cls(shrunk, variances, edf, max(phi, 1))

    def errors(self, ridge: Array, cells: Cells, is_chosen: bool) -> tuple[Array, Array]:
        """Return errors and degrees of freedom. A chosen ridge is itself known only roughly."""
        prior_share = is_chosen * ridge[self.shrunk] * self.variances
        dof = 1 / (prior_share**2 / max(self.edf, 1) + (1 - prior_share) ** 2 / cells.dof)
        return np.sqrt(self.phi * self.variances), dof


def choose_ridge(
    first: Penalty, cells: Cells, fit: Callable[[Penalty], tuple[Objective, Array, System]]
) -> Penalty:
    """Scale the ridge so that the prior's variance is the effects' own.

    That is MacKay's (1992) equation, ``phi / alpha = sum(coef**2) / edf``. One is taken off
    ``edf``, by the weak prior of Chung and others (2013), so that the variance is never zero.
    """

    def scaled(decades: float) -> Penalty:
        return first._replace(ridge=first.ridge * 10**decades)

    @cache
    def too_weak(decades: float) -> float:
        trial, coef, system = fit(scaled(decades))
        _, _, edf, phi = Posterior.of(trial, system, coef, cells, _PROBES_FOR_A_SUM)
        return float(np.log(phi * max(edf, 1e-9) / (trial.penalty.ridge @ coef**2 + phi)))

    step = np.sign(too_weak(0.0))
    for decades in step * np.arange(1, _DECADES):
        if too_weak(decades) * step <= 0:
            return scaled(brentq(too_weak, decades - step, decades, xtol=0.05))
    return scaled(step * _DECADES)


def count_terms(system: System) -> float:
    """Count a fit's terms, each shrunken one by the share of it that the data decide."""
    ridge = system.penalty.ridge
    shrunk = np.flatnonzero(ridge)
    held = ridge[shrunk] @ system.variances(_PROBES_FOR_A_SUM)[shrunk] if len(shrunk) else 0
    return float(len(ridge) - system.design.n_intercepts + 1 - held)
