"""Maximising one outcome's likelihood, with the dispersion and the bins' penalty that suit it."""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit

from skherd._core import newton
from skherd._core.expansion import ClusterSums, Expansion
from skherd._core.objective import Evaluation, Objective
from skherd._core.ridge import Cells, choose_ridge
from skherd._core.system import Penalty, System
from skherd._groups import ratio
from skherd._typing import Array
from skherd.engagement.dispersion import estimate_dispersion
from skherd.engagement.exposure import NO_TRIALS
from skherd.engagement.model import Engagement

Likelihood: TypeAlias = Objective[Engagement]
Optimum: TypeAlias = newton.Optimum[Evaluation, System]

BIN_SPREAD = 0.5  # the prior standard deviation of the bins' log odds
LONGEST_FIRST_STEP = 0.5

# The last step is taken unchecked, so the error that remains is well below each tolerance.
_TOLERANCE = 1e-8
_LARGE_DATA_TOLERANCE = 1e-4
_REPLICATE_TOLERANCE = 1e-3
_ROUGH_TOLERANCE = 3e-2
_LARGE_DATA_ROWS = 200_000
_SUBSAMPLE_ROWS = 100_000
_MAX_ROUNDS = 200


class Tuning(NamedTuple):
    """Which settings are estimated along with the coefficients. The ridge is, given cells."""

    dispersion: bool = False
    bin_alpha: bool = False
    alpha: Cells | None = None


class Solution(NamedTuple):
    """The likelihood as tuned and its optimum. ``sums`` may hold its sums from near there."""

    likelihood: Likelihood
    optimum: Optimum
    sums: ClusterSums | None = None


def solve(likelihood: Likelihood, tuning: Tuning, clusters: Array | None = None) -> Solution:
    """Fit from nothing."""
    coef, is_large = flat_start(likelihood), likelihood.n_rows >= _LARGE_DATA_ROWS
    if is_large:
        coef = _rough_fit(likelihood, coef)
    if tuning.bin_alpha:
        rate = likelihood(coef).mean
        likelihood = _with_bin_alpha(likelihood, _pearson_dispersion(likelihood, rate, 1))
    if tuning.alpha is not None:
        likelihood, coef = _with_best_ridge(likelihood, tuning, tuning.alpha, coef)
    if not is_large:
        return _tune(likelihood, _maximise(likelihood, coef, _TOLERANCE), tuning, _TOLERANCE)
    near = Expansion.of(likelihood, coef, clusters)
    coef = near.step(LONGEST_FIRST_STEP)
    optimum = _maximise(likelihood, coef, _LARGE_DATA_TOLERANCE, near.system)
    solution = _tune(likelihood, optimum, tuning, _LARGE_DATA_TOLERANCE)
    return solution if tuning.dispersion else solution._replace(sums=near.sums)


def solve_replicate(
    likelihood: Likelihood, tuning: Tuning, coef: Array, borrowed: System | None
) -> Solution:
    """Fit resampled rows, from near the answer."""
    optimum = _maximise(likelihood, coef, _REPLICATE_TOLERANCE, borrowed)
    return _tune(likelihood, optimum, tuning, _REPLICATE_TOLERANCE)


def flat_start(likelihood: Likelihood) -> Array:
    """Return the coefficients that give every row the same rate."""
    coef, model = np.zeros(likelihood.design.n_coefficients), likelihood.model
    rate = likelihood.weigh(model.counts).sum() / likelihood.weigh(model.trials).sum()
    coef[: likelihood.design.n_intercepts] = logit(np.clip(rate, 1e-12, 0.99))
    return coef


def _rough_fit(likelihood: Likelihood, coef: Array) -> Array:
    """Come close to the answer on large data, with the fit and the information of a subsample."""
    model, design = likelihood.model, likelihood.design
    if design.n_formed > design.n_dense or len(design.absorbed) > 1:
        return coef
    # Large rows carry most of the information, so draw in proportion to it, and weight back.
    size = model.trials / (1 + model.dispersion * expit(coef[0]) * model.trials)
    cumulative = np.cumsum(likelihood.weigh(size))
    spacing = cumulative[-1] / _SUBSAMPLE_ROWS
    drawn = np.searchsorted(cumulative, (np.arange(_SUBSAMPLE_ROWS) + 0.5) * spacing)
    rows, draws = np.unique(drawn, return_counts=True)
    # A slight ridge keeps every term finite, so that the exact fit can name those that are not.
    ridge = np.maximum(likelihood.penalty.ridge, np.arange(len(coef)) >= design.n_intercepts)
    held = replace(likelihood, penalty=Penalty(ridge, max(likelihood.penalty.spread, 1)))
    weights = draws * spacing / size[rows]
    sample = replace(held, model=model.take(rows), design=design.take(rows), weights=weights)
    rough = _maximise(sample, coef, _ROUGH_TOLERANCE)
    if not rough.converged:
        return coef
    if (levels := design.absorbed_codes) is None:
        return _maximise(held, rough.coef, _ROUGH_TOLERANCE, rough.system).coef
    # The subsample misses small levels, so match each level's total instead.
    coef, mean = rough.coef.copy(), model.trials * likelihood(rough.coef).mean
    found, expected = (np.bincount(levels, likelihood.weigh(x)) + 0.5 for x in (model.counts, mean))
    coef[design.n_formed :] += np.log(found / expected)
    return coef


