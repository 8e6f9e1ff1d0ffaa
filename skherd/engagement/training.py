"""Fitting all outcomes on encoded rows, with the original weights or with a replicate's."""

import warnings
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skherd._clusters import Clusters
from skherd._core.design import Design
from skherd._core.errors import ErrorMethod, correlations
from skherd._core.jackknife import Jackknife
from skherd._core.objective import Objective
from skherd._core.ridge import Cells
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
from skherd.engagement.result import Correlations, OutcomeFit, ReachFit
from skherd.engagement.solver import Likelihood, Tuning

_FIRST_GUESSES = 0.0, 0.0, 100.0  # for the settings that are "auto"


class Settings(NamedTuple):
    """The estimator's parameters of the same names."""

    dispersion: float | str
    bin_alpha: float | str
    alpha: float | str


class Solved(NamedTuple):
    """Each outcome's fit, the effects on reach, and how the effects' errors go together."""

    outcomes: list[Fitted]
    reach: ReachFit | None
    correlations: Correlations | None


class EngagementProblem(NamedTuple):
    """The encoded rows and the settings. The two masks are over the content's terms."""

    design: Design
    counts: dict[Hashable, Array]
    terms: list[str]
    is_shrunk: Array
    is_split: Array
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
    ) -> Solved:
        """Fit each outcome, and the effects on reach given the ``expected`` total impressions."""
        is_auto = [value == "auto" for value in self.settings]
        first = np.where(is_auto, _FIRST_GUESSES, np.array(self.settings, dtype=object))
        ridge = first[-1] * self.is_shrunk
        likelihoods = [
            self._likelihood(name, exposure, weights, first, n_jobs) for name in self.counts
        ]
        cells = Cells.of(likelihoods[0], clusters) if ridge.any() else None
        has_bins = self.design.n_intercepts > 1
        tuning = Tuning(is_auto[0], is_auto[1] and has_bins, cells if is_auto[2] else None)
        method = None
        if not clusters.why_no_errors:
            method = ErrorMethod(self._jackknife(clusters, exposure, weights), cells, is_auto[2])
        outcomes = [
            fit_outcome(
                likelihood,
                Outcome(name, self.terms, self.is_split, self.pages),
                tuning,
                method and method.jackknife.codes,
            )
            for name, likelihood in zip(self.counts, likelihoods, strict=True)
        ]
        self._warn_of_failures(outcomes)
        reach, on_reach = None, None
        if self.reach is not None and expected is not None:
            reach, errors = self.reach.fit(expected, weights, ridge, tuning.alpha, method, n_jobs)
            on_reach = errors and (reach.effects.coef, errors)
        if method is None:
            return Solved(outcomes, reach, None)
        found = [with_errors(outcome, exposure.mix, method, on_reach) for outcome in outcomes]
        outcomes = [own._replace(fit=fit) for own, (fit, _) in zip(outcomes, found, strict=True)]
        return Solved(outcomes, reach, Correlations(*correlations([own for _, own in found])))

    def refit(
        self, exposure: Exposure, weights: Array, starts: list[Start], draws: Array | None
    ) -> list[OutcomeFit]:
        """Fit each outcome of a replicate. The penalties stay as they were chosen."""
        return [
            refit_outcome(
                self._likelihood(
                    name, exposure, weights, (fit.dispersion, fit.bin_alpha, fit.alpha)
                ),
                Outcome(name, self.terms, self.is_split, self.pages),
                Tuning(dispersion=self.settings.dispersion == "auto"),
                start,
                draws,
            )
            for name, start in zip(self.counts, starts, strict=True)
            for fit in [start.fit]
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
        name: Hashable,
        exposure: Exposure,
        weights: Array | None,
        settings: Iterable[float],
        n_jobs: int | None = None,
    ) -> Likelihood:
        counts, (dispersion, bin_alpha, alpha) = self.counts[name], settings
        model = Engagement(exposure.shares, exposure.trials(counts), counts, float(dispersion))
        penalty = Penalty.of(self.design, alpha * self.is_shrunk, float(bin_alpha))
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
                    "with or without it are missing, or have no engagement, or nothing else. It "
                    "is marked as infinite or NaN. Merge rare levels, or set alpha above zero.",
                    stacklevel=5,
                )
