"""Maximising one outcome's likelihood, with the dispersion and the bins' penalty that suit it."""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit

from skherd._base.arrays import ratio
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core import newton
from skherd._core.design import Design
from skherd._core.expansion import ClusterSums, Expansion
from skherd._core.objective import Evaluation, Part
from skherd._core.ridge import Cells, Solved, choose_ridge
from skherd._core.system import Penalty, System
from skherd.engagement.dispersion import estimate_dispersion
from skherd.engagement.model import NO_TRIALS, EngagementPart, Likelihood

Optimum: TypeAlias = newton.Optimum[Evaluation, System]
Start: TypeAlias = ClusterSums | Array  # of replicates: the fit's sums, or else its coefficients

BIN_SPREAD = 0.5  # the prior standard deviation of the bins' log odds
_LONGEST_FIRST_STEP = 0.5

# The last step is taken unchecked, so the error that remains is well below each tolerance.
_TOLERANCE = 1e-8
_LARGE_DATA_TOLERANCE = 1e-4
_REPLICATE_TOLERANCE = 1e-3
_ROUGH_TOLERANCE = 3e-2
_LARGE_DATA_ROWS = 200_000
_SUBSAMPLE_ROWS = 100_000
_FULL_STEPS = 2
_MAX_ROUNDS = 200


class Totals(NamedTuple):
    """An outcome's weighted counts, trials and rows with trials: in all, and by each level."""

    counts: float
    trials: float
    n_rows: float
    level_counts: list[Array]
    level_trials: list[Array]

    @classmethod
    def of(cls, part: EngagementPart) -> "Totals":
        """Add up a part."""
        counts, trials = part.weigh(part.model.counts), part.weigh(part.model.trials)
        n_rows = part.weigh(part.model.trials > NO_TRIALS).sum()
        by_level = part.design.level_totals(counts), part.design.level_totals(trials)
        return cls(counts.sum(), trials.sum(), n_rows, *by_level)

    def flat_start(self, design: Design) -> Array:
        """Return the coefficients that give every row the same rate."""
        coef = np.zeros(design.n_coefficients)
        coef[: design.n_intercepts] = logit(np.clip(self.counts / self.trials, 1e-12, 0.99))
        return coef


class Tuning(NamedTuple):
    """Which settings are estimated along with the coefficients. The ridge is, given cells."""

    dispersion: bool = False
    bin_alpha: bool = False
    alpha: Cells | None = None


class TunedOptimum(NamedTuple):
    """The likelihood as tuned and its optimum. ``near`` may be an expansion close by."""

    likelihood: Likelihood
    optimum: Optimum
    near: Expansion | None = None


