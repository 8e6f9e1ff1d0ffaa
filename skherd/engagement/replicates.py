"""Refitting both stages on resampled rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skherd._base.groups import one_row_each
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters
from skherd.engagement.outcome import Start
from skherd.engagement.problem import EngagementProblem
from skherd.engagement.result import EngagementFit, Predictor
from skherd.engagement.rows import Exposure, with_mix
from skherd.reach.problem import FirstStageProblem
from skherd.reach.regressor import EdgeRankRegressor, refit


class Resampler(NamedTuple):
    """What replicates need of a fit. There is a ``first_stage`` if it is to be refitted."""

    problem: EngagementProblem
    clusters: Clusters
    starts: list[Start]
    first_stage: FirstStageProblem | None

    @property
    def n_clusters(self) -> int:
        """The number of clusters in all parts, in the way that has fewest."""
        return self.problem.rows.sum(lambda own: min(way.n_clusters for way in own.ways))

    def for_effects_alone(self) -> "Resampler":
        """Leave out all that the content effects do not depend on."""
        rows = self.problem.rows.map(lambda own: own._replace(reach=None, post=None))
        return self._replace(
            problem=self.problem._replace(rows=rows, reach=None, page=None),
            first_stage=None if self.problem.reach else self.first_stage,
        )

    def refit(
        self, fit: EngagementFit, stage: EdgeRankRegressor | None, weights: Array
    ) -> tuple[EngagementFit, EdgeRankRegressor | None]:
        """Fit both stages to a replicate's weights."""
        drawn = np.flatnonzero(weights)
        rows = (whole := self.problem.rows.whole()).take(drawn, weights[drawn])
        if self.first_stage is not None and stage is not None:
            stage, expected = refit(stage, self.first_stage, weights, predict=True)
            if rows.reach is None:
                rows = rows._replace(exposure=Exposure.of(expected, len(fit.mix)))
            else:
                model = rows.reach.model._replace(expected=expected.sum(axis=0))
                rows = rows._replace(reach=replace(rows.reach, model=model))
        draws = weights if whole.weights is None else weights / whole.weights
        parts, mix = with_mix(Parts([rows]))
        problem = self.problem._replace(rows=parts, mix=mix, n_rows=len(drawn))
        return problem.refit(fit, self.starts, draws[one_row_each(self.clusters.codes)]), stage

    def typical_content(self) -> Array:
        """Return each content term's median over the clusters."""
        design = self.problem.design
        values, centres, _ = design.dense[0]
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
        predictor = moved(outcome.predictor, steps)
        outcomes.append(outcome._replace(predictor=predictor, effects=effects))
        if reach is not None:
            effects = reach.effects._replace(coef=reach.effects.coef + steps)
            reach = reach._replace(predictor=moved(reach.predictor, steps), effects=effects)
    return fit._replace(outcomes=outcomes, reach=reach)
