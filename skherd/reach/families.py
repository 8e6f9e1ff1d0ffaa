"""The four families, as one or several weighted runs of a least-squares solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import digamma, polygamma, xlogy

from skherd._groups import dot
from skherd._typing import Array
from skherd.reach.solver import Solution, Spline, Weighted

FAMILIES = ["lognormal", "gaussian", "poisson", "negative_binomial"]
COUNT_FAMILIES = FAMILIES[2:]

_MAX_ITERATIONS = 100
_SEARCHING_ITERATIONS = 20  # choosing the smoothing anew for ever can cycle
_LOWEST_LINK = -18.0  # where a page or an age has only zeros, the fit would fall without end
_THETA_RANGE = np.log([1e-4, 1e6])

Solver = Callable[[Weighted, Spline, Array, float, float | None, float], Solution]


class FamilyFit(NamedTuple):
    """The last weighted solve, with its fit and its weighted working residuals."""

    solution: Solution
    data: Weighted
    spline: Spline
    link: Array
    residual: Array
    deviance: float
    null_deviance: float
    theta: float = np.nan
    converged: bool = True


def fit_family(
    family: str, solver: Solver, data: Weighted, spline: Spline, y: Array, smoothing: float | None
) -> FamilyFit:
    """Fit one bin's impressions."""
    if family in COUNT_FAMILIES:
        return _fit_counts(
            family == "negative_binomial", solver, data, spline, y.astype(float), smoothing
        )
    n_rows = data.page_weight.sum()
    response = linear_response(family, y)
    solution = solver(data, spline, response, n_rows, smoothing, 0.0)
    link = solution.link(data.panel, spline)
    weighted = data.weigh(response)
    spread = dot(weighted, response) - weighted.sum() ** 2 / n_rows
    error = np.subtract(response, link, out=response)
    residual = data.weigh(error)
    return FamilyFit(solution, data, spline, link, residual, dot(residual, error), spread)


def linear_response(family: str, y: Array) -> Array:
    """Return, as a new array, what a least-squares family fits."""
    return np.log1p(y, dtype=float) if family == "lognormal" else y.astype(float)


def log_scale(family: str, link: Array) -> Array:
    """Return a fit on the scale of log impressions."""
    return np.log1p(np.maximum(link, 0)) if family == "gaussian" else link


def _fit_counts(
    dispersed: bool,
    solver: Solver,
    prior: Weighted,
    spline: Spline,
    y: Array,
    smoothing: float | None,
) -> FamilyFit:
    counts, n_rows = _Counts(y, prior), prior.page_weight.sum()
    link, theta = np.log(y + 0.1), 1.0 if dispersed else np.inf
    for iteration in range(_MAX_ITERATIONS):
        mean = np.exp(link)
        weights, error = prior.weigh(mean / (1 + mean / theta)), y / mean - 1
        data, deviance = Weighted(prior.panel, weights), counts.deviance(link, mean, theta)
        offset = deviance - float((weights * error) @ error)
        solution = solver(data, spline, link + error, n_rows, smoothing, offset)
        fitted = np.maximum(solution.link(prior.panel, spline), _LOWEST_LINK)
        step = fitted - link
        link = link + step.clip(-3, 3)
        previous, theta = theta, counts.better_theta(np.exp(link), theta) if dispersed else theta
        settled = not dispersed or abs(np.log(theta / previous)) < 1e-6
        if converged := settled and (weights * step) @ step < 1e-12 * (deviance + n_rows):
            break
        if iteration == _SEARCHING_ITERATIONS and spline.within.size:
            smoothing = solution.spline.smoothing
    mean, flat = np.exp(fitted), np.full(len(y), max(prior.weigh(y).sum() / n_rows, 1e-300))
    residual = prior.weigh((y - mean) / (1 + mean / theta))
    deviances = counts.deviance(fitted, mean, theta), counts.deviance(np.log(flat), flat, theta)
    return FamilyFit(
        solution,
        data,
        spline,
        fitted,
        residual,
        *deviances,
        theta if dispersed else np.nan,
        converged,
    )


class _Counts:
    """The negative binomial likelihood, of which Poisson is the case of infinite theta."""

    def __init__(self, y: Array, prior: Weighted) -> None:
        self.y, self.weigh = y, prior.weigh
        self.weighted = prior.weigh(y)
        # Gamma functions are slow, and counts take few distinct values.
        codes, self.values = pd.factorize(y)
        self.frequency = np.bincount(codes, prior.weights)
        self.saturated = self.frequency @ xlogy(self.values, self.values)

    def deviance(self, link: Array, mean: Array, theta: float) -> float:
        if theta == np.inf:
            rest = self.weighted.sum() - self.weigh(mean).sum()
        else:
            rest = self.weigh(self.y + theta) @ np.log1p((self.y - mean) / (mean + theta))
        return float(2 * (self.saturated - self.weighted @ link - rest))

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
