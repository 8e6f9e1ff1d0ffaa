"""Refitting both stages on resampled rows."""

from typing import NamedTuple

import numpy as np

from skherd._clusters import Clusters
from skherd._groups import one_row_each
from skherd._typing import Array
from skherd.engagement.exposure import Exposure, split
from skherd.engagement.outcome import Start
from skherd.engagement.result import EngagementFit, Predictor
from skherd.engagement.training import EngagementProblem
from skherd.reach.problem import FirstStageProblem
from skherd.reach.regressor import EdgeRankRegressor, refit


class FittedRows(NamedTuple):
    """What replicates need of a fit.

    ``exposure`` is None where the first stage gives it anew. ``expected`` holds the first stage's
    total impressions, which stay as they are if it is frozen.
    """

    weights: Array | None
    clusters: Clusters
    problem: EngagementProblem
    starts: list[Start]
    first_stage: FirstStageProblem | None
    exposure: Exposure | None
    expected: Array | None

    def for_effects_alone(self) -> "FittedRows":
        """Leave out all that the content effects do not depend on."""
        problem = self.problem._replace(reach=None, pages=None)
        return self._replace(
            problem=problem, first_stage=None if self.exposure else self.first_stage
        )

    def refit(
        self, fit: EngagementFit, stage: EdgeRankRegressor, weights: Array
    ) -> tuple[EngagementFit, EdgeRankRegressor]:
        """Fit both stages to a replicate's weights."""
        rows = np.flatnonzero(weights)
        problem, drawn = self.problem.take(rows), weights[rows]
        exposure = self.exposure and self.exposure.take(rows)
        total = None if self.expected is None else self.expected[rows]
        if self.first_stage is not None:
            stage, expected = refit(stage, self.first_stage, weights, with_expected=True)
            total, exposure = expected.sum(axis=0), exposure or split(expected, drawn)
        assert exposure is not None
        one_each = one_row_each(self.clusters.codes)
        draws = weights[one_each] / (1 if self.weights is None else self.weights[one_each])
        outcomes, reach = problem.refit(exposure, drawn, self.starts, draws), None
        if problem.reach is not None and total is not None and fit.reach is not None:
            reach, _ = problem.reach.fit(total, drawn, fit.reach.alpha * problem.is_shrunk)
        return fit._replace(outcomes=outcomes, reach=reach, mix=exposure.mix), stage

    def typical_content(self) -> Array:
        """Return each content term's median over the clusters."""
        design, (values, centres, _) = self.problem.design, self.problem.design.dense[0]
        typical = np.zeros(design.n_coefficients)
        median = np.median(values[:, one_row_each(self.clusters.codes)], axis=1) + centres
        typical[design.n_intercepts :][: len(values)] = median
        return typical[design.content]


def with_effects(fit: EngagementFit, typical: Array, values: Array) -> EngagementFit:
    """Return a fit with other content effects, and the same rate where content is ``typical``.

    A term's effect on reach rests on the same clusters, so it moves along.
    """

    def moved(predictor: Predictor, steps: Array) -> Predictor:
        intercept = predictor.intercept - steps @ typical
        return predictor._replace(intercept=intercept, content=predictor.content + steps)

    outcomes, reach = [], fit.reach
    for outcome, coef in zip(fit.outcomes, np.split(values, len(fit.outcomes)), strict=True):
        steps = np.where(np.isfinite(coef), coef - outcome.predictor.content, 0)
        effects = outcome.effects._replace(coef=coef)
        outcomes.append(
            outcome._replace(predictor=moved(outcome.predictor, steps), effects=effects)
        )
        if reach is not None:
            effects = reach.effects._replace(coef=reach.effects.coef + steps)
            reach = reach._replace(predictor=moved(reach.predictor, steps), effects=effects)
    return fit._replace(outcomes=outcomes, reach=reach)
