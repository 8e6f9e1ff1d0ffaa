"""The content's effect on reach, beyond what the first stage expects.

With ``E`` a row's observed impressions and ``Ê`` the first stage's expectation of them,

    log((E + 1/2) / Ê) = m @ rho + b * log(Ê) + noise,   weight = 1 / (variance + (10 / Ê)**2)

by weighted least squares. The first stage was fitted without the content, so its own terms have
taken up part of the content's effect. They are therefore controls here too, and ``log(Ê)`` stands
in for its spline. The half makes the logarithm of a count nearly unbiased.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from skherd._base.arrays import ratio
from skherd._base.checks import FitFailed
from skherd._base.parts import Parts
from skherd._base.summary import Estimates
from skherd._base.typing import Array, Rows
from skherd._core.design import Design
from skherd._core.expansion import Expansion
from skherd._core.jackknife import Regression
from skherd._core.newton import maximise
from skherd._core.objective import Objective, Part, RowFit
from skherd._core.ridge import Cells, Solved, choose_ridge
from skherd._core.system import Penalty
from skherd._tables.terms import Term
from skherd.engagement.controls import ControlSpec
from skherd.engagement.result import Predictor, ReachFit

_FEW_IMPRESSIONS = 10  # below this, the logarithm of a count lags behind its mean's


class LogRatio(NamedTuple):
    """Each row's ``E`` and ``Ê``, its terms in the first stage, and the noise's variance."""

    observed: Array
    expected: Array
    first_stage: list[Term]
    variance: float = 1.0

    def __call__(self, rows: Rows, intercepts: Array, linear: Array) -> RowFit:
        """Evaluate some rows."""
        mean, (response, noise) = intercepts + linear, self.response(rows)
        error, precision = response - mean, 1 / (self.variance + noise)
        score = precision * error
        return RowFit(mean, np.ones((1, len(mean))), -score * error / 2, score, precision)

    def response(self, rows: Rows) -> tuple[Array, Array]:
        """Return some rows' response, and the variance that stands for a small count's bias."""
        expected = self.expected[rows]
        return np.log((self.observed[rows] + 0.5) / expected), (_FEW_IMPRESSIONS / expected) ** 2

    def take(self, rows: Array) -> "LogRatio":
        """Keep the given rows."""
        terms = [term.take(rows) for term in self.first_stage]
        return LogRatio(self.observed[rows], self.expected[rows], terms)


ReachRows: TypeAlias = Part[LogRatio]


class ReachEffects(NamedTuple):
    """A design laid out as the rows' are, whose last slope holds the place of ``log(Ê)``.

    ``specs`` describes the first stage's terms.
    """

    design: Design
    specs: list[ControlSpec]

    def fit(
        self, rows: Parts[ReachRows], ridge: Array, cells: Cells | None
    ) -> tuple[ReachFit, Regression]:
        """Return the fit, and what its errors come from. Given ``cells``, the ridge is chosen."""
        design = self.design
        weight, total, squares, centre = rows.sum(_moments)
        variance = max(squares / weight - (total / weight) ** 2, 0)
        parts = rows.map(partial(_completed, variance, centre / weight))
        objective = Objective(parts, design, Penalty.of(design, ridge))
        # The objective is quadratic, so one pass over the rows serves every ridge.
        near, _ = Expansion.of(objective, np.zeros(design.n_coefficients))

        def trial(ridge: Array) -> Solved:
            own = near.penalised(objective.penalty._replace(ridge=ridge))
            return objective.penalised(ridge), own.step(), own.system

        if cells is not None:
            objective = objective.penalised(choose_ridge(objective.penalty.ridge, cells, trial))
            near = near.penalised(objective.penalty)
        coef = near.step()
        if not design.can_be_formed:
            coef, _, _, converged = maximise(objective, coef, 1e-6, borrowed=near.system)
            if not converged:
                raise FitFailed("The effects on reach did not converge. Use exposure='observed'.")
        is_lost = near.system.unidentified(design.content_targets)
        effects = Estimates.without_errors(np.where(is_lost, np.nan, coef[design.content]))
        predictor = self._predictor(rows, np.nan_to_num(effects.coef))
        fit = ReachFit(effects, predictor, self.specs, objective.penalty.ridge.max())
        return fit, Regression(objective, near, coef, sparse.csr_array((0, len(coef))))

    def _predictor(self, rows: Parts[ReachRows], coef: Array) -> Predictor:
        """Take out of the effects what the first stage's terms already predict of them.

        Each number takes the shifts' slope on it, and each level ``log(mean(exp(shift)))``.
        """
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
    response, noise = rows.model.response(slice(None))
    trust, log_expected = rows.weigh(1 / (1 + noise)), np.log(rows.model.expected)
    return np.array([trust.sum(), trust @ response, trust @ response**2, trust @ log_expected])


def _completed(variance: float, centre: float, rows: ReachRows) -> ReachRows:
    content, slopes, levels = rows.design.dense
    # A constant must become exactly zero, and not its mean's rounding error.
    values = np.vstack([slopes.values[:-1], np.round(np.log(rows.model.expected) - centre, 10)])
    design = rows.design._replace(dense=[content, slopes._replace(values=values), levels])
    return replace(rows, model=rows.model._replace(variance=variance), design=design)


def _line_sums(term: int, rows: ReachRows, shift: Array) -> Array:
    x, weight = rows.model.first_stage[term].values.astype(float), rows.weigh(rows.model.expected)
    return np.array([weight.sum(), *(weight @ values for values in (x, x * x, shift, x * shift))])


def _level_sums(term: int | None, level: float, rows: ReachRows, shift: Array) -> list[Array]:
    amounts = [weight := rows.weigh(rows.model.expected), weight * np.exp(shift - level)]
    if term is None:
        return [amount.sum(keepdims=True) for amount in amounts]
    _, codes, levels = rows.model.first_stage[term]
    assert levels is not None
    return [np.bincount(codes, amount, len(levels)) for amount in amounts]


def _moved(term: int, offsets: Array, rows: ReachRows, shift: Array) -> Array:
    return shift + rows.model.first_stage[term].times(offsets)