class OutcomeSolver(NamedTuple):
    """Fits an outcome with the given ``totals``, whose table has ``n_rows`` rows."""

    totals: Totals
    n_rows: int
    tuning: Tuning

    def solve(self, likelihood: Likelihood) -> TunedOptimum:
        """Fit from nothing."""
        coef = self.totals.flat_start(likelihood.design)
        is_large, tuning = self.n_rows >= _LARGE_DATA_ROWS, self.tuning
        if is_large and likelihood.design.is_dense_but_for_one:
            coef = _rough_fit(likelihood, coef)
        if tuning.bin_alpha and (tuning.alpha or not is_large):
            likelihood = self._with_bin_alpha(likelihood, likelihood(coef).means, 1)
        if tuning.alpha is not None:
            likelihood, coef = self._with_best_ridge(likelihood, tuning.alpha, coef)
        if not is_large:
            return self._refine(likelihood, coef, _TOLERANCE)
        # The pass that gives these steps their information then serves the jackknife too.
        for _ in range(_FULL_STEPS):
            near, means = Expansion.of(likelihood, coef)
            if tuning.bin_alpha:
                likelihood = self._with_bin_alpha(likelihood, means, 1)
            near = near.penalised(likelihood.penalty)
            coef = _first_step(near)
            if near.is_near(coef) or tuning.dispersion:
                break
        solution = self._refine(likelihood, coef, _LARGE_DATA_TOLERANCE, near.system)
        return solution if tuning.dispersion else solution._replace(near=near)

    def solve_again(self, likelihood: Likelihood, start: Start, draws: Array) -> TunedOptimum:
        """Fit a replicate, which counts each cluster ``draws`` times."""
        # The dispersion settles only to a hundred times the tolerance, so it needs the finer one.
        tolerance = _LARGE_DATA_TOLERANCE if self.tuning.dispersion else _REPLICATE_TOLERANCE
        if not isinstance(start, ClusterSums):
            return self._refine(likelihood, start, tolerance)
        near = Expansion.of_sums(likelihood, start, draws)
        return self._refine(likelihood, near.step(_LONGEST_FIRST_STEP), tolerance, near.system)

    def _refine(
        self, likelihood: Likelihood, coef: Array, tolerance: float, borrowed: System | None = None
    ) -> TunedOptimum:
        """From near the answer, estimate the coefficients and the settings in turn."""
        is_tuned = self.tuning.dispersion or self.tuning.bin_alpha
        # While the settings still move, an exact fit would be wasted.
        rough = _REPLICATE_TOLERANCE if is_tuned and borrowed is None else 0
        for _ in range(_MAX_ROUNDS):
            optimum = _maximise(likelihood, coef, max(tolerance, rough), borrowed)
            found, means = TunedOptimum(likelihood, optimum), optimum.point.means
            if self.tuning.dispersion:
                excess = likelihood.parts.map(_excess, means)
                likelihood = likelihood.with_dispersion(estimate_dispersion(excess))
            if self.tuning.bin_alpha:
                n_bins = optimum.system.intercept_degrees_of_freedom()
                likelihood = self._with_bin_alpha(likelihood, means, n_bins)
            old = found.likelihood.dispersion, found.likelihood.penalty.pooling
            new = likelihood.dispersion, likelihood.penalty.pooling
            change = np.max(ratio(np.abs(np.subtract(new, old)), np.maximum(new, old)))
            if not optimum.converged or (change <= 100 * tolerance and rough <= tolerance):
                return found
            rough = min(rough, change**2 / 10)
            borrowed = self._borrow(optimum.system, likelihood.penalty)
            coef = optimum.coef
        return found._replace(optimum=optimum._replace(converged=False))

    def _borrow(self, system: System, penalty: Penalty) -> System | None:
        """Keep the information for another penalty, where a new one would cost much."""
        is_cheap = self.n_rows < _LARGE_DATA_ROWS and system.wide_block is None
        return None if is_cheap or self.tuning.dispersion else replace(system, penalty=penalty)

    def _with_bin_alpha(
        self, likelihood: Likelihood, rates: Parts[Array], n_bins: float
    ) -> Likelihood:
        """Noise beyond the model's inflates the likelihood, so the prior is inflated alike."""
        design, n_levels = likelihood.design, map(np.count_nonzero, self.totals.level_counts)
        n_terms = n_bins + np.count_nonzero(likelihood.penalty.ridge[design.content] == 0)
        n_terms += sum(n - 1 for n in n_levels) + sum(c.codes is None for c in design.controls)
        squares = likelihood.parts.sum(_pearson_statistic, rates)
        pearson = max(squares / max(self.totals.n_rows - n_terms, 1), 1.0)
        return likelihood.penalised(pooling=pearson / BIN_SPREAD**2)

    def _with_best_ridge(
        self, likelihood: Likelihood, cells: Cells, coef: Array
    ) -> tuple[Likelihood, Array]:
        """Choose the ridge, and return a fit near it. Each trial starts from the last."""
        system: System | None = None

        def fit(ridge: Array) -> Solved:
            nonlocal likelihood, coef, system
            trial = likelihood.penalised(ridge)
            borrowed = system and self._borrow(system, trial.penalty)
            likelihood, optimum, _ = self._refine(trial, coef, _REPLICATE_TOLERANCE, borrowed)
            coef, system = optimum.coef, optimum.system
            return likelihood, coef, system

        ridge = choose_ridge(likelihood.penalty.ridge, cells, fit)
        return likelihood.penalised(ridge), coef


