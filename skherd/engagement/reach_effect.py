"""The content's effect on reach, beyond what the first stage expects.

With ``N`` a row's impressions and ``E`` the first stage's expectation of them,

    log((N + 1/2) / E) = content @ coef + controls + b * log(E) + noise

by weighted least squares. The first stage was fitted without the content, so its own terms have
taken up part of the content's effect. They are therefore controls here too, and ``log(E)`` stands
in for its spline. The half makes the logarithm of a count nearly unbiased.
"""

from typing import NamedTuple

import numpy as np

from skherd._columns.terms import Term
from skherd._core import newton
from skherd._core.design import Columns, Design
from skherd._core.errors import ErrorMethod, TermErrors
from skherd._core.expansion import Expansion
from skherd._core.objective import Objective, RowFit
from skherd._core.ridge import Cells, choose_ridge
from skherd._core.system import Penalty, System
from skherd._fitting import FitFailed
from skherd._groups import ratio
from skherd._summary import Estimates
from skherd._typing import Array, Rows
from skherd.engagement.controls import ControlSpec
from skherd.engagement.result import Predictor, ReachFit

_FEW_IMPRESSIONS = 10  # below this, the logarithm of a count lags behind its mean's


class LogRatio(NamedTuple):
    """The response of each row, and one over its variance."""

    response: Array
    precision: Array

    @classmethod
    def of(cls, observed: Array, expected: Array, weights: Array | None) -> "LogRatio":
        """Compare impressions with their expectation."""
        response, noise = np.log((observed + 0.5) / expected), (_FEW_IMPRESSIONS / expected) ** 2
        trust = (1 if weights is None else weights) / (1 + noise)
        variance = np.average((response - np.average(response, weights=trust)) ** 2, weights=trust)
        return cls(response, 1 / (variance + noise))

    def __call__(self, rows: Rows, intercepts: Array, linear: Array) -> RowFit:
        """Evaluate some rows."""
        mean, precision = intercepts + linear, self.precision[rows]
        error = self.response[rows] - mean
        score = precision * error
        return RowFit(mean, np.ones((1, len(mean))), -score * error / 2, score, precision)


class ReachProblem(NamedTuple):
    """The regression's terms, and apart from them the first stage's, which ``specs`` describes.

    The design's last slope holds the place of ``log(E)``.
    """

    design: Design
    first_stage: list[Term]
    specs: list[ControlSpec]
    observed: Array

    def take(self, rows: Array) -> "ReachProblem":
        """Keep the given rows."""
        terms = [term._replace(values=term.values[rows]) for term in self.first_stage]
        return self._replace(
            design=self.design.take(rows), first_stage=terms, observed=self.observed[rows]
        )

    def fit(
        self,
        expected: Array,
        weights: Array | None,
        ridge: Array,
        cells: Cells | None = None,
        method: ErrorMethod | None = None,
        n_jobs: int | None = None,
    ) -> tuple[ReachFit, TermErrors | None]:
        """Return the fit and its errors. Given ``cells``, the ridge is scaled to suit."""
        content, slopes, levels = self.design.dense
        slopes = Columns.of([*slopes.values[:-1], np.log(expected)], len(expected))
        design = self.design._replace(dense=[content, slopes, levels])
        model = LogRatio.of(self.observed, expected, weights)
        clusters = method and method.jackknife.codes

        def solve(penalty: Penalty) -> tuple[Objective, Array, Expansion]:
            objective = Objective(model, design, weights, penalty, n_jobs)
            near = Expansion.of(objective, np.zeros(design.n_coefficients), clusters)
            if design.can_be_formed:
                return objective, near.step(), near
            optimum = newton.maximise(objective, near.step(), 1e-6, borrowed=near.system)
            if not optimum.converged:
                raise FitFailed("The effects on reach did not converge. Use exposure='observed'.")
            return objective, optimum.coef, near

        def trial(penalty: Penalty) -> tuple[Objective, Array, System]:
            objective, coef, near = solve(penalty)
            return objective, coef, near.system

        penalty = Penalty.of(design, ridge)
        objective, coef, near = solve(choose_ridge(penalty, cells, trial) if cells else penalty)
        is_lost = near.system.unidentified(design.content_targets)
        effects = Estimates.without_errors(np.where(is_lost, np.nan, coef[design.content]))
        errors = method and method(objective, near, coef)[0]
        if errors is not None:
            effects = errors.estimates(effects.coef, effects.bias)
        predictor = self._predictor(np.nan_to_num(effects.coef), objective.weigh(expected))
        return ReachFit(effects, predictor, self.specs, objective.penalty.ridge.max()), errors

    def _predictor(self, coef: Array, expected: Array) -> Predictor:
        """Take out of the effects what the first stage's terms already predict of them."""
        shift = self.design.content_part(coef)
        offsets = [np.empty(0)] * len(self.first_stage)
        for i, (_, values, levels) in enumerate(self.first_stage):
            if levels is None:
                centred = values - np.average(values, weights=expected)
                offsets[i] = -ratio((expected * centred) @ shift, expected @ centred**2)[None]
                shift += offsets[i] * values
        intercept = shift.max() + np.log(np.average(np.exp(shift - shift.max()), weights=expected))
        shift -= intercept
        for i, (_, codes, levels) in enumerate(self.first_stage):
            if levels is not None:
                before, after = (
                    np.bincount(codes, part, len(levels)) + 1e-300
                    for part in (expected, expected * np.exp(shift))
                )
                offsets[i] = np.log(before / after)
                shift += offsets[i].take(codes)
        return Predictor(np.array([-intercept]), coef, offsets)
