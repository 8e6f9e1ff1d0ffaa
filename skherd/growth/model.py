"""The arrivals in a step are negative binomial, around the rate's sum over the step.

With ``X`` arrivals so far, ``R`` recent ones, covariates ``z`` and the daily cycle ``c``::

    classic:  rate = c(clock) exp(z b) (m - X) (p + q X / m)
    fading:   rate = c(clock) exp(z b) (own(age) + recent(age) R + hot(age) h R + total(age) X)

    variance = mean + alpha mean^2,    log alpha = d0 + d1 u + d2 log(1 + R) + d3 h

The log age is ``u = log(1 + age / first step)``. `curves` has both rates, the second per ``u``.
The heat ``h = R / (R + 5)`` lets an arrival bring more in a busy thread, which feeds promote.
``alpha`` has no coefficient in common with the mean, so a wrong variance does not bias the rate.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import betaln, digamma, gammaln

from skherd._base.arrays import running_sums
from skherd._base.typing import Array
from skherd.growth.curves import LAWS, Classic, Fading, Prepared, Prior, Scales, Slopes, heat
from skherd.growth.cycle import averaging_matrix, cycle_slopes, daily_cycle
from skherd.growth.steps import Steps

SMALLEST_MEAN = 1e-12
N_DISPERSION = 4


class GrowthLayout(NamedTuple):
    """What fixes a model's coefficients."""

    law: str
    scales: Scales
    harmonics: int
    n_covariates: int


@dataclass(frozen=True)
class Coefficients:
    """The parts of the coefficients, or of anything with an entry for each."""

    growth: Array
    cycle: Array
    covariates: Array
    dispersion: Array

    @cached_property
    def cycle_sums(self) -> Array:
        """The daily cycle, summed from midnight."""
        return running_sums(daily_cycle(self.cycle)).astype(self.cycle.dtype)

    @cached_property
    def slope_sums(self) -> Array:
        """The same for the cycle's derivatives, given one column of coefficients."""
        return running_sums(cycle_slopes(self.cycle))


@dataclass(frozen=True)
class GrowthModel:
    """The equations above. Coefficients have a column for each draw, and so has every result."""

    layout: GrowthLayout

    @cached_property
    def law(self) -> Classic | Fading:
        """The part of the rate that depends on the thread so far."""
        return LAWS[self.layout.law](self.layout.scales)

    @cached_property
    def prior(self) -> Prior:
        """What the coefficients are held to where the data say little."""
        harmonic = np.arange(2 * self.layout.harmonics) // 2 + 1
        of_terms = np.r_[0.8 / harmonic, np.full(self.layout.n_covariates, 3.0)]
        mean = np.r_[self.law.prior.mean, 0 * of_terms, -1.0, 0.0, -0.5, 0.0]
        others = np.diag(np.r_[of_terms, 2.0, 0.2, 0.3, 1.0])
        return Prior(mean, block_diag(self.law.prior.root, others))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The coefficients' lowest and highest values."""
        low, high = self.law.bounds
        free = np.full(len(self.prior.mean) - len(low), np.inf)
        return np.append(low, -free), np.append(high, free)

    def split(self, coef: Array) -> Coefficients:
        """Split coefficients into their parts."""
        sizes = [N_DISPERSION, self.layout.n_covariates, 2 * self.layout.harmonics]
        return Coefficients(*np.split(coef, len(coef) - np.cumsum(sizes)[::-1]))

    def prepare(self, steps: Steps) -> Prepared:
        """Work out what does not depend on the coefficients."""
        return Prepared(
            self.law.basis(steps.age, steps.width),
            averaging_matrix(steps.clock, steps.width),
            steps.covariates,
            self.layout.scales.log_age(steps.age)[:, None],
            steps.seen[:, None],
            steps.recent[:, None],
        )

    def mean(self, parts: Coefficients, steps: Prepared) -> Array:
        """Return the expected arrivals."""
        pace = steps.day @ parts.cycle_sums
        if self.layout.n_covariates:
            pace *= np.exp(steps.covariates @ parts.covariates)
        return self.law.mean(parts.growth, steps, pace)

    def slopes(self, parts: Coefficients, steps: Prepared) -> tuple[Array, list[Slopes]]:
        """Return the mean and its derivatives, for one column of coefficients."""
        cycle, by_waves = steps.day @ parts.cycle_sums, steps.day @ parts.slope_sums
        pace = cycle * np.exp(steps.covariates @ parts.covariates)
        mean, by_pace, own = self.law.slopes(parts.growth, steps, pace)
        return mean, [*own, Slopes(by_pace / cycle, by_waves), Slopes(by_pace, steps.covariates)]

    def alpha(self, parts: Coefficients, steps: Prepared) -> Array:
        """Return the variance beyond Poisson's, as a share of the squared mean."""
        level, by_age, by_recent, by_heat = parts.dispersion
        age, recent, hot = dispersion_terms(steps)
        return np.exp(level + by_age * age + by_recent * recent + by_heat * hot)

    def distribution(self, parts: Coefficients, steps: Prepared) -> tuple[Array, Array]:
        """Return the arrivals' mean and ``alpha``."""
        return self.mean(parts, steps), self.alpha(parts, steps)


def dispersion_terms(steps: Prepared) -> tuple[Array, Array, Array]:
    """Return what ``log alpha`` is linear in."""
    return steps.log_age, np.log1p(steps.recent), heat(steps.recent)


def log_chance(y: Array, mean: Array, alpha: Array) -> Array:
    """Return the negative binomial's log probability, for a ``y`` in each row."""
    excess, some = alpha * np.maximum(mean, SMALLEST_MEAN), np.flatnonzero(y > 0)
    value, y, size = -np.log1p(excess) / alpha, y[some, None], 1 / alpha[some]
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    # betaln takes thrice as long, and is needed only where rounding would swamp that difference.
    rows, _ = huge = np.nonzero(size > 1e6)
    ways[huge] = -np.log(y[rows, 0]) - betaln(y[rows, 0], size[huge])
    value[some] += ways - y * np.log1p(1 / excess[some])
    return value


def dispersion_score(y: Array, mean: Array, alpha: Array) -> Array:
    """Return the derivative of `log_chance` in ``log alpha``."""
    excess, some = alpha * mean, np.flatnonzero(y > 0)
    score, size = np.log1p(excess) / alpha + (y[:, None] - mean) / (1 + excess), 1 / alpha[some]
    score[some] -= size * (digamma(y[some, None] + size) - digamma(size))
    return score
