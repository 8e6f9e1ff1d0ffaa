"""The penalised likelihood, its gradient and information, and the search for its maximum."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from skherd._base.arrays import blocks, dot
from skherd._base.typing import Array
from skherd._core.newton import Optimum, Point, maximise
from skherd._core.system import Inverse
from skherd.growth.curves import Fading, Slopes
from skherd.growth.model import (
    SMALLEST_MEAN,
    GrowthModel,
    dispersion_score,
    dispersion_terms,
    log_chance,
)
from skherd.growth.steps import Observed

_BLOCK = 16_384
_MANY_STEPS = 100_000
_LEAST_GAIN = 0.01  # for a last step of at most a tenth of a standard error
_LEAST_GAIN_PER_STEP = 2e-8  # small fits can afford to go on


class Scores(NamedTuple):
    """Steps' derivatives of the log-likelihood in some quantity, and the information on it.

    ``slopes`` lead on from that quantity to the coefficients.
    """

    score: Array
    weight: Array
    slopes: list[Slopes]

    def gradient(self, rows: slice = slice(None)) -> Array:
        """Sum the gradient over some rows."""
        score = self.score[rows]
        return np.hstack([dot((score * f[rows]).T, x[rows])[0] for f, x in self.slopes])

    def information(self, rows: slice) -> Array:
        """Sum the information over some rows."""
        root = np.sqrt(self.weight[rows])
        jacobian = np.vstack([(root * f[rows]).T * x[rows].T for f, x in self.slopes])
        return dot(jacobian, jacobian.T)


class StepBlock(NamedTuple):
    """Some steps at some coefficients, with their scores in the mean and in ``log alpha``."""

    rows: slice
    log_likelihood: float
    mean: Array
    scores: tuple[Scores, Scores]


class GrowthPosterior:
    """The log-likelihood of some steps, plus the prior's log density."""

    def __init__(self, model: GrowthModel, observed: Observed) -> None:
        self.model, self.observed = model, observed
        self.is_large = len(observed.arrivals) > _MANY_STEPS
        self.blocks = blocks(len(observed.arrivals), _BLOCK)
        self.prepared = [model.prepare(observed.steps.take(rows)) for rows in self.blocks]

    def __call__(self, coef: Array, with_information: bool) -> Point[Inverse]:
        """Evaluate it. The information between the mean and the dispersion is zero on average."""
        prior = self.model.prior
        pull = prior.precision @ (coef - prior.mean)
        value, gradient = -prior.penalty(coef), np.zeros(len(coef))
        # The information only steers the search, so among many steps every fifth will do.
        information, stride = prior.precision.copy(), 5 if self.is_large else 1
        for _, log_likelihood, _, scores in self.at(self.model, coef):
            value += log_likelihood
            gradient += np.hstack([part.gradient() for part in scores])
            if with_information:
                some = slice(None, None, stride)
                information += stride * block_diag(*(part.information(some) for part in scores))
        if not with_information:
            return Point(value, gradient - pull, None)
        if isinstance(self.model.law, Fading):
            # In a curve's logarithm, the true curvature also holds the likelihood's gradient.
            # Without some of it, steps overshoot on curves that add little to the rate.
            curves = np.arange(len(self.model.law.prior.mean))
            information[curves, curves] += np.abs(gradient[curves]) / 2
        inverse = Inverse.of(information, information.diagonal())
        return Point(value, gradient - pull, inverse)

    def at(self, model: GrowthModel, coef: Array) -> Iterator[StepBlock]:
        """Yield the blocks of steps, under a model that differs at most in its harmonics."""
        parts = model.split(coef[:, None])
        for rows, steps in zip(self.blocks, self.prepared, strict=True):
            y, weights = self.observed.arrivals[rows], self.observed.weights[rows, None]
            (mean, slopes), alpha = model.slopes(parts, steps), model.alpha(parts, steps)
            mean = np.maximum(mean, SMALLEST_MEAN)
            weight = weights / (mean + alpha * mean**2)
            of_mean = Scores((y[:, None] - mean) * weight, weight, slopes)
            # The information on alpha has no closed form, and the squared score estimates it.
            score, ones = dispersion_score(y, mean, alpha), np.ones_like(mean)
            terms = [Slopes(ones, term) for term in (ones, *dispersion_terms(steps))]
            of_alpha = Scores(weights * score, weights * score**2, terms)
            value = float(np.vdot(weights, log_chance(y, mean, alpha)))
            yield StepBlock(rows, value, mean, (of_mean, of_alpha))

    def maximise(self, start: Array | None = None) -> Optimum[Point[Inverse], Inverse]:
        """Find the most probable coefficients. On many steps, start from a fit to some of them."""
        if start is None and self.is_large:
            some = self.observed.take(slice(len(self.observed.arrivals) // 10))
            start = GrowthPosterior(self.model, some).maximise().coef
        start = self.model.prior.mean if start is None else start
        gain = min(_LEAST_GAIN, _LEAST_GAIN_PER_STEP * self.observed.weights.sum())
        # A unit of a coefficient moves only a part of the rate, hence the sizes.
        return maximise(self, start, 0, sizes=0.5, bounds=self.model.bounds, least_gain=gain)
