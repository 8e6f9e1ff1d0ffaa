"""A part's encoded rows: their terms, their outcomes and their impressions."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from skherd._base.checks import FitFailed
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.objective import Part
from skherd._tables.clusters import Clusters
from skherd._tables.numbers import read_tallies
from skherd._tables.table import Table
from skherd.engagement.model import NO_TRIALS, Engagement, EngagementPart
from skherd.engagement.reach_effect import ReachRows


class Exposure(NamedTuple):
    """Each row's impressions. ``shares`` is ``(n_bins, n_rows)``."""

    shares: Array
    total: Array

    @classmethod
    def of(cls, impressions: Array, n_bins: int) -> "Exposure":
        """Turn a matrix of impressions into shares, in place, or else pool them in one bin."""
        total = impressions.sum(axis=0)
        if n_bins == 1:
            return cls(np.ones((1, len(total))), total)
        impressions *= 1 / (total + (total == 0))
        return cls(impressions, total)

    def filled(self, mix: Array) -> "Exposure":
        """Give the rows without impressions the overall ``mix``, in place if that can be done."""
        if not len(empty := np.flatnonzero(self.total == 0)):
            return self
        shares = np.require(self.shares, requirements="W")
        shares[:, empty] = mix[:, None]
        return Exposure(shares, self.total)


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
        counts = {name: counts.take(rows) for name, counts in self.counts.items()}
        exposure = Exposure(*(part.take(rows, axis=-1) for part in self.exposure))
        post = None if self.post is None else self.post.take(rows)
        if (reach := self.reach) is not None:
            reach = Part(reach.model.take(rows), reach.design.take(rows), weights)
        return EncodedRows(self.design.take(rows), counts, exposure, weights, (), post, reach)

    def as_part(self, name: Hashable, dispersion: float, n_jobs: int | None) -> EngagementPart:
        """Return the model of one outcome."""
        counts, (shares, total) = self.counts[name], self.exposure
        trials = np.maximum(np.maximum(total, NO_TRIALS), counts)  # never fewer than the count
        model = Engagement(shares, trials, counts, dispersion)
        return Part(model, self.design, self.weights, self.ways, n_jobs)


def with_mix(rows: Parts[EncodedRows]) -> tuple[Parts[EncodedRows], Array]:
    """Find the bins' shares of all impressions, and give them to the rows that have none."""
    by_bin = rows.sum(lambda own: own.exposure.shares @ own.weigh(own.exposure.total))
    if not by_bin.any():
        raise FitFailed("The columns named as impressions are 0 in every row. Name the right ones.")
    mix = by_bin / by_bin.sum()
    return rows.map(lambda own: own._replace(exposure=own.exposure.filled(mix))), mix


def read_impressions(table: Table, positions: list[int]) -> Array:
    """Return the observed impressions as a new ``(n_bins, n_rows)`` matrix."""
    if (first := table.column(positions[0])).isna().all():
        raise ValueError(
            f"Column {first.name!r} is blank (NaN), and impressions are needed here. To predict "
            "drafts, fit with a first_stage and exposure='auto', or fill in those that you plan to "
            "buy. To fit without them, use exposure='predicted' and a frozen first_stage."
        )
    return np.array([read_tallies(table.column(i)) for i in positions], dtype=float)
