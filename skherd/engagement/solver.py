"""Maximising the engagement likelihood.

Fisher scoring gives the step. The information costs more than the gradient and changes slowly,
so it is reused while the coefficients stay near, with L-BFGS updates for what it misses.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from skherd._groups import ratio
from skherd._typing import Array
from skherd.engagement.design import Design
from skherd.engagement.information import Information
from skherd.engagement.likelihood import Evaluation, Likelihood

MAX_ITERATIONS = 300
_LARGEST_STEP = 3.0  # all distances are in log odds
_STALE_DISTANCE = 0.5
_SUBSAMPLE_ROWS = 100_000
_MAX_DISPERSION_ROUNDS = 50


class Optimum(NamedTuple):
    """Where the search ended, and the last information.

    ``runaway`` marks coefficients that would move on without end.
    """

    coef: Array
    rate: Array
    converged: bool
    runaway: Array
    information: Information


def overall_rate(likelihood: Likelihood) -> Array:
    """Return the coefficients that give every row the same rate."""
    coef = np.zeros(likelihood.design.n_coefficients)
    rate = likelihood.weigh(likelihood.counts).sum() / likelihood.weigh(likelihood.trials).sum()
    coef[: likelihood.design.n_bins] = logit(np.clip(rate, 1e-12, 0.99))
    return coef


def rough_fit(likelihood: Likelihood) -> Array:
    """Come close to the answer on large data, with the fit and the information of a subsample."""
    coef, trials = overall_rate(likelihood), likelihood.trials
    if likelihood.design.wide is not None:
        return coef
    # Large rows carry most of the information, so draw in proportion to it, and weight back.
    size = trials / (1 + likelihood.dispersion * expit(coef[0]) * trials)
    cumulative = np.cumsum(likelihood.weigh(size))
    spacing = cumulative[-1] / _SUBSAMPLE_ROWS
    drawn = np.searchsorted(cumulative, (np.arange(_SUBSAMPLE_ROWS) + 0.5) * spacing)
    rows, draws = np.unique(drawn, return_counts=True)
    # A slight ridge keeps every term finite, so that the exact fit can name those that are not.
    held = replace(
        likelihood, alpha=max(likelihood.alpha, 1), bin_alpha=max(likelihood.bin_alpha, 1)
    )
    rough = maximise(held.take(rows, draws * spacing / size[rows]), coef, 3e-2)
    if rough.runaway.any() or not rough.converged:
        return coef
    return maximise(held, rough.coef, 3e-2, borrowed=rough.information).coef


def maximise(
    likelihood: Likelihood,
    coef: Array,
    tolerance: float,
    inspect: Callable[[Information], None] | None = None,
    borrowed: Information | None = None,
) -> Optimum:
    """Climb until a step would move no term by more than ``tolerance``, then take that step.

    ``borrowed`` is information from similar data, which saves computing it at the start.
    """
    point = likelihood(coef, with_information=borrowed is None)
    information, anchor = borrowed or point.information, coef
    assert information is not None
    if inspect is not None:
        inspect(information)
    reach = _typical_sizes(likelihood.design)
    pairs: list[tuple[Array, Array]] = []
    for _ in range(MAX_ITERATIONS):
        curvature = _curvature(information, coef, point.gradient, likelihood.bin_alpha)
        step = _quasi_newton_step(curvature, pairs, point.gradient)
        moves = np.abs(step) * reach
        if moves.max() < tolerance or step @ point.gradient < 1e-14 + 1e-20 * abs(point.value):
            return Optimum(coef + step, point.rate, True, moves > 0.05, information)
        step /= max(1, moves.max() / _LARGEST_STEP)
        is_stale = (
            len(pairs) >= 10 or (np.abs(coef + step - anchor) * reach).max() > _STALE_DISTANCE
        )
        step, new = _backtrack(likelihood, coef, step, point, information, is_stale)
        coef = coef + step
        if new.information is not None:
            information, anchor, pairs = new.information, coef, []
        elif step @ (change := point.gradient - new.gradient) > 0:
            pairs.append((step, change))
        point = new
    return Optimum(coef, point.rate, False, np.zeros(len(coef), dtype=bool), information)


def _curvature(
    information: Information, coef: Array, gradient: Array, bin_alpha: float
) -> Information:
    """Add to the information what it misses of the curvature between intercepts.

    A bin's odds are exponential in its intercept, so their second derivative is their first. That
    matters for a bin that the data would push to zero, whose information vanishes.
    """
    bins = slice(information.design.n_bins)
    slopes = np.abs(gradient[bins] + bin_alpha * (coef[bins] - coef[bins].mean()))
    dense = information.dense.copy()
    dense[bins, bins] += np.diag(slopes) - np.outer(slopes, slopes) / (slopes.sum() or 1)
    return replace(information, dense=dense)


def _typical_sizes(design: Design) -> Array:
    """Return how far a unit of each coefficient moves a row that has its term."""
    sizes = np.ones(design.n_coefficients)
    if design.content.dtype != np.uint8:
        sizes[design.dense_content] = np.sqrt(
            np.einsum("ij,ij->i", design.content, design.content) / design.content.shape[1]
        )
    return sizes


def _quasi_newton_step(
    information: Information, pairs: list[tuple[Array, Array]], gradient: Array
) -> Array:
    if not pairs:
        return information.solve(gradient)
    step, change = pairs[-1]
    along = step @ gradient / (step @ change)
    rest = _quasi_newton_step(information, pairs[:-1], gradient - along * change)
    return rest + (along - change @ rest / (step @ change)) * step


def _backtrack(
    likelihood: Likelihood,
    coef: Array,
    direction: Array,
    point: Evaluation,
    information: Information,
    refresh: bool,
) -> tuple[Array, Evaluation]:
    rounding = 1e-13 * abs(point.value)
    for _ in range(30):
        step = _bend(direction, information)
        new = likelihood(coef + step, with_information=refresh)
        if new.value >= point.value + 1e-4 * (direction @ point.gradient) - rounding:
            break
        direction = direction / 2
    return step, new


def _bend(step: Array, information: Information) -> Array:
    """Let an absorbed control offset what moving the intercepts apart does to its levels' totals.

    Those totals are known very exactly, so the likelihood is a curved ridge that a straight step
    falls off.
    """
    design = information.design
    if design.absorbed is None:
        return step
    moves = step[: design.n_bins]
    shares = ratio(information.cross[:, : design.n_bins], information.diagonal[:, None])
    bent = step.copy()
    bent[design.absorbed.place] -= np.log1p(shares @ np.expm1(moves)) - shares @ moves
    return bent


def maximise_with_dispersion(
    likelihood: Likelihood, optimum: Optimum, tolerance: float
) -> tuple[Likelihood, Optimum]:
    """Estimate the dispersion and the coefficients in turn, until both settle."""
    for _ in range(_MAX_DISPERSION_ROUNDS):
        dispersion = estimate_dispersion(likelihood, optimum.rate)
        if (
            abs(dispersion - likelihood.dispersion) <= 10 * tolerance * dispersion
            or optimum.runaway.any()
        ):
            return likelihood, optimum
        likelihood = replace(likelihood, dispersion=dispersion)
        optimum = maximise(likelihood, optimum.coef, tolerance)
    return likelihood, optimum._replace(converged=False)


def estimate_dispersion(likelihood: Likelihood, rate: Array) -> float:
    """Match squared residuals to their variance, weighting each row by its precision."""
    mean = likelihood.trials * rate
    excess = likelihood.weigh((likelihood.counts - mean) ** 2 - mean * (1 - rate))
    square = likelihood.weigh(mean * mean)

    def imbalance(log_dispersion: float) -> float:
        weight = 1 / (1 + np.exp(log_dispersion) * mean) ** 2
        return float(np.log(max(excess @ weight / (square @ weight), 1e-300)) - log_dispersion)

    low, high = np.log([1e-8, 1e3])
    if imbalance(low) <= 0:
        return 0.0
    return float(np.exp(high if imbalance(high) >= 0 else brentq(imbalance, low, high, xtol=1e-10)))
