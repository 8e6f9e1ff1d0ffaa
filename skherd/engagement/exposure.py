"""Each row's impressions as a total and its shares among the bins."""

import warnings
from typing import NamedTuple

import numpy as np

from skherd._fitting import FitFailed
from skherd._typing import Array

EXPOSURES = ["auto", "observed", "predicted", "pooled"]
NO_TRIALS = 1e-12


class Exposure(NamedTuple):
    """``shares`` is ``(n_bins, n_rows)``. A row without impressions gets the overall ``mix``."""

    shares: Array
    total: Array
    mix: Array

    def take(self, rows: Array) -> "Exposure":
        """Keep the given rows."""
        return Exposure(self.shares.take(rows, axis=1), self.total.take(rows), self.mix)

    def pooled(self) -> "Exposure":
        """Put all bins in one."""
        return Exposure(np.ones((1, len(self.total))), self.total, np.ones(1))

    def trials(self, counts: Array) -> Array:
        """Return the number of trials, which is never below the count."""
        return np.maximum(np.maximum(self.total, NO_TRIALS), counts)


def split(impressions: Array, weights: Array | None = None, mix: Array | None = None) -> Exposure:
    """Turn a matrix of impressions into shares, in place."""
    total = impressions.sum(axis=0)
    if mix is None:
        if not total.any():
            raise FitFailed(
                "The columns named as impressions are 0 in every row. Name the right ones."
            )
        mix = impressions.sum(axis=1) if weights is None else impressions @ weights
        mix /= mix.sum()
    empty = total == 0
    impressions *= 1 / (total + empty)
    impressions[:, np.flatnonzero(empty)] = mix[:, None]
    return Exposure(impressions, total, mix)


def warn_of_excess(name: object, counts: Array, total: Array, weights: Array | None) -> None:
    """Warn if more than 1% of rows have more engagement than impressions."""
    excess = counts > total
    if (share := np.average(excess, weights=weights)) > 0.01:
        row = int(np.argmax(excess))
        warnings.warn(
            f"Column {name!r} exceeds the impressions in {share:.1%} of rows, such as "
            f"{counts[row]:g} against {total[row]:.3g}. Each such row counts that many trials. "
            "Check that both cover the same days, and that neither is a running total.",
            stacklevel=2,
        )
