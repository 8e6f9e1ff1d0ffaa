"""The two laws of growth: the mean arrivals in a step, given its pace and the thread so far.

The pace is the step's mean of the daily cycle, times the covariates' factor. Coefficients have a
column for each draw, and so has every result.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import exprel

from skherd._base.typing import Array

CURVES = ["own", "recent", "hot", "total"]
_HALF_HEAT = 5


class Scales(NamedTuple):
    """The training data's first step, oldest age, largest count, and mean count per thread."""

    first: float
    span: float
    largest: float
    typical: float

    def log_age(self, age: Array) -> Array:
        """Return the logarithm of age, moved so that it starts at zero."""
        return np.log1p(age / self.first)


@dataclass(frozen=True)
class Prior:
    """A normal distribution of coefficients, with the covariance ``root @ root.T``."""

    mean: Array
    root: Array

    @cached_property
    def precision(self) -> Array:
        """The inverse of the covariance."""
        return np.linalg.inv(self.root @ self.root.T)

    def penalty(self, coef: Array) -> float:
        """Return how far the log density lies below its peak."""
        return float((coef - self.mean) @ self.precision @ (coef - self.mean)) / 2


def heat(recent: Array) -> Array:
    """Return how busy a thread is, from 0 to 1."""
    return recent / (recent + _HALF_HEAT)


class Prepared(NamedTuple):
    """What the model needs of some steps, whatever its coefficients. Each is a matrix."""

    basis: Array
    day: sparse.csr_array
    covariates: Array
    log_age: Array
    seen: Array
    recent: Array


class Slopes(NamedTuple):
    """The mean's derivatives in some coefficients: a factor for each step, times their columns."""

    factor: Array
    columns: Array


Derivatives: TypeAlias = tuple[Array, Array, list[Slopes]]


@dataclass(frozen=True)
class Classic:
    """``dX / dt = (m - X) (p + q X / m) = (1 - s X) (a + q X)``, for ``a = p m``, ``s = 1 / m``.

    The second form stays finite in a market that shows no sign of filling. The coefficients are
    ``log a``, ``q`` times the span, and ``s`` times the largest count, which no market is below.
    """

    scales: Scales
    bounds = np.array([-np.inf, 0, 0]), np.array([np.inf, np.inf, 1 - 1e-5])
    names = ("innovation", "imitation", "market")

    @cached_property
    def prior(self) -> Prior:
        """Return a prior that is all but flat within the bounds."""
        level = np.log(self.scales.typical / self.scales.span)
        return Prior(np.array([level, 0, 0.5]), np.diag([10.0, 30.0, 1.0]))

    def basis(self, age: Array, width: Array) -> Array:
        """Return what the mean needs to know of each step's place in time: its width."""
        return width[:, None]

    def mean(self, coef: Array, steps: Prepared, pace: Array) -> Array:
        """Solve the equation over a step: ``(1 - s X) / (s + 1 / pull)``."""
        (a, q, s), seen = self.rates(coef), steps.seen
        pull = self._pull(a, q, s, steps.basis * pace, seen)
        return np.maximum(1 - s * seen, 0) * pull / (1 + s * pull)

    def slopes(self, coef: Array, steps: Prepared, pace: Array) -> Derivatives:
        """Return the mean, and its derivatives in the log pace and in the coefficients."""
        (a, q, s), time, seen = self.rates(coef), steps.basis * pace, steps.seen
        pull, z = self._pull(a, q, s, time, seen), (a * s + q * (1 - s)) * time
        share = pull / (1 + s * pull)
        mean = np.maximum(1 - s * seen, 0) * share
        by_pull, by_time = mean / (1 + s * pull), 1 / exprel(-z)
        by_growth = time * np.where(z > 1e-6, (by_time - 1) / np.maximum(z, 1e-6), 0.5)
        by_a = by_pull * a * (1 / (a + q * seen) + s * by_growth)
        by_q = by_pull * (seen / (a + q * seen) + (1 - s) * by_growth) / self.scales.span
        by_s = (by_pull * (a - q) * by_growth - share * (seen + mean)) / self.scales.largest
        return mean, by_pull * by_time, [Slopes(np.ones_like(mean), np.hstack([by_a, by_q, by_s]))]

    def rates(self, coef: Array) -> tuple[Array, Array, Array]:
        """Return ``a``, ``q`` and ``s``."""
        return np.exp(coef[0]), coef[1] / self.scales.span, coef[2] / self.scales.largest

    @staticmethod
    def _pull(a: Array, q: Array, s: Array, time: Array, seen: Array) -> Array:
        """Return ``(a + q X) (exp(g t) - 1) / g``.

        The equation's solution has ``g = p + q``. People come one by one and do not imitate
        themselves, so ``g = p + q (1 - s)``, which makes the mean right to second order in ``t``.
        """
        return (a + q * seen) * time * exprel(np.minimum((a * s + q * (1 - s)) * time, 40))


