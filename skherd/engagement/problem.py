"""Fitting all outcomes on encoded rows, with the original weights or with a replicate's."""

from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skherd._base.checks import FitFailed, warn
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.errors import ErrorMethod
from skherd._core.objective import Objective, Part
from skherd._core.ridge import Cells
from skherd._core.system import Penalty
from skherd._tables.clusters import Clusters
from skherd.engagement.exposure import Exposure
from skherd.engagement.inference import add_errors
from skherd.engagement.model import Engagement
from skherd.engagement.outcome import Fitted, OutcomeProblem, Start, not_converged
from skherd.engagement.pages import Pages
from skherd.engagement.reach_effect import ReachProblem, ReachRows
from skherd.engagement.result import EngagementFit, Layout
from skherd.engagement.solver import EngagementPart, Tuning


class Settings(NamedTuple):
    """The estimator's parameters of the same names."""

    dispersion: float | str
    bin_alpha: float | str
    alpha: float | str

    def first_guesses(self) -> list[float]:
        """Return them as numbers, with a value to start from for each that is "auto"."""
        pairs = zip(self, (0.0, 0.0, 100.0), strict=True)
        return [guess if value == "auto" else float(value) for value, guess in pairs]


class EncodedRows(NamedTuple):
    """A part's terms, outcomes and exposure. ``reach`` is there if effects on it are wanted."""

    design: Design
    counts: dict[Hashable, Array]
    exposure: Exposure
    weights: Array | None
    ways: Sequence[Clusters]
    post: Array | None
    reach: ReachRows | None

    def weigh(self, values: Array) -> Array:
        """Multiply a value of each row by the row's weight."""
        return values if self.weights is None else self.weights * values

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
    by_bin = rows.sum(lambda own: own.exposure.shares @ own.weigh(own.exposure.total))
    if not by_bin.any():
        raise FitFailed("The columns named as impressions are 0 in every row. Name the right ones.")
    mix = by_bin / by_bin.sum()
    return rows.map(lambda own: own._replace(exposure=own.exposure.filled(mix))), mix


class EngagementProblem(NamedTuple):
    """The encoded rows and the settings. ``page`` is the control that ``within_page`` added."""

    rows: Parts[EncodedRows]
    mix: Array
    n_rows: int
    design: Design
    layout: Layout
    terms: list[str]
    page: int | None
    reach: ReachProblem | None
    settings: Settings

    def fit(self, with_errors: bool, n_jobs: int | None) -> tuple[EngagementFit, list[Fitted]]:
        """Fit each outcome, and the effects on reach. Also return the outcomes' solutions."""
        first = self.settings.first_guesses()
        auto_dispersion, auto_bins, auto_ridge = (value == "auto" for value in self.settings)
        outcomes = [self._outcome(name, first, n_jobs) for name in self.layout.outcomes]
        ridge = first[-1] * self.layout.content.is_shrunk
        cells = Cells.of(outcomes[0].likelihood) if ridge.any() else None
        has_bins = self.design.n_intercepts > 1
        tuning = Tuning(auto_dispersion, auto_bins and has_bins, cells if auto_ridge else None)
        fitted = [outcome.fit(tuning) for outcome in outcomes]
        self._warn_of_failures(fitted)

        reach, on_reach = None, None
        if self.reach is not None:
            rows = self.rows.map(attrgetter("reach"))
            reach, on_reach = self.reach.fit(rows, ridge, tuning.alpha, n_jobs)
        fit = EngagementFit(self.layout, [own.fit for own in fitted], reach, self.mix, None)
        if with_errors:
            fit = add_errors(fit, fitted, on_reach, ErrorMethod(self._keys(), cells, auto_ridge))
        return fit, fitted

    def refit(self, fit: EngagementFit, starts: list[Start], draws: Array) -> EngagementFit:
        """Fit a replicate's rows. The penalties stay as they were chosen."""
        tuning = Tuning(dispersion=self.settings.dispersion == "auto")
        outcomes, reach = [], None
        for name, own, start in zip(self.layout.outcomes, fit.outcomes, starts, strict=True):
            outcome = self._outcome(name, (own.dispersion, own.bin_alpha, own.alpha))
            outcomes.append(outcome.refit(tuning, start, draws))
        if self.reach is not None and fit.reach is not None:
            ridge = fit.reach.alpha * self.layout.content.is_shrunk
            reach, _ = self.reach.fit(self.rows.map(attrgetter("reach")), ridge, None, None)
        return fit._replace(outcomes=outcomes, reach=reach, mix=self.mix)

    def _outcome(
        self, name: Hashable, settings: Iterable[float], n_jobs: int | None = None
    ) -> OutcomeProblem:
        dispersion, bin_alpha, alpha = map(float, settings)
        parts = self.rows.map(lambda own: own.as_part(name, dispersion, n_jobs))
        penalty = Penalty.of(self.design, alpha * self.layout.content.is_shrunk, bin_alpha)
        pages = None if self.page is None else Pages(self.page, self.rows.map(attrgetter("post")))
        objective, is_split = Objective(parts, self.design, penalty), self.layout.content.is_split
        return OutcomeProblem(name, objective, dispersion, self.n_rows, self.terms, is_split, pages)

    def _keys(self) -> list[Array]:
        """Return what the jackknife balances its groups by, if it must leave out groups."""
        if not (self.design.has_long_solves or (self.reach and self.reach.design.has_long_solves)):
            return []
        rows = self.rows.whole()
        return [rows.weigh(key) for key in (rows.exposure.total, *rows.counts.values())]

    def _warn_of_failures(self, outcomes: list[Fitted]) -> None:
        by_name = dict(zip(self.layout.outcomes, outcomes, strict=True))
        if failed := [name for name, outcome in by_name.items() if not outcome.converged]:
            warn(not_converged(failed), ConvergenceWarning)
        for name, outcome in by_name.items():
            is_lost = ~np.isfinite(outcome.fit.effects.coef)
            if marked := [self.terms[j] for j in np.flatnonzero(is_lost)]:
                warn(
                    f"The effect of {marked!r:.300} on {name!r} has no finite estimate: the rows "
                    "with or without it are missing, or have no engagement, or nothing else. It "
                    "is marked as infinite or NaN. Merge rare levels, or set alpha above zero."
                )
