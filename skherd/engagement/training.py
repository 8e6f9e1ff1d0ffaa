"""Fitting all outcomes on encoded rows, with the original weights or with a replicate's."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skherd._clusters import Clusters
from skherd._core.design import Design
from skherd._core.jackknife import Jackknife
from skherd._core.objective import Objective
from skherd._core.system import Penalty
from skherd._typing import Array
from skherd.engagement.exposure import Exposure
from skherd.engagement.inference import with_errors
from skherd.engagement.model import Engagement
from skherd.engagement.outcome import (
    Fitted,
    Outcome,
    Start,
    fit_outcome,
    not_converged,
    refit_outcome,
)
from skherd.engagement.pages import Pages
from skherd.engagement.reach_effect import ReachProblem
from skherd.engagement.result import OutcomeFit, ReachFit
from skherd.engagement.solver import Likelihood, Tuning


class Settings(NamedTuple):
    """The estimator's parameters of the same names."""

    dispersion: float | str
    alpha: float
    bin_alpha: float | str


class EngagementProblem(NamedTuple):
    """The encoded rows and the settings."""

    design: Design
    counts: dict[Any, Array]
    terms: list[str]
    pages: Pages | None
    reach: ReachProblem | None
    settings: Settings

    def fit(
        self,
        exposure: Exposure,
        expected: Array | None,
        weights: Array | None,
        clusters: Clusters,
        n_jobs: int | None,
    ) -> tuple[list[Fitted], ReachFit | None]:
        """Fit each outcome, and the effects on reach given the ``expected`` total impressions."""
        jackknife = None if clusters.objection else self._jackknife(clusters, exposure, weights)
        dispersion, _, bin_alpha = (0.0 if value == "auto" else value for value in self.settings)
        tuning = Tuning(
            self.settings.dispersion == "auto",
            self.settings.bin_alpha == "auto" and self.design.n_intercepts > 1,
        )
        outcomes = [
            fit_outcome(
                self._likelihood(name, exposure, weights, dispersion, bin_alpha, n_jobs),
                Outcome(name, self.terms, self.pages),
                tuning,
                jackknife and jackknife.codes,
            )
            for name in self.counts
        ]
        self._warn_of_failures(outcomes)
        reach, on_reach = None, None
        if self.reach is not None and expected is not None:
            reach, shifts = self.reach.fit(expected, weights, jackknife, n_jobs)
            on_reach = reach.effects.coef, shifts
        if jackknife is not None:
            for i, (fit, likelihood, near, coef, *_) in enumerate(outcomes):
                fit = with_errors(fit, likelihood, near, coef, exposure.mix, jackknife, on_reach)
                outcomes[i] = outcomes[i]._replace(fit=fit)
        return outcomes, reach

    def refit(
        self, exposure: Exposure, weights: Array, starts: list[Start], draws: Array | None
    ) -> list[OutcomeFit]:
        """Fit each outcome of a replicate. The bins' penalty stays as it was chosen."""
        return [
            refit_outcome(
                self._likelihood(
                    name, exposure, weights, start.fit.dispersion, start.fit.bin_alpha
                ),
                Outcome(name, self.terms, self.pages),
                Tuning(dispersion=self.settings.dispersion == "auto"),
                start,
                draws,
            )
            for name, start in zip(self.counts, starts, strict=True)
        ]

    def take(self, rows: Array) -> "EngagementProblem":
        """Keep the given rows."""
        return self._replace(
            design=self.design.take(rows),
            counts={name: counts.take(rows) for name, counts in self.counts.items()},
            pages=self.pages and self.pages.take(rows),
            reach=self.reach and self.reach.take(rows),
        )

    def _likelihood(
        self,
        name: object,
        exposure: Exposure,
        weights: Array | None,
        dispersion: float | str,
        bin_alpha: float | str,
        n_jobs: int | None = None,
    ) -> Likelihood:
        counts = self.counts[name]
        model = Engagement(exposure.shares, exposure.trials(counts), counts, float(dispersion))
        penalty = Penalty.of(self.design, self.settings.alpha, float(bin_alpha))
        return Objective(model, self.design, weights, penalty, n_jobs)

    def _jackknife(
        self, clusters: Clusters, exposure: Exposure, weights: Array | None
    ) -> Jackknife:
        designs = [self.design, self.reach.design] if self.reach else [self.design]
        if all(design.can_be_formed and len(design.absorbed) <= 1 for design in designs):
            return Jackknife(clusters.ways(), None)
        keys = [exposure.total, *self.counts.values()]
        return Jackknife(
            clusters.ways(), [key if weights is None else key * weights for key in keys]
        )

    def _warn_of_failures(self, outcomes: list[Fitted]) -> None:
        by_name = dict(zip(self.counts, outcomes, strict=True))
        if failed := [name for name, outcome in by_name.items() if not outcome.converged]:
            warnings.warn(not_converged(failed), ConvergenceWarning, stacklevel=5)
        for name, outcome in by_name.items():
            if marked := [
                self.terms[j] for j in np.flatnonzero(~np.isfinite(outcome.fit.effects.coef))
            ]:
                warnings.warn(
                    f"The effect of {marked!r:.300} on {name!r} has no finite estimate: the rows "
                    "with or without it have no engagement at all, or nothing else. It is marked "
                    "as infinite or NaN. Merge rare levels, or set alpha above zero.",
                    stacklevel=5,
                )
