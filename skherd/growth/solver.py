"""The penalised likelihood, its gradient and information, and the search for its maximum."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import lsq_linear

from skherd._base.groups import blocks, dot
from skherd._base.typing import Array
from skherd._core.newton import Optimum, maximise
from skherd._core.system import Inverse
from skherd.growth.curves import Prior, Slopes
from skherd.growth.model import (
    N_DISPERSION,
    SMALLEST_MEAN,
    GrowthModel,
    Prepared,
    dispersion_score,
    dispersion_terms,
    log_chance,
)
from skherd.growth.steps import Steps

_BLOCK = 8192
_MANY_STEPS = 100_000
_TOLERANCE = 1e-5


class Observed(NamedTuple):
    """Steps that have some width and some weight, with their arrivals."""

    steps: Steps
    arrivals: Array
    weights: Array

    def take(self, rows: slice | Array) -> "Observed":
        """Keep some of the steps."""
        return Observed(self.steps.take(rows), self.arrivals[rows], self.weights[rows])


class Scores(NamedTuple):
    """Steps' derivatives of the log-likelihood in their means, and the information on those.

    ``slopes`` lead on from the means to all coefficients but the dispersion's.
    """

    score: Array
    weight: Array
    slopes: list[Slopes]

    def gradient(self, rows: slice = slice(None)) -> Array:
        """Sum the gradient over some rows."""
        score = self.score[rows]
        return np.hstack([dot((score * f[rows]).T, x[rows])[0] for f, x in self.slopes])

    def information(self, rows: slice = slice(None)) -> Array:
        """Sum the expected information over some rows."""
        root = np.sqrt(self.weight[rows])
        jacobian = np.vstack([(root * f[rows]).T * x[rows].T for f, x in self.slopes])
        return dot(jacobian, jacobian.T)


class StepBlock(NamedTuple):
    """Some steps at some coefficients. ``weights`` and all that follow are columns."""

    rows: slice
    steps: Prepared
    y: Array
    weights: Array
    mean: Array
    alpha: Array
    slopes: list[Slopes]

    def scores(self) -> Scores:
        """Return the derivatives in the mean."""
        weight = self.weights / (self.mean + self.alpha * self.mean**2)
        return Scores((self.y[:, None] - self.mean) * weight, weight, self.slopes)

    def dispersion(self, with_information: bool) -> tuple[Array, Array | float]:
        """Return the dispersion's gradient and, by a finite difference, its information."""
        _, steps, y, weights, mean, alpha, _ = self
        columns = np.vstack([np.ones(len(y)), *(term.T for term in dispersion_terms(steps))])
        score, information = dispersion_score(y, mean, alpha), 0.0
        if with_information:
            fall = (score - dispersion_score(y, mean, alpha * 1.001)) / np.log(1.001)
            information = dot(columns * (weights * fall).T, columns.T)
        return dot(columns, weights * score)[:, 0], information


@dataclass(frozen=True)
class BoundedSystem:
    """The information at some coefficients, whose steps stay within the prior's bounds."""

    information: Array
    coef: Array
    prior: Prior

    @cached_property
    def inverse(self) -> Inverse:
        """The inverse of the information."""
        return Inverse.of(self.information, self.information.diagonal())

    def solve(self, gradient: Array) -> Array:
        """Return the step that gains most in the quadratic approximation."""
        step, root = self.inverse(gradient), self.inverse.root
        low, high = self.prior.low - self.coef, self.prior.high - self.coef
        if np.isinf(low).all():
            return step
        factor, unit = root.T @ self.information, self.inverse.unit
        bounds = low / unit, high / unit
        if not ((low <= step) & (step <= high)).all():
            step = unit * lsq_linear(factor * unit, gradient @ root, bounds, method="bvls").x
        # Where p and q trade off, steps circle the maximum at a thousandth of a standard error.
        return step * (step @ gradient > 1e-6)


class GrowthPoint(NamedTuple):
    """The penalised log-likelihood at some coefficients."""

    value: float
    gradient: Array
    system: BoundedSystem | None
    log_likelihood: float


class GrowthPosterior:
    """The log-likelihood of some steps, plus the prior's log density."""

    def __init__(self, model: GrowthModel, observed: Observed) -> None:
        self.model, self.observed = model, observed
        self.blocks = blocks(len(observed.arrivals), _BLOCK)
        self.prepared = [model.prepare(observed.steps.take(rows)) for rows in self.blocks]

    def __call__(self, coef: Array, with_information: bool) -> GrowthPoint:
        """Evaluate it. A model with bounds always gets the information, which its steps need."""
        prior, n = self.model.prior, len(coef) - N_DISPERSION
        with_information |= bool(np.isfinite(prior.low).any())
        likelihood, gradient = 0.0, prior.precision @ (prior.mean - coef)
        of_mean, of_alpha = np.zeros((n, n)), np.zeros((N_DISPERSION, N_DISPERSION))
        for block in self.at(coef):
            likelihood += float(
                np.vdot(block.weights, log_chance(block.y, block.mean, block.alpha))
            )
            scores, (slope, curvature) = block.scores(), block.dispersion(with_information)
            gradient += np.append(scores.gradient(), slope)
            if with_information:
                of_mean, of_alpha = of_mean + scores.information(), of_alpha + curvature
        # The likelihood need not be concave in the dispersion. Cross terms have a mean of zero.
        sizes, axes = np.linalg.eigh(of_alpha)
        information = prior.precision + block_diag(of_mean, axes * np.abs(sizes) @ axes.T)
        if np.isinf(prior.low).all():
            # In a curve's logarithm, the true curvature also holds the likelihood's gradient.
            # Without it, steps overshoot on curves that add little to the rate.
            curves = np.arange(len(self.model.law.sizes()))
            of_data = gradient - prior.precision @ (prior.mean - coef)
            information[curves, curves] += np.abs(of_data[curves])
        system = BoundedSystem(information, coef, prior) if with_information else None
        value = likelihood + float(prior.log_density(coef[:, None])[0])
        return GrowthPoint(value, gradient, system, likelihood)

    def at(self, coef: Array) -> Iterator[StepBlock]:
        """Yield the blocks of steps at some coefficients."""
        parts, (_, y, weights) = self.model.split(coef[:, None]), self.observed
        for rows, steps in zip(self.blocks, self.prepared, strict=True):
            (mean, slopes), alpha = self.model.slopes(parts, steps), self.model.alpha(parts, steps)
            mean = np.maximum(mean, SMALLEST_MEAN)
            yield StepBlock(rows, steps, y[rows], weights[rows, None], mean, alpha, slopes)

    def maximise(self, start: Array | None = None) -> Optimum[GrowthPoint, BoundedSystem]:
        """Find the most probable coefficients. On many steps, start from a fit to some of them."""
        prior, sizes = self.model.prior, self.model.law.sizes()
        sizes = np.pad(sizes, (0, len(prior.mean) - len(sizes)), constant_values=1)
        if start is None and (n_steps := len(self.observed.arrivals)) > _MANY_STEPS:
            start = (
                GrowthPosterior(self.model, self.observed.take(slice(n_steps // 10)))
                .maximise()
                .coef
            )
        best: Optimum[GrowthPoint, BoundedSystem]
        best = maximise(self, prior.mean if start is None else start, _TOLERANCE, sizes=sizes)
        return best._replace(coef=best.coef.clip(prior.low, prior.high))
