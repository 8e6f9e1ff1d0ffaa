"""The content's effect on reach, beyond what the first stage expects.

With ``N`` a row's impressions and ``E`` the first stage's expectation of them,

    log((N + 1/2) / E) = content @ coef + controls + b * log(E) + noise

by weighted least squares. The first stage was fitted without the content, so its own terms have
taken up part of the content's effect. They are therefore controls here too, and ``log(E)`` stands
in for its spline. The half makes the logarithm of a count nearly unbiased.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.checks import FitFailed
from skherd._base.groups import ratio
from skherd._base.parts import Parts
from skherd._base.summary import Estimates
from skherd._base.typing import Array, Rows
from skherd._core import newton
from skherd._core.design import Design
from skherd._core.expansion import Expansion
from skherd._core.jackknife import Regression
from skherd._core.objective import Objective, Part, RowFit
from skherd._core.ridge import Cells, choose_ridge
from skherd._core.system import Penalty, System
from skherd._tables.clusters import Clusters
from skherd._tables.terms import Term
from skherd.engagement.controls import ControlSpec
from skherd.engagement.result import Predictor, ReachFit

_FEW_IMPRESSIONS = 10  # below this, the logarithm of a count lags behind its mean's


class LogRatio(NamedTuple):
    """The response of each row, and one over its variance."""

    response: Array
    precision: Array

    def __call__(self, rows: Rows, intercepts: Array, linear: Array) -> RowFit:
        """Evaluate some rows."""
        mean, precision = intercepts + linear, self.precision[rows]
        error = self.response[rows] - mean
        score = precision * error
        return RowFit(mean, np.ones((1, len(mean))), -score * error / 2, score, precision)


class ReachRows(NamedTuple):
    """The regression's terms, the first stage's among them, and each row's total impressions.

    The design's last slope holds the place of ``log(E)``.
    """

    design: Design
    first_stage: list[Term]
    observed: Array
    expected: Array
    weights: Array | None
    ways: Sequence[Clusters]

    def take(self, rows: Array, weights: Array) -> "ReachRows":
        """Keep the given rows, with new weights."""
        terms = [term.take(rows) for term in self.first_stage]
        totals = self.observed[rows], self.expected[rows]
        return ReachRows(self.design.take(rows), terms, *totals, weights, ())

    def log_ratio(self) -> tuple[Array, Array]:
        """Return the response, and the variance that stands for a small count's bias."""
        response = np.log((self.observed + 0.5) / self.expected)
        return response, (_FEW_IMPRESSIONS / self.expected) ** 2

    def weigh(self, values: Array) -> Array:
        """Multiply a value of each row by the row's weight."""
        return values if self.weights is None else self.weights * values


class ReachProblem(NamedTuple):
    """A design laid out as the rows' are, and the first stage's terms as controls."""

    design: Design
    specs: list[ControlSpec]

    def fit(
        self, rows: Parts[ReachRows], ridge: Array, cells: Cells | None, n_jobs: int | None
    ) -> tuple[ReachFit, Regression]:
        """Return the fit, and what its errors come from. Given ``cells``, the ridge is chosen."""
        design = self.design
        weight, total, squares, centre = rows.sum(_moments)
        variance = max(squares / weight - (total / weight) ** 2, 0)
        parts = rows.map(partial(_as_part, variance, centre / weight, n_jobs))
        objective = Objective(parts, design, Penalty.of(design, ridge))
        # The objective is quadratic, so one pass over the rows serves every ridge.
        near, _ = Expansion.of(objective, np.zeros(design.n_coefficients))

        def trial(ridge: Array) -> tuple[Objective, Array, System]:
            own = near.penalised(objective.penalty._replace(ridge=ridge))
            return objective.penalised(ridge), own.step(), own.system

        if cells is not None:
            objective = objective.penalised(choose_ridge(objective.penalty.ridge, cells, trial))
            near = near.penalised(objective.penalty)
        coef = near.step()
        if not design.can_be_formed:
            coef, _, _, converged = newton.maximise(objective, coef, 1e-6, borrowed=near.system)
            if not converged:
                raise FitFailed("The effects on reach did not converge. Use exposure='observed'.")
        is_lost = near.system.unidentified(design.content_targets)
        effects = Estimates.without_errors(np.where(is_lost, np.nan, coef[design.content]))
        predictor = self._predictor(rows, np.nan_to_num(effects.coef))
        fit = ReachFit(effects, predictor, self.specs, objective.penalty.ridge.max())
        return fit, Regression(objective, near, coef, sparse.csr_array((0, len(coef))))

    def _predictor(self, rows: Parts[ReachRows], coef: Array) -> Predictor:
        """Take out of the effects what the first stage's terms already predict of them."""
        offsets = [np.empty(0)] * len(self.specs)
        shifts = rows.map(lambda own: own.design.content_part(coef)).keep()
        slopes = [i for i, spec in enumerate(self.specs) if spec.levels is None]
        for i in slopes:
            weight, x, xx, y, xy = rows.sum(partial(_line_sums, i), shifts)
            offsets[i] = -ratio(xy - x * y / weight, xx - x * x / weight)[None]
            shifts = rows.map(partial(_moved, i, offsets[i]), shifts)
        highest = max(shifts.collect(np.max))
        before, after = rows.sum(partial(_level_sums, None, highest), shifts)
        [intercept] = highest + np.log(after / before)
        for i in sorted({*range(len(offsets))} - {*slopes}):
            before, after = rows.sum(partial(_level_sums, i, intercept), shifts)
            offsets[i] = np.log((before + 1e-300) / (after + 1e-300))
            shifts = rows.map(partial(_moved, i, offsets[i]), shifts)
        return Predictor(np.array([-intercept]), coef, offsets)


def _moments(rows: ReachRows) -> Array:
    response, noise = rows.log_ratio()
    trust, log_expected = rows.weigh(1 / (1 + noise)), np.log(rows.expected)
    return np.array([trust.sum(), trust @ response, trust @ response**2, trust @ log_expected])


def _as_part(variance: float, centre: float, n_jobs: int | None, rows: ReachRows) -> Part[LogRatio]:
    response, noise = rows.log_ratio()
    content, slopes, levels = rows.design.dense
    # A constant must become exactly zero, and not its mean's rounding error.
    values = np.vstack([slopes.values[:-1], np.round(np.log(rows.expected) - centre, 10)])
    design = rows.design._replace(dense=[content, slopes._replace(values=values), levels])
    return Part(LogRatio(response, 1 / (variance + noise)), design, rows.weights, rows.ways, n_jobs)


def _line_sums(term: int, rows: ReachRows, shift: Array) -> Array:
    x, weight = rows.first_stage[term].values.astype(float), rows.weigh(rows.expected)
    return np.array([weight.sum(), *(weight @ values for values in (x, x * x, shift, x * shift))])


def _level_sums(term: int | None, level: float, rows: ReachRows, shift: Array) -> list[Array]:
    amounts = [weight := rows.weigh(rows.expected), weight * np.exp(shift - level)]
    if term is None:
        return [amount.sum(keepdims=True) for amount in amounts]
    _, codes, levels = rows.first_stage[term]
    assert levels is not None
    return [np.bincount(codes, amount, len(levels)) for amount in amounts]


def _moved(term: int, offsets: Array, rows: ReachRows, shift: Array) -> Array:
    return shift + rows.first_stage[term].times(offsets)
