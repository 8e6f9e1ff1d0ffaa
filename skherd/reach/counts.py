"""The count families: the negative binomial, of which Poisson is the case of infinite theta.

The coefficients, theta and the smoothing are found in turn, until none moves. The smoothing is
chosen by GCV on the least-squares problem that gives a Newton step.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import digamma, gammaln, xlogy, zeta

from skherd._base.typing import Array
from skherd._core.newton import KnownStep, Point, maximise
from skherd.reach.solver import BinRegression, BinSolution, BinSolver, solve
from skherd.reach.within_pages import BinRows, UnitBasis, WithinPages

_MAX_ITERATIONS = 200
_SEARCHING_ITERATIONS = 30  # choosing the smoothing anew for ever can cycle
# A step under 1 on the log scale is safe, and so ends a turn without a line search. Steps count
# a tenth of their length, because beside a viral post other rows' links must move far.
_NEAR = _SIZE = 0.1
_LOG_THETA_RANGE = np.log([1e-4, 1e6])


def _mean(link: Array) -> Array:
    """Return the expected counts, which can always be divided by."""
    return np.exp(link.clip(-100, 100))


class BinCounts:
    """One bin's weighted counts."""

    def __init__(self, y: Array, data: WithinPages) -> None:
        self.y, self.data, self.weighted = y, data, data.weigh(y)
        # Gamma functions are slow, and counts take few distinct values.
        codes, self.values = pd.factorize(y)
        self.frequency = np.bincount(codes, data.weights)
        self.saturated = self.frequency @ xlogy(self.values, self.values)

    def deviance(self, link: Array, mean: Array, theta: float) -> float:
        """Return twice the log-likelihood that a perfect fit would gain."""
        if theta == np.inf:
            rest = self.weighted.sum() - self.data.weigh(mean).sum()
        else:
            rest = self.data.weigh(self.y + theta) @ np.log((self.y + theta) / (mean + theta))
        return float(2 * (self.saturated - self.weighted @ link - rest))

    def in_theta(self, mean: Array, log_theta: Array, _: bool) -> Point[KnownStep]:
        """Return the log-likelihood in log theta. Slope and curvature are divided by theta."""
        theta, weigh = np.exp(log_theta[0]), self.data.weigh
        shifted, inverse = self.values + theta, 1 / (mean + theta)
        logs = weigh(np.log1p(mean / theta))
        gap = (mean - self.y) * inverse
        value = self.frequency @ (gammaln(shifted) - gammaln(theta) - self.values * log_theta)
        value -= self.y @ logs + theta * logs.sum()
        slope = self.frequency @ (digamma(shifted) - digamma(theta)) + weigh(gap).sum() - logs.sum()
        bend = self.frequency @ (zeta(2, shifted) - zeta(2, theta))  # the slope of digamma
        curvature = -theta * (bend + weigh(mean / theta - gap) @ inverse) - slope
        step = slope / curvature if curvature > 0 else np.sign(slope)
        step = np.clip(log_theta + step, *_LOG_THETA_RANGE) - log_theta
        return Point(value, np.array([theta * slope]), KnownStep(step))


@dataclass(frozen=True)
class _Step(Point[KnownStep]):
    solution: BinSolution
    data: WithinPages


@dataclass
class CountLikelihood:
    """A function of the rows' links followed by the spline's coefficients, at one theta.

    The first call chooses the smoothing, if none is given, and counts the degrees of freedom.
    """

    counts: BinCounts
    solver: BinSolver
    basis: UnitBasis
    theta: float
    smoothing: float | None
    edf: float | None = None

    def __call__(self, at: Array, _: bool) -> _Step:
        """Return minus half the penalised deviance, with its gradient and Newton step."""
        counts, theta = self.counts, self.theta
        link, coef = np.split(at, [len(counts.y)])
        damping = 1 + (mean := _mean(link)) / theta
        deviance, score = counts.deviance(link, mean, theta), (counts.y - mean) / damping
        gradient = counts.data.weigh(score)

        def solved(solver: BinSolver, curvature: Array) -> tuple[BinSolution, WithinPages]:
            """Minimise the quadratic with this curvature that touches the deviance at the link."""
            data, error = counts.data.reweighted(curvature), score / curvature
            offset = deviance - gradient @ error
            return solver(BinRows(data, self.basis, link + error), self.smoothing, offset), data

        if self.edf is None and theta < np.inf and coef.size:
            # As in mgcv, degrees of freedom come from the expected curvature.
            expected = solved(solve, mean / damping)[0].spline
            self.smoothing, self.edf = expected.smoothing, expected.edf
        # A viral post's own curvature is many times that, with which steps would overshoot.
        curvature = mean if theta == np.inf else mean * (1 + counts.y / theta) / damping**2
        solution, data = solved(self.solver, curvature)
        self.smoothing = solution.spline.smoothing
        pull = self.smoothing * (self.basis.root @ coef) @ self.basis.root
        step = np.append(solution.link(data.panel, self.basis), solution.spline.coef) - at
        value = -(deviance + pull @ coef) / 2
        return _Step(value, np.append(gradient, -pull), KnownStep(step), solution, data)


def fit_counts(
    solver: BinSolver, rows: BinRows, smoothing: float | None, theta: float
) -> BinRegression:
    """Maximise the penalised likelihood. A finite ``theta`` is a start, and is estimated too."""
    data, basis, y = rows
    counts, n, no_spline = BinCounts(y, data), len(y), np.zeros(basis.within.shape[1])
    at, sizes = np.append(np.log(y + 0.1), no_spline), np.append(_SIZE * (y > 0), no_spline)
    for iteration in range(_MAX_ITERATIONS):
        likelihood = CountLikelihood(counts, solver, basis, theta, smoothing)
        # The start is no fit of the model, so the first step cannot be compared with it.
        near = _NEAR if iteration else np.inf
        end, last, _, is_near = maximise(likelihood, at, near, sizes=sizes)
        change, at, mean, previous = end[:n] - at[:n], end, _mean(end[:n]), theta
        if theta < np.inf:
            in_theta = partial(counts.in_theta, mean)
            [theta] = np.exp(maximise(in_theta, np.log([theta]), _NEAR, sizes=_SIZE).coef)
        is_still = last.data.weigh(change) @ change < 1e-12 * (data.n_rows - 2 * last.value)
        converged = is_near and is_still and math.isclose(theta, previous, rel_tol=1e-6)
        if converged or not is_near:
            break
        if iteration == _SEARCHING_ITERATIONS:
            smoothing = likelihood.smoothing

    link, spline = at[:n], last.solution.spline
    spline = spline._replace(edf=likelihood.edf or spline.edf)
    converged = converged and last.solution.converged
    solution = last.solution._replace(spline=spline, converged=converged)
    residual = data.weigh((y - mean) / (1 + mean / theta))
    deviance = counts.deviance(link, mean, theta)
    return BinRegression(solution, last.data, basis, link, residual, deviance, np.nan, theta)


def null_deviance(data: WithinPages, y: Array, theta: float) -> float:
    """Return the deviance of one mean for all rows."""
    mean = np.full(len(y), data.weigh(y).sum() / data.n_rows)
    return BinCounts(y, data).deviance(np.log(mean), mean, theta)
