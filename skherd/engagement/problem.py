"""Fitting all outcomes on encoded rows, with the original weights or with a replicate's."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.errors import Correlations, ErrorMethod
from skherd._core.objective import Objective, Part
from skherd._core.ridge import Cells
from skherd._core.system import Penalty
from skherd._tables.clusters import Clusters
from skherd.engagement.content import ContentSpec
from skherd.engagement.exposure import Exposure, overall_mix
from skherd.engagement.inference import add_errors
from skherd.engagement.model import Engagement
from skherd.engagement.outcome import Fitted, Outcome, Start, not_converged
from skherd.engagement.pages import Pages
from skherd.engagement.reach_effect import ReachProblem, ReachRows
from skherd.engagement.result import EngagementFit, OutcomeFit, ReachFit
from skherd.engagement.solver import EngagementPart, Tuning

_FIRST_GUESSES = 0.0, 0.0, 100.0  # for the settings that are "auto"


class Settings(NamedTuple):
    """The estimator's parameters of the same names."""

    dispersion: float | str
    bin_alpha: float | str
    alpha: float | str


class EncodedRows(NamedTuple):
    """A part's terms, outcomes and exposure. ``reach`` is there if effects on it are wanted."""

    design: Design
    counts: dict[Hashable, Array]
    exposure: Exposure
    weights: Array | None
    ways: Sequence[Clusters]
    post: Array | None
    reach: ReachRows | None

    def take(self, rows: Array, weights: Array) -> "EncodedRows":
        """Keep the given rows, with new weights."""
        return EncodedRows(
            self.design.take(rows),
            {name: counts.take(rows) for name, counts in self.counts.items()},
            self.exposure.take(rows),
            weights,
            (),
            None if self.post is None else self.post.take(rows),
            self.reach and self.reach.take(rows, weights),
        )

    def as_part(self, name: Hashable, dispersion: float, n_jobs: int | None) -> EngagementPart:
        """Return the model of one outcome."""
        counts, exposure = self.counts[name], self.exposure
        model = Engagement(exposure.shares, exposure.trials(counts), counts, dispersion)
        return Part(model, self.design, self.weights, self.ways, n_jobs)


def with_mix(rows: Parts[EncodedRows]) -> tuple[Parts[EncodedRows], Array]:
    """Find the bins' shares of all impressions, and give them to the rows that have none."""
    mix = overall_mix(rows.sum(lambda own: own.exposure.by_bin(own.weights)))
    return rows.map(lambda own: own._replace(exposure=own.exposure.filled(mix))), mix


class Solved(NamedTuple):
    """Each outcome's solution and its fit, the effects on reach, and how errors go together."""

    solutions: list[Fitted]
    outcomes: list[OutcomeFit]
    reach: ReachFit | None
    correlations: Correlations | None


class EngagementProblem(NamedTuple):
    """The encoded rows and the settings. ``page`` is the control that ``within_page`` added."""

    rows: Parts[EncodedRows]
    mix: Array
    n_rows: int
    design: Design
    outcomes: list[Hashable]
    terms: list[str]
    content: ContentSpec
    page: int | None
    reach: ReachProblem | None
    settings: Settings

    def fit(self, with_errors: bool, n_jobs: int | None) -> Solved:
        """Fit each outcome, and the effects on reach."""
        is_auto = [value == "auto" for value in self.settings]
        first = np.where(is_auto, _FIRST_GUESSES, np.array(self.settings, dtype=object))
        outcomes = [self._outcome(name, first, n_jobs) for name in self.outcomes]
        ridge = first[-1] * self.content.is_shrunk
        cells = Cells.of(outcomes[0].likelihood) if ridge.any() else None
        has_bins = self.design.n_intercepts > 1
        tuning = Tuning(is_auto[0], is_auto[1] and has_bins, cells if is_auto[2] else None)
        fitted = [outcome.fit(tuning) for outcome in outcomes]
        self._warn_of_failures(fitted)

        reach = self.reach and self.reach.fit(self._reach_rows, ridge, tuning.alpha, n_jobs)
        if not with_errors:
            return Solved(fitted, [own.fit for own in fitted], reach and reach[0], None)
        method = ErrorMethod(self._keys(), cells, is_auto[2])
        return Solved(fitted, *add_errors(fitted, reach, self.mix, method))

    def refit(self, fit: EngagementFit, starts: list[Start], draws: Array) -> EngagementFit:
        """Fit a replicate's rows. The penalties stay as they were chosen."""
        tuning, reach = Tuning(dispersion=self.settings.dispersion == "auto"), None
        outcomes = [
            self._outcome(name, (own.dispersion, own.bin_alpha, own.alpha)).refit(
                tuning, start, draws
            )
            for name, own, start in zip(self.outcomes, fit.outcomes, starts, strict=True)
        ]
        if self.reach is not None and fit.reach is not None:
            ridge = fit.reach.alpha * self.content.is_shrunk
            reach, _ = self.reach.fit(self._reach_rows, ridge, None, None)
        return fit._replace(outcomes=outcomes, reach=reach, mix=self.mix)

    @property
    def _reach_rows(self) -> Parts[ReachRows]:
        return self.rows.map(attrgetter("reach"))

    def _outcome(
        self, name: Hashable, settings: Iterable[float], n_jobs: int | None = None
    ) -> Outcome:
        dispersion, bin_alpha, alpha = map(float, settings)
        parts = self.rows.map(lambda own: own.as_part(name, dispersion, n_jobs))
        penalty = Penalty.of(self.design, alpha * self.content.is_shrunk, bin_alpha)
        pages = None if self.page is None else Pages(self.page, self.rows.map(attrgetter("post")))
        likelihood, is_split = Objective(parts, self.design, penalty), self.content.is_split
        return Outcome(name, likelihood, dispersion, self.n_rows, self.terms, is_split, pages)

    def _keys(self) -> list[Array]:
        if not (self.design.has_long_solves or (self.reach and self.reach.design.has_long_solves)):
            return []
        rows = self.rows.whole()
        keys = [rows.exposure.total, *rows.counts.values()]
        return [key if rows.weights is None else key * rows.weights for key in keys]

    def _warn_of_failures(self, outcomes: list[Fitted]) -> None:
        by_name = dict(zip(self.outcomes, outcomes, strict=True))
        if failed := [name for name, outcome in by_name.items() if not outcome.converged]:
            warnings.warn(not_converged(failed), ConvergenceWarning, stacklevel=6)
        for name, outcome in by_name.items():
            if marked := [
                self.terms[j] for j in np.flatnonzero(~np.isfinite(outcome.fit.effects.coef))
            ]:
                warnings.warn(
                    f"The effect of {marked!r:.300} on {name!r} has no finite estimate: the rows "
                    "with or without it are missing, or have no engagement, or nothing else. It "
                    "is marked as infinite or NaN. Merge rare levels, or set alpha above zero.",
                    stacklevel=6,
                )
