"""Fitting all outcomes on encoded rows, with the original weights or with a replicate's."""

from typing import Any, NamedTuple

from skherd._clusters import Clusters
from skherd._typing import Array
from skherd.engagement.design import Design
from skherd.engagement.exposure import Exposure
from skherd.engagement.likelihood import Likelihood
from skherd.engagement.outcome import OutcomeModel, WarmStart, fit_outcome


class Training(NamedTuple):
    """The encoded rows and the settings. ``starts`` holds the first fit's solutions, once known."""

    design: Design
    outcomes: dict[Any, Array]
    terms: list[str]
    dispersion: float | str
    alpha: float
    bin_alpha: float
    starts: list[WarmStart] | None = None

    def take(self, rows: Array) -> "Training":
        """Keep the given rows."""
        outcomes = {name: counts.take(rows) for name, counts in self.outcomes.items()}
        return self._replace(design=self.design.take(rows), outcomes=outcomes)


def fit_outcomes(
    training: Training,
    exposure: Exposure,
    weights: Array | None,
    clusters: Clusters | None = None,
    n_jobs: int | None = None,
) -> tuple[list[OutcomeModel], list[WarmStart]]:
    """Fit each outcome on the same exposure and terms."""
    models, starts = [], []
    for number, (name, counts) in enumerate(training.outcomes.items()):
        likelihood = Likelihood(
            training.design,
            exposure.shares,
            exposure.trials(counts),
            counts,
            weights,
            dispersion=0.0 if isinstance(training.dispersion, str) else training.dispersion,
            alpha=training.alpha,
            bin_alpha=training.bin_alpha,
            n_jobs=n_jobs,
        )
        model, start = fit_outcome(
            likelihood,
            name,
            training.terms,
            estimate_dispersion=training.dispersion == "auto",
            clusters=clusters,
            start=None if training.starts is None else training.starts[number],
        )
        models.append(model)
        starts.append(start)
    return models, starts
