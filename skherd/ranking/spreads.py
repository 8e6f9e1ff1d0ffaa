"""The posterior of the spreads, as a few equally likely sets of them.

A few levels say little about their spread, and its best single estimate is often zero, which
would tie them all. So the spreads are integrated over, by importance sampling around their mode.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import logit, softmax
from scipy.stats import logistic, qmc

from skherd._base.typing import Array
from skherd._core.newton import Optimum, Point, maximise
from skherd._core.system import Inverse
from skherd.ranking.model import FIXED_SPREADS, MixedLogit, Quadratic

# A spread's prior is log-normal, with 95% within a factor of 7 of its median, in log odds.
PRIOR_MEDIAN, BIN_PRIOR_MEDIAN = 0.2, 0.5
N_SHARES = 32
_MAX_ROUNDS = 50
_TOLERANCE = 0.02  # in the logarithm of a spread
_STEP = 0.01
_PROPOSAL_SCALE = 0.65  # a logistic's, for a standard deviation of 1.18


class MixedFit(NamedTuple):
    """The effects' ``mode``, the likelihood around it, and the spreads.

    Each row of ``spreads`` has the probability ``shares / N_SHARES``.
    """

    mode: Array
    variances: Array
    likelihood: Quadratic
    spreads: Array
    shares: Array
    converged: bool


def find_posterior(model: MixedLogit) -> MixedFit:
    """Fit the effects and the spreads in turn until they agree, and then vary the spreads."""
    names = model.effects.names
    position = np.zeros(sum(name not in FIXED_SPREADS for name in names))
    coef = np.zeros(model.effects.sizes.sum())
    for _ in range(_MAX_ROUNDS):
        model, coef, variances, is_settled = model.settle(_spreads(names, position), coef)
        likelihood = model.quadratic(coef)
        density = partial(_log_density, likelihood)
        peak: Optimum[Point[Inverse], Inverse]
        peak = maximise(partial(_differentiate, density), position, _TOLERANCE)
        moved, position = np.abs(peak.coef - position).max(), peak.coef
        if moved < _TOLERANCE:
            break
    nodes, shares = _resample(density, position, peak.system.root)
    spreads = np.array([_spreads(names, node) for node in nodes])
    converged = is_settled and peak.converged and moved < _TOLERANCE
    return MixedFit(coef, variances, likelihood, spreads, shares, converged)


def _spreads(names: list[str], position: Array) -> Array:
    """Return every term's spread, given ``log(spread / prior median)`` of those inferred."""
    known = FIXED_SPREADS | {"bin": BIN_PRIOR_MEDIAN}
    spreads = np.array([known.get(name, PRIOR_MEDIAN) for name in names])
    spreads[[name not in FIXED_SPREADS for name in names]] *= np.exp(position)
    return spreads


def _log_density(likelihood: Quadratic, position: Array) -> float:
    spreads = _spreads(likelihood.effects.names, position)
    return likelihood.given(spreads)[2] - position @ position / 2


def _differentiate(
    density: Callable[[Array], float], at: Array, with_curvature: bool
) -> Point[Inverse]:
    """Take finite differences: exact ones would need the inverse of the information."""
    steps, value = _STEP * np.eye(len(at)), density(at)
    up, down = (np.array([density(at + step) for step in way]) for way in (steps, -steps))
    gradient = (up - down) / (2 * _STEP)
    if not with_curvature:
        return Point(value, gradient, None)
    bend = np.diag(2 * value - up - down)
    for i, j in combinations(range(len(at)), 2):
        bend[i, j] = bend[j, i] = up[i] + up[j] - value - density(at + steps[i] + steps[j])
    sizes, axes = np.linalg.eigh(bend / _STEP**2)
    # Where the density is flat or convex, the prior's curvature of one stands in.
    root = axes / np.sqrt(np.maximum(np.abs(sizes), 1))
    return Point(value, gradient, Inverse(root, null=root[:, :0], unit=np.ones(len(at))))


def _resample(density: Callable[[Array], float], peak: Array, root: Array) -> tuple[Array, Array]:
    """Weigh evenly spread points around the peak, and deal the shares out by weight."""
    exponent = min(3 + len(peak), 7)
    uniform = qmc.Sobol(len(peak), scramble=False).random_base2(exponent) + 0.5 / 2**exponent
    standard = logit(uniform[np.argsort(uniform[:, 0])])
    nodes = peak + _PROPOSAL_SCALE * standard @ root.T
    weights = softmax([density(node) for node in nodes] - logistic.logpdf(standard).sum(axis=1))
    shares = np.diff(np.rint(N_SHARES * np.cumsum(weights)).astype(int), prepend=0)
    return nodes[shares > 0], shares[shares > 0]
