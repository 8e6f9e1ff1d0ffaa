"""Each row's impressions as a total and its shares among the bins."""

from typing import NamedTuple

import numpy as np

from skherd._base.typing import Array

EXPOSURES = ["auto", "observed", "predicted", "pooled"]
NO_TRIALS = 1e-12


class Exposure(NamedTuple):
    """``shares`` is ``(n_bins, n_rows)``."""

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

    def take(self, rows: Array) -> "Exposure":
        """Keep the given rows."""
        return Exposure(self.shares.take(rows, axis=1), self.total.take(rows))

    def trials(self, counts: Array) -> Array:
        """Return the number of trials, which is never below the count."""
        return np.maximum(np.maximum(self.total, NO_TRIALS), counts)
