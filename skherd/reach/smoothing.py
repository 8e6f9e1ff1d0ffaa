"""Choosing a spline's smoothing by generalised cross-validation (GCV)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skherd._base.typing import Array

_FINE_STEP = 1 / 64


class Reduced(NamedTuple):
    """A least-squares problem in the spline alone, with all other terms partialled out.

    ``rss`` and ``edf`` are those of the fit without the spline. Eigenvalues of ``gram`` below
    ``noise`` are rounding error.
    """

    gram: Array
    rhs: Array
    rss: float
    edf: float
    n_rows: float
    noise: float


class Smoothed(NamedTuple):
    """The penalised solution, and the inverse of its normal equations."""

    coef: Array
    inverse: Array
    rss: float
    edf: float
    smoothing: float


def smooth(problem: Reduced, root: Array, smoothing: float | None) -> Smoothed:
    """Solve at the given smoothing, or at the one with the lowest GCV.

    In Demmler and Reinsch's basis, each coefficient keeps ``1 / (1 + smoothing * roughness)``.
    """
    sizes, axes = np.linalg.eigh(problem.gram)
    seen = sizes > problem.noise
    scales = 1 / np.sqrt(np.maximum(sizes, problem.noise))
    # Working on the penalty's root keeps precision when knots span many orders of magnitude.
    _, singular, turn = np.linalg.svd(root @ axes * scales)
    roughness = np.append(singular**2, np.zeros(len(sizes) - len(singular)))
    loadings = turn @ (seen * scales * (problem.rhs @ axes))
    informed = turn**2 @ seen

    def rss(kept: Array) -> Array:
        return np.maximum(problem.rss - (kept * (2 - kept)) @ loadings**2, 1e-12 * abs(problem.rss))

    def gcv(log_smoothing: Array) -> Array:
        kept = 1 / (1 + np.exp(log_smoothing)[:, None] * roughness)
        return gcv_score(rss(kept), problem.edf + kept @ informed, problem.n_rows)

    if smoothing is None:
        rough = roughness[roughness > 0]
        smoothing = _minimise(gcv, -np.log(rough[0]), -np.log(rough[-1])) if len(rough) else 0.0
    kept = 1 / (1 + smoothing * roughness)
    back = axes * scales @ turn.T
    coef, inverse = back @ (kept * loadings), back * kept @ back.T
    return Smoothed(coef, inverse, float(rss(kept)), problem.edf + kept @ informed, smoothing)


def gcv_score(deviance: Array | float, edf: Array | float, n_rows: float) -> Array:
    """Return GCV, which is infinite where no degrees of freedom are left."""
    left = n_rows - edf
    return np.where(left > 1e-6, n_rows * deviance / np.maximum(left, 1e-6) ** 2, np.inf)


def _minimise(gcv: Callable[[Array], Array], low: float, high: float) -> float:
    """Search a grid, then a finer one, then take a parabola's vertex. Ties go to the smoothest."""
    # GCV may have several minima, and a whole grid costs about one step of minimize_scalar.
    grid = np.arange(high + 16, low - 12, -0.5)
    grid = grid[np.argmin(gcv(grid))] - _FINE_STEP * np.arange(-32, 33)
    scores = gcv(grid)
    best = int(np.argmin(scores))
    if not (0 < best < len(grid) - 1 and np.isfinite(scores[best + 1])):
        return float(np.exp(grid[best]))
    above, at, below = scores[best - 1 : best + 2]
    vertex = grid[best] + _FINE_STEP / 2 * (below - above) / ((above - at) + (below - at))
    return float(np.exp(vertex))