def _maximise(
    likelihood: Likelihood, coef: Array, tolerance: float, borrowed: System | None = None
) -> Optimum:
    def evaluate(coef: Array, with_system: bool) -> Evaluation:
        point = likelihood(coef, with_system)
        return point._replace(system=point.system and _with_curvature(point, point.system, coef))

    sizes = likelihood.design.sizes
    return newton.maximise(evaluate, coef, tolerance, sizes=sizes, borrowed=borrowed, bend=_bend)


def _with_curvature(point: Evaluation, system: System, coef: Array) -> System:
    """Add to the information what it misses of the curvature between intercepts.

    A bin's odds are exponential in its intercept, so their second derivative is their first,
    ``g``. That adds ``diag(|g|)``, less the common shift's part. It matters for a bin that the data
    would push to zero, whose information vanishes.
    """
    n = system.design.n_intercepts
    slopes = np.abs(point.gradient + system.penalty.pull(coef, n))[:n]
    dense = system.dense.copy()
    dense[:n, :n] += np.diag(slopes) - np.outer(slopes, slopes) / (slopes.sum() or 1)
    return replace(system, dense=dense)


def _bend(step: Array, system: System) -> Array:
    """Let an absorbed control offset what moving the intercepts apart does to its levels' totals.

    Those totals are known very exactly, so the likelihood is a curved ridge that a straight step
    falls off. With bins' shares ``s``, a total's log moves by ``log(s @ exp(step))``, where the
    straight step allowed for ``s @ step``.
    """
    design = system.design
    if not design.absorbed:
        return step
    widest, moves = design.controls[design.absorbed[-1]].place, step[: design.n_intercepts]
    levels = slice(widest.start - design.n_dense, None)
    shares = ratio(system.cross[levels, : design.n_intercepts], system.diagonal[levels, None])
    bent = step.copy()
    bent[widest] -= np.log1p(shares @ np.expm1(moves)) - shares @ moves
    return bent


def _tune(likelihood: Likelihood, optimum: Optimum, tuning: Tuning, tolerance: float) -> Solution:
    """Estimate the settings and the coefficients in turn, until both settle."""
    for _ in range(_MAX_ROUNDS):
        tuned, rate = likelihood, optimum.point.mean
        if tuning.dispersion:
            counts, mean = likelihood.model.counts, likelihood.model.trials * rate
            excess = (counts - mean) ** 2 - mean * (1 - rate)
            dispersion = estimate_dispersion(excess, mean, likelihood.weights)
            tuned = replace(tuned, model=tuned.model._replace(dispersion=dispersion))
        if tuning.bin_alpha:
            n_bins = optimum.system.intercept_degrees_of_freedom()
            tuned = _with_bin_alpha(tuned, _pearson_dispersion(tuned, rate, n_bins))
        old, new = ([x.model.dispersion, x.penalty.spread] for x in (likelihood, tuned))
        if not optimum.converged or np.allclose(old, new, rtol=100 * tolerance, atol=0):
            return Solution(likelihood, optimum)
        can_borrow = likelihood.n_rows >= _LARGE_DATA_ROWS and not tuning.dispersion
        borrowed = replace(optimum.system, penalty=tuned.penalty) if can_borrow else None
        likelihood, optimum = tuned, _maximise(tuned, optimum.coef, tolerance, borrowed)
    return Solution(likelihood, optimum._replace(converged=False))


def _with_best_ridge(
    likelihood: Likelihood, tuning: Tuning, cells: Cells, coef: Array
) -> tuple[Likelihood, Array]:
    """Choose the ridge, and return a fit near it. Each trial starts from the last."""

    def fit(penalty: Penalty) -> tuple[Likelihood, Array, System]:
        nonlocal likelihood, coef
        trial = replace(likelihood, penalty=likelihood.penalty._replace(ridge=penalty.ridge))
        likelihood, (coef, _, system, _), _ = solve_replicate(trial, tuning, coef, None)
        return likelihood, coef, system

    ridge = choose_ridge(likelihood.penalty, cells, fit).ridge
    return replace(likelihood, penalty=likelihood.penalty._replace(ridge=ridge)), coef


def _with_bin_alpha(likelihood: Likelihood, pearson: float) -> Likelihood:
    """Noise beyond the model's inflates the likelihood, so the prior is inflated alike."""
    return replace(likelihood, penalty=likelihood.penalty._replace(spread=pearson / BIN_SPREAD**2))


def _pearson_dispersion(likelihood: Likelihood, rate: Array, n_bins: float) -> float:
    """Return the Pearson statistic per degree of freedom, and at least one."""
    design, model = likelihood.design, likelihood.model
    weights = likelihood.weigh(1.0 * (model.trials > NO_TRIALS))
    n_terms = n_bins + np.count_nonzero(likelihood.penalty.ridge[design.content] == 0)
    for control in design.controls:
        codes = control.codes
        n_terms += 1 if codes is None else np.count_nonzero(np.bincount(codes, weights)) - 1
    squares = weights @ model.pearson_residuals(rate) ** 2
    return max(float(squares / max(weights.sum() - n_terms, 1)), 1.0)
