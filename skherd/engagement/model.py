"""The engagement model.

A row has ``E_d`` impressions in bin ``d``, ``E`` in all, and terms ``m``. Its engagement ``Q`` has

    rate     = sum(E_d / E * logistic(delta_d + m @ psi))
    mean     = E * rate
    variance = mean * (1 - rate) + phi * mean**2 = mean * (1 + kappa * mean)

where ``kappa = phi - 1 / E``. The quasi-likelihood of that variance is
``Q * log(rate) - (Q + 1 / kappa) * log(1 + kappa * mean)``: the binomial's, at no dispersion.

In the code, ``E_d / E`` are the shares, ``delta`` the intercepts, ``m @ psi`` is eta and ``phi``
the dispersion. ``E`` is the trials, which are never below ``Q``. The core's "mean" is the rate.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from skherd._base.arrays import BLOCK_ROWS, at_rows, blocks
from skherd._base.typing import Array, Rows
from skherd._core.objective import Objective, Part, RowFit

NO_TRIALS = 1e-12  # stands for none, since trials are divided by
_LOG_ODDS_LIMIT = 150.0


def rate_and_slopes(shares: Array, intercepts: Array, eta: Array) -> tuple[Array, Array]:
    """Return each row's rate, and its derivative in each intercept.

    With ``u = exp(eta)`` and ``a = exp(-intercept)``, the logistic is ``u / (a + u)`` and its
    derivative ``a * u / (a + u)**2``. That takes one exponential for each row, not for each bin.
    """
    u, a = (np.exp(x.clip(-_LOG_ODDS_LIMIT, _LOG_ODDS_LIMIT)) for x in (eta, -intercepts[:, None]))
    by_bin = shares / (both := a + u)
    rate = u * by_bin.sum(axis=0)
    by_bin /= both
    by_bin *= np.multiply(a, u, out=both)
    return rate, by_bin


def mixed_rate(shares: Array, intercepts: Array, eta: Array) -> Array:
    """Return each row's rate."""
    parts = blocks(len(eta), BLOCK_ROWS)
    return np.concatenate([rate_and_slopes(shares[:, i], intercepts, eta[i])[0] for i in parts])


class Engagement(NamedTuple):
    """One outcome's data. ``shares`` is ``(n_bins, n_rows)``."""

    shares: Array
    trials: Array
    counts: Array
    dispersion: float

    def __call__(self, rows: Rows, intercepts: Array, eta: Array) -> RowFit:
        """Evaluate some rows."""
        trials, counts = self.trials[rows], self.counts[rows]
        rate, slopes = rate_and_slopes(at_rows(self.shares, rows), intercepts, eta)
        rate = np.minimum(rate, 1 - 1e-12)

        kappa = self.dispersion - 1 / trials
        kappa[kappa == 0] = 1e-100  # the limit, which is Poisson
        mean = trials * rate
        value = counts * np.log(rate) - (counts + 1 / kappa) * np.log1p(kappa * mean)
        trials_per_variance = 1 / (rate * (1 + kappa * mean))
        score, precision = (counts - mean) * trials_per_variance, trials * trials_per_variance
        return RowFit(rate, slopes, value, score, precision)

    def pearson_residuals(self, rate: Array) -> Array:
        """Return each row's error, in standard deviations."""
        mean = self.trials * rate
        return (self.counts - mean) / np.sqrt(mean * (1 - rate + self.dispersion * mean))

    def take(self, rows: Array) -> "Engagement":
        """Keep the given rows."""
        shares, trials, counts = (part.take(rows, axis=-1) for part in self[:3])
        return Engagement(shares, trials, counts, self.dispersion)


EngagementPart: TypeAlias = Part[Engagement]


@dataclass(frozen=True)
class Likelihood(Objective[Engagement]):
    """An outcome's objective, with the dispersion that all its parts have."""

    dispersion: float

    def with_dispersion(self, value: float) -> Self:
        """Change the dispersion."""
        changed = self.map(lambda part: replace(part, model=part.model._replace(dispersion=value)))
        return replace(changed, dispersion=value)