def _pearson_statistic(part: EngagementPart, rate: Array) -> float:
    squares = part.model.pearson_residuals(rate) ** 2
    return float(part.weigh(squares) @ (part.model.trials > NO_TRIALS))


def _excess(part: EngagementPart, rate: Array) -> tuple[Array, Array, Array | None]:
    mean = part.model.trials * rate
    return (part.model.counts - mean) ** 2 - mean * (1 - rate), mean, part.weights


def _rough_fit(likelihood: Likelihood, coef: Array) -> Array:
    """Come close to the answer on large data, with the fit and the information of a subsample."""
    design, rate = likelihood.design, expit(coef[0])

    def sizes(part: EngagementPart) -> Array:
        return part.model.trials / (1 + part.model.dispersion * rate * part.model.trials)

    def subsample(part: EngagementPart) -> EngagementPart:
        # Large rows carry most of the information, so draw in proportion to it, and weight back.
        cumulative = np.cumsum(part.weigh(size := sizes(part)))
        n_draws = int(np.ceil(_SUBSAMPLE_ROWS * cumulative[-1] / total)) or 1
        spacing = cumulative[-1] / n_draws
        drawn = np.searchsorted(cumulative, (np.arange(n_draws) + 0.5) * spacing)
        rows, draws = np.unique(drawn, return_counts=True)
        weights = draws * spacing / size[rows]
        return Part(part.model.take(rows), part.design.take(rows), weights, (), part.n_jobs)

    total = likelihood.parts.sum(lambda part: part.weigh(sizes(part)).sum())
    # A slight ridge keeps every term finite, so that the exact fit can name those that are not.
    ridge = np.maximum(likelihood.penalty.ridge, np.arange(len(coef)) >= design.n_intercepts)
    held = likelihood.penalised(ridge, max(likelihood.penalty.pooling, 1))
    sample = replace(held, parts=held.parts.map(subsample).keep())
    rough = _maximise(sample, coef, _ROUGH_TOLERANCE)
    if not rough.converged:
        return coef
    # One step on all rows, with the subsample's information.
    system = sample.linearise(rough.coef)[1]
    coef = _with_matched_levels(likelihood, rough.coef) if design.absorbed else rough.coef
    gradient = held(coef).gradient
    gradient[design.n_formed :] = 0
    return _first_step(Expansion(coef, gradient, system, None))


def _with_matched_levels(likelihood: Likelihood, coef: Array) -> Array:
    """Match each absorbed level's total, since a subsample misses the small ones."""
    design = likelihood.design

    def by_level(part: EngagementPart, rate: Array) -> list[Array]:
        levels, n_levels = part.design.absorbed_codes, design.n_coefficients - design.n_formed
        assert levels is not None
        amounts = part.model.counts, part.model.trials * rate
        return [np.bincount(levels, part.weigh(amount), n_levels) for amount in amounts]

    found, expected = likelihood.parts.sum(by_level, likelihood(coef).means)
    return coef + np.pad(np.log((found + 0.5) / (expected + 0.5)), (design.n_formed, 0))


def _first_step(near: Expansion) -> Array:
    return near.coef + _bend(near.step(_LONGEST_FIRST_STEP) - near.coef, near.system)


def _maximise(
    likelihood: Likelihood, coef: Array, tolerance: float, borrowed: System | None = None
) -> Optimum:
    def evaluate(coef: Array, with_system: bool) -> Evaluation:
        point = likelihood(coef, with_system)
        return replace(point, system=point.system and _with_curvature(point, point.system, coef))

    sizes = likelihood.design.sizes
    return newton.maximise(evaluate, coef, tolerance, sizes=sizes, borrowed=borrowed, bend=_bend)


def _with_curvature(point: Evaluation, system: System, coef: Array) -> System:
    """Add to the information what it misses of the curvature between intercepts.

    A bin's odds are exponential in its intercept, so their second derivative is their first,
    ``g``. That adds ``diag(|g|)``, less the common shift's part. It matters for a bin that the data
    would push to zero, whose information vanishes.
    """
    n = system.design.n_intercepts
    slopes = np.abs(point.gradient + system.penalty.pull(coef))[:n]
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
