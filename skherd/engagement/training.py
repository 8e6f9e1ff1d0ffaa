"""Fitting all outcomes on encoded rows, with the original weights or with a replicate's."""

from typing import Any, NamedTuple

from skherd._clusters import Clusters
from skherd._groups import one_row_each
from skherd._typing import Array
from skherd.engagement.cluster_sums import ClusterSums, is_worthwhile
from skherd.engagement.design import Design
from skherd.engagement.exposure import Exposure
from skherd.engagement.likelihood import Likelihood
from skherd.engagement.outcome import OutcomeModel, WarmStart, fit_outcome


class _ByCluster(NamedTuple):
    """Each outcome's sums, and one row of each cluster with its original weight."""

    sums: list[ClusterSums]
    rows: Array
    weights: Array | float


class Training(NamedTuple):
    """The encoded rows and the settings. For replicates, also where each outcome starts from."""

    design: Design
    outcomes: dict[Any, Array]
    terms: list[str]
    dispersion: float | str
    alpha: float
    bin_alpha: float
    starts: list[WarmStart] | None = None
    by_cluster: _ByCluster | None = None

    def likelihood(
        self,
        counts: Array,
        exposure: Exposure,
        weights: Array | None,
        dispersion: float,
        n_jobs: int | None = None,
    ) -> Likelihood:
        """Return one outcome's likelihood."""
        trials = exposure.trials(counts)
        return Likelihood(
            self.design,
            exposure.shares,
            trials,
            counts,
            weights,
            dispersion,
            self.alpha,
            self.bin_alpha,
            n_jobs,
        )

    def for_resampling(
        self, exposure: Exposure, weights: Array | None, clusters: Array | None
    ) -> "Training":
        """Take sums by cluster, where they save time."""
        if clusters is None or self.starts is None or not is_worthwhile(self.design, clusters):
            return self
        sums = [
            ClusterSums.of(
                self.likelihood(counts, exposure, weights, start.dispersion), start.coef, clusters
            )
            for counts, start in zip(self.outcomes.values(), self.starts, strict=True)
        ]
        rows = one_row_each(clusters)
        return self._replace(
            by_cluster=_ByCluster(sums, rows, 1.0 if weights is None else weights[rows])
        )

    def take(self, rows: Array, weights: Array) -> "Training":
        """Keep a replicate's rows, given its weights for all the original ones."""
        design = self.design.take(rows)
        outcomes = {name: counts.take(rows) for name, counts in self.outcomes.items()}
        starts = self.starts
        if self.by_cluster is not None and starts is not None:
            draws = weights.take(self.by_cluster.rows) / self.by_cluster.weights
            steps = [sums.step(design, draws) for sums in self.by_cluster.sums]
            starts = [
                WarmStart(coef, start.dispersion, information)
                for start, (coef, information) in zip(starts, steps, strict=True)
            ]
        return self._replace(design=design, outcomes=outcomes, starts=starts)


def fit_outcomes(
    training: Training,
    exposure: Exposure,
    weights: Array | None,
    clusters: Clusters | None = None,
    n_jobs: int | None = None,
) -> tuple[list[OutcomeModel], list[WarmStart]]:
    """Fit each outcome on the same exposure and terms."""
    dispersion = 0.0 if isinstance(training.dispersion, str) else training.dispersion
    fits = [
        fit_outcome(
            training.likelihood(counts, exposure, weights, dispersion, n_jobs),
            name,
            training.terms,
            estimate_dispersion=training.dispersion == "auto",
            clusters=clusters,
            start=None if training.starts is None else training.starts[number],
        )
        for number, (name, counts) in enumerate(training.outcomes.items())
    ]
    return [model for model, _ in fits], [start for _, start in fits]
