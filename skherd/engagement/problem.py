"""Fitting all outcomes on encoded rows, with the original weights or with a replicate's."""

from collections.abc import Hashable
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from skherd._base.groups import one_row_each
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.errors import ErrorMethod
from skherd._core.ridge import Cells
from skherd._core.system import Penalty
from skherd._tables.clusters import Clusters
from skherd.engagement.inference import add_errors
from skherd.engagement.model import Likelihood
from skherd.engagement.outcome import Fitted, OutcomeProblem
from skherd.engagement.pages import Pages
from skherd.engagement.reach_effect import ReachEffects
from skherd.engagement.result import EngagementFit, Layout
from skherd.engagement.rows import EncodedRows, Exposure, with_mix
from skherd.engagement.solver import Start, Tuning
from skherd.reach.problem import FirstStageProblem
from skherd.reach.regressor import EdgeRankRegressor, refit


class Settings(NamedTuple):
    """The estimator's parameters of the same names. The defaults are where "auto" starts."""

    dispersion: float | str = 0.0
    bin_alpha: float | str = 0.0
    alpha: float | str = 100.0


class EngagementProblem(NamedTuple):
    """The encoded rows and the settings. ``page`` is the control that ``within_page`` added."""

    rows: Parts[EncodedRows]
    mix: Array
    n_rows: int
    design: Design
    layout: Layout
    terms: list[str]
    page: int | None
    reach: ReachEffects | None
    settings: Settings

    def fit(self, with_errors: bool, n_jobs: int | None) -> tuple[EngagementFit, list[Fitted]]:
        """Fit each outcome, and the effects on reach. Also return the outcomes' solutions."""
        auto_dispersion, auto_bins, auto_ridge = (value == "auto" for value in self.settings)
        first = Settings(**{k: v for k, v in self.settings._asdict().items() if v != "auto"})
        likelihoods = {name: self._likelihood(name, first, n_jobs) for name in self.layout.outcomes}
        content = self.layout.content
        ridge = float(first.alpha) * content.is_shrunk
        cells = Cells.of(likelihoods[self.layout.outcomes[0]]) if ridge.any() else None
        has_bins = self.design.n_intercepts > 1
        tuning = Tuning(auto_dispersion, auto_bins and has_bins, cells if auto_ridge else None)
        outcomes = (self._outcome(name, own, tuning) for name, own in likelihoods.items())
        fitted = [outcome.fit(self.terms, content.is_split) for outcome in outcomes]

        reach, on_reach = None, None
        if self.reach is not None:
            rows = self.rows.map(attrgetter("reach"))
            reach, on_reach = self.reach.fit(rows, ridge, tuning.alpha)
        fit = EngagementFit(self.layout, [own.fit for own in fitted], reach, self.mix, None)
        if with_errors:
            fit = add_errors(fit, fitted, on_reach, ErrorMethod(self._keys(), cells, auto_ridge))
        return fit, fitted

    def refit(self, fit: EngagementFit, starts: list[Start], draws: Array) -> EngagementFit:
        """Fit a replicate's rows. The penalties stay as they were chosen."""
        tuning = Tuning(dispersion=self.settings.dispersion == "auto")
        outcomes, reach = [], None
        for name, own, start in zip(self.layout.outcomes, fit.outcomes, starts, strict=True):
            chosen = Settings(own.dispersion, own.bin_alpha, own.alpha)
            likelihood = self._likelihood(name, chosen, None)
            outcomes.append(self._outcome(name, likelihood, tuning).refit(start, draws))
        if self.reach is not None and fit.reach is not None:
            ridge = fit.reach.alpha * self.layout.content.is_shrunk
            reach, _ = self.reach.fit(self.rows.map(attrgetter("reach")), ridge, None)
        return fit._replace(outcomes=outcomes, reach=reach, mix=self.mix)

    def _likelihood(self, name: Hashable, settings: Settings, n_jobs: int | None) -> Likelihood:
        dispersion, bin_alpha, alpha = map(float, settings)
        parts = self.rows.map(lambda own: own.as_part(name, dispersion, n_jobs))
        penalty = Penalty.of(self.design, alpha * self.layout.content.is_shrunk, bin_alpha)
        return Likelihood(parts, self.design, penalty, dispersion)

    def _outcome(self, name: Hashable, likelihood: Likelihood, tuning: Tuning) -> OutcomeProblem:
        pages = None if self.page is None else Pages(self.page, self.rows.map(attrgetter("post")))
        return OutcomeProblem(name, likelihood, self.n_rows, tuning, pages)

    def _keys(self) -> list[Array]:
        """Return what the jackknife balances its groups by, if it must leave out groups."""
        if not (self.design.has_long_solves or (self.reach and self.reach.design.has_long_solves)):
            return []
        rows = self.rows.whole()
        return [rows.weigh(key) for key in (rows.exposure.total, *rows.counts.values())]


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
        problem = self.problem._replace(rows=rows, reach=None, page=None)
        stage = None if self.problem.reach else self.first_stage
        return self._replace(problem=problem, first_stage=stage)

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