@dataclass(frozen=True)
class Fading:
    """``dX / du = own(u) + (recent(u) + hot(u) heat(R)) R + total(u) X``, in log age ``u``.

    The logarithm of each curve is a broken line with a knot at each whole ``u``, and the
    coefficients are its heights there. A few knots lie beyond the data, for forecasts to bend at.
    """

    scales: Scales
    bounds = np.zeros(0), np.zeros(0)

    @cached_property
    def n_seen(self) -> int:
        """The number of knots that the training data can touch."""
        return int(self.scales.log_age(np.array(self.scales.span))) + 2

    @property
    def n_knots(self) -> int:
        """The number of knots in each curve."""
        return self.n_seen + 2

    @property
    def ages(self) -> Array:
        """The ages of the knots within the training data."""
        return self.scales.first * np.expm1(np.arange(self.n_seen - 1))

    @property
    def names(self) -> list[str]:
        """The names of the curves at those ages."""
        return [f"{curve}[{age:.3g}]" for curve in CURVES for age in self.ages]

    @cached_property
    def prior(self) -> Prior:
        """Return a prior on each curve's first height, first slope and bends.

        It expects curves that steepen slowly and together. Where data are few, they follow it.
        """
        n, level = self.n_knots, np.log(self.scales.typical / self.n_seen)
        mean = np.zeros((4, n))
        mean[:, 0], mean[:, 1] = [level - 1, -1.5, -1.5, -2.5], [0.7, 0, 0, 0]
        mean[:, 2:] = np.array([[-0.35], [-0.1], [-0.1], [-0.1]])
        place = np.minimum(np.arange(n), 2)
        own = np.array([[3.0, 0.5, 0.4], *3 * [[1.0, 0.3, 0.2]]])[:, place]
        shared = np.array([0, 0.2, 0.4])[place]
        covariance = np.diag(own.ravel() ** 2) + np.kron(np.ones((4, 4)), np.diag(shared**2))
        ramps = np.maximum(np.arange(n)[:, None] - np.arange(n) + 1, 0)
        ramps[:, 0] = 1
        to_heights = np.kron(np.eye(4), ramps)
        return Prior(to_heights @ mean.ravel(), to_heights @ np.linalg.cholesky(covariance))

    def basis(self, age: Array, width: Array) -> Array:
        """Return each knot's weight at each step's middle, and last the step's length in ``u``."""
        start, end = self.scales.log_age(age), self.scales.log_age(age + width)
        middle = (start + end) / 2
        left, rows = np.minimum(middle.astype(int), self.n_knots - 2), np.arange(len(age))
        basis = np.zeros((len(age), self.n_knots + 1), order="F")
        basis[rows, left], basis[rows, left + 1] = left + 1 - middle, middle - left
        basis[:, -1] = end - start
        return basis

    def mean(self, coef: Array, steps: Prepared, pace: Array) -> Array:
        """Return the mean, with ``R`` and ``X`` as they are at the step's start."""
        own, per_recent, per_hot, per_seen = self._curves(coef, steps.basis)
        per_recent = per_recent + per_hot * heat(steps.recent)
        return pace * (own + per_recent * steps.recent + per_seen * steps.seen)

    def slopes(self, coef: Array, steps: Prepared, pace: Array) -> Derivatives:
        """Return the mean, and its derivatives in the log pace and in the coefficients."""
        basis, recent = steps.basis, steps.recent
        counts = [1, recent, heat(recent) * recent, steps.seen]
        parts = [pace * c * n for c, n in zip(self._curves(coef, basis), counts, strict=True)]
        mean = parts[0] + parts[1] + parts[2] + parts[3]
        return mean, mean, [Slopes(part, basis[:, :-1]) for part in parts]

    def carried_on(self, coef: Array, rng: np.random.Generator) -> Array:
        """Return the coefficients for ages beyond the data, where a thread cannot explode.

        Per unit of age, ``own`` may stay level, and the others fall at least as ``1 / age``. They
        would make ``X`` outgrow ``age ** 2`` if ``(recent + hot) / 3 + total / 2`` were above one.
        A thread can end abruptly, though, so one draw in three falls by a further power of age.
        Where ``own`` was still rising, another one in three takes off, at most as the age does.
        """
        heights, last = coef.reshape(4, self.n_knots, -1).copy(), self.n_seen - 1
        fall = rng.normal(-1.3, 3, coef.shape[1])
        rise = np.diff(heights[0, : max(last, 2)], axis=0)[-1]
        slopes = np.diff(heights[:, last - 1 :], axis=1)
        slopes[0] -= 1
        beyond = heights[:, last:]
        beyond -= slopes.clip(0).cumsum(axis=1)
        taking_off = heights[0, last - 1] + np.outer([1, 2, 3], np.minimum(rise + 0.3, 2))
        np.copyto(beyond[0], taking_off, where=(rise > 1) & (fall < -2.6))
        _, recent, hot, total = np.exp(beyond)
        beyond[1:] -= np.log(np.maximum((recent + hot) / 3 + total / 2, 1))
        past = np.arange(self.n_knots) - self.scales.log_age(np.array(self.scales.span))
        heights -= np.outer(past, np.maximum(fall, 0))
        return heights.reshape(coef.shape)

    def _curves(self, coef: Array, basis: Array) -> list[Array]:
        return [basis[:, -1:] * np.exp(basis[:, :-1] @ part) for part in np.split(coef, 4)]


LAWS: dict[str, type[Classic] | type[Fading]] = {"fading": Fading, "classic": Classic}
