"""The negative binomial likelihood, of which Poisson is the case of infinite theta."""

import numpy as np
import pandas as pd
from scipy.special import digamma, polygamma, xlogy

from skherd._typing import Array
from skherd.reach.solver import Weighted

_THETA_RANGE = np.log([1e-4, 1e6])
_LINK_RANGE = (-100, 100)


def mean_of(link: Array) -> Array:
    """Return the expected counts, which can always be divided by."""
    return np.exp(link.clip(*_LINK_RANGE))


class Counts:
    """One bin's weighted counts."""

    def __init__(self, y: Array, prior: Weighted) -> None:
        self.y, self.weigh = y, prior.weigh
        self.weighted = prior.weigh(y)
        # Gamma functions are slow, and counts take few distinct values.
        codes, self.values = pd.factorize(y)
        self.frequency = np.bincount(codes, prior.weights)
        self.saturated = self.frequency @ xlogy(self.values, self.values)

    def deviance(self, link: Array, mean: Array, theta: float) -> float:
        """Return twice the log-likelihood that a perfect fit would gain."""
        if theta == np.inf:
            rest = self.weighted.sum() - self.weigh(mean).sum()
        else:
            rest = self.weigh(self.y + theta) @ np.log((self.y + theta) / (mean + theta))
        return float(2 * (self.saturated - self.weighted @ link - rest))

    def score(self, mean: Array, theta: float) -> Array:
        """Return the slope of each row's log-likelihood in its link, unweighted."""
        return (self.y - mean) / (1 + mean / theta)

    def curvature(self, mean: Array, theta: float) -> Array:
        """Return minus the second derivative, unweighted.

        For a viral post it is many times its expectation, with which steps would overshoot.
        """
        return mean if theta == np.inf else mean * (1 + self.y / theta) / (1 + mean / theta) ** 2

    def better_theta(self, mean: Array, theta: float) -> float:
        """Take one bounded Newton step towards the most likely theta, on the log scale."""
        shifted, inverse = self.values + theta, 1 / (mean + theta)
        gap = (mean - self.y) * inverse
        slope = self.frequency @ (digamma(shifted) - digamma(theta))
        slope += self.weigh(gap - np.log1p(mean / theta)).sum()
        bend = self.frequency @ (polygamma(1, shifted) - polygamma(1, theta))
        bend += self.weigh(mean / theta - gap) @ inverse
        curvature = -(theta * bend + slope)
        step = np.clip(slope / curvature, -1.5, 1.5) if curvature > 0 else 1.5 * np.sign(slope)
        return float(np.exp(np.clip(np.log(theta) + step, *_THETA_RANGE)))
