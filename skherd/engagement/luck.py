"""How far single posts stray from their predictions, through their luck in reach and in rate.

Counts with the variance ``mean + spread * mean**2`` stray about equally on the scale
``asinh(sqrt(spread * count))``, whatever their size. The training rows' deviations on that scale
give the intervals, so that a long tail of viral posts is kept as it is.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd.engagement.dispersion import estimate_dispersion

_SCORES = np.linspace(-3.5, 3.5, 71)
_POSTS_IN_A_TAIL = 5


class Luck(NamedTuple):
    """The deviations' quantiles at normal ``_SCORES``, from ``n_posts`` less ``n_terms`` posts."""

    spread: float
    quantiles: Array
    n_posts: float
    n_terms: float

    @classmethod
    def of(cls, counts: Array, mean: Array, weights: Array, n_posts: float, n_terms: float) -> Self:
        """Measure it on training rows."""
        excess = (counts - mean) ** 2 - mean
        spread = max(estimate_dispersion(Parts([(excess, mean, weights)])), 1e-6)
        deviations = _steady(counts, spread) - _steady(mean, spread)
        quantiles = np.quantile(deviations, ndtr(_SCORES), weights=weights, method="inverted_cdf")
        return cls(spread, quantiles, n_posts, n_terms)

    def interval(self, mean: Array, unknown: Array, level: float) -> tuple[Array, Array]:
        """Return bounds on new counts, given the variance of the log mean that is ``unknown``."""
        dof = max(self.n_posts - self.n_terms, 1)
        wanted = stdtrit(dof, (1 + level) / 2)
        # Past the quantile that enough posts show, the tail is drawn out as a normal one.
        seen = min(wanted, -ndtri(np.clip(_POSTS_IN_A_TAIL / self.n_posts, 1e-3, 0.25)))
        low, median, high = np.interp([-seen, 0, seen], _SCORES, self.quantiles)
        # A fit follows its own rows' luck, by the factor that generalised cross-validation uses.
        deviations = np.array([median - low, high - median]) / seen * self.n_posts / dof
        size = self.spread * mean
        # Counting noise is there even if the training rows happened to show less.
        variance = np.maximum(deviations[:, None] ** 2, self.spread / 4 / (1 + size))
        # The scale's squared slope in the log mean is size / (1 + size) / 4.
        widths = wanted * np.sqrt(variance + unknown * size / (1 + size) / 4)
        bounds = _steady(mean, self.spread) + median + [[-1], [1]] * widths
        low, high = np.rint(np.sinh(bounds.clip(0, 300)) ** 2 / self.spread)
        return low, high


def _steady(counts: Array, spread: float) -> Array:
    return np.arcsinh(np.sqrt(spread * counts))
