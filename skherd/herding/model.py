"""The herding models.

An event that sees counts ``x``, which sum to ``N``, chooses class ``k`` with the chance

    P(k) = (p_k + t * pull_k) / (1 + t * sum(pull))

The pull is ``x`` (global), ``x / N`` (local) or nothing (random). The strength is
``t = 1 / sum(epsilon)``, so no herding is the ordinary point ``t = 0``. The base rates are

    p = softmax(z @ coef)

for covariates ``z``. With a categorical covariate, each of its levels has a taste ``q``:

    q ~ Dirichlet(concentration * softmax(mean(z) @ coef))
    p_k = q_k * c_k,  c_k = u_k / mean(u_k),  u = softmax(pivot + (z - mean(z)) @ coef)

Means are over the level's events, and the pivot is a first estimate of its log rates. The
likelihood integrates each ``q`` out (see `tastes`), and is a sum over blocks of whole levels.
Where the unknowns are many, ``t`` comes from a model with fewer (see `solver.solve`).
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from skherd._base.arrays import blocks, max_by, ratio, summing_matrix
from skherd._base.groups import (
    compact,
    distinct_rows,
    is_constant_within,
    one_row_each,
    rows_by_code,
)
from skherd._base.parts import add
from skherd._base.typing import Array, Rows
from skherd.herding.covariates import RateDesign, chosen_cells
from skherd.herding.tastes import ChosenCells, ExactIntegral, LaplaceIntegral, Marginal, sort_levels

MODELS = ["random", "global", "local"]
_BLOCK_VALUES = 2**22
_LEAST_STRENGTH = 1e-14  # the integrals give slopes in log(t)


def pull(model: str, counts: Array, totals: Array) -> Array:
    """Return what earlier choices add to epsilon."""
    if model == "local":
        return ratio(counts, totals)
    return counts if model == "global" else np.zeros_like(counts)


def probability(model: str, base: Array, strength: float, counts: Array, totals: Array) -> Array:
    """Return the chance of the classes with these base rates and counts."""
    own, everyone = pull(model, counts, totals), pull(model, totals, totals)
    return (base + strength * own) / (1 + strength * everyone)


def blocks_of_events(n_events: int, n_classes: int) -> list[slice]:
    """Split events so that a value for each class of each stays small."""
    return blocks(n_events, min(65_536, _BLOCK_VALUES // n_classes))


def softmax(logits: Array) -> Array:
    """Turn ``(n_classes, n)`` logits into rates. Unlike SciPy's, none of them is zero."""
    odds = np.exp(np.maximum(logits - logits.max(axis=0), -300), order="C")
    return odds / odds.sum(axis=0)


def through_softmax(slopes: Array, rates: Array) -> Array:
    """Turn slopes in the log rates into slopes in the logits."""
    return slopes - rates * slopes.sum(axis=0)


class States(NamedTuple):
    """Distinct events: the pull of their own choice and of all, and their row in the design."""

    choice: Array
    own: Array
    everyone: Array
    pattern: Array
    weight: Array

    def take(self, rows: Rows) -> "States":
        """Return some of the states."""
        return States._make(part[rows] for part in self)


def collapse(
    model: str, choice: Array, own: Array, totals: Array, pattern: Array
) -> tuple[States, Array]:
    """Merge identical events. Return the states, as yet unweighted, and each event's state."""
    keys = [choice] if model == "random" else [choice, totals, own]
    first, *others = [pattern, *keys] if pattern.any() else keys
    codes, rows = distinct_rows(first, others)
    own, totals = own[rows], totals[rows]
    pulls = pull(model, own, totals), pull(model, totals, totals)
    return States(choice[rows], *pulls, pattern[rows], np.ones(len(rows))), codes


def is_one_urn_each(states: States, design: RateDesign, has_free_rates: bool) -> bool:
    """Tell whether each set of base rates has a single thread, seen from its start.

    Global herding then cannot be told from those rates. In such a thread the number of events
    seen decides their counts; or, where people skip their own, it reaches nearly all its events.
    """
    keys = [c.term.values[states.pattern] for c in design.covariates if c.term.levels is not None]
    if has_free_rates:
        keys.append(np.zeros_like(states.pattern))
    for level in keys:
        most = max_by(level, states.everyone, level.max() + 1).clip(0)
        reaches_all = (most >= 0.9 * np.bincount(level, states.weight) - 1).all()
        seen = [states.choice, states.everyone]
        if reaches_all or is_constant_within(states.own, *distinct_rows(level, seen)):
            return True
    return False


class Parameters(NamedTuple):
    """The unknowns. ``coef`` has a row for each column of the design, and a column per class."""

    coef: Array
    strength: float
    concentration: float


class LogLikelihood(NamedTuple):
    """A log-likelihood, and its slopes in coef, in the strength and in log(concentration)."""

    value: float
    coef: Array
    strength: float
    concentration: float


class FittedRates(NamedTuple):
    """A block's fitted base rates: each state's of its own choice, and each class's total.

    Tastes add ``shifts`` to the logits, at ``cells`` numbered ``level * n_classes + class``.
    """

    own: Array
    total: Array
    cells: Array
    shifts: Array


class PlainBlock:
    """The sum of ``log(p + t * pull)`` over some states, without tastes."""

    def __init__(self, states: States, design: RateDesign) -> None:
        pattern, used = compact(states.pattern, design.matrix.shape[0])
        self.states, self.matrix = states, design.matrix[used]
        self.entry = states.choice * len(used) + pattern
        self.pattern_weight = np.bincount(pattern, states.weight)

    def slopes(self, at: Parameters) -> LogLikelihood:
        """Return the sum and its slopes."""
        rates, states = softmax((self.matrix @ at.coef).T), self.states
        base = rates.take(self.entry)
        numerator = base + at.strength * states.own
        scaled = states.weight / numerator
        fresh = np.bincount(self.entry, scaled * base, rates.size).reshape(rates.shape)
        by_coef = self.matrix.T @ through_softmax(fresh, rates).T
        return LogLikelihood(states.weight @ np.log(numerator), by_coef, scaled @ states.own, 0.0)

    def rates(self, at: Parameters) -> FittedRates:
        """Return the fitted base rates."""
        rates, none = softmax((self.matrix @ at.coef).T), np.zeros(0, dtype=int)
        return FittedRates(rates.take(self.entry), rates @ self.pattern_weight, none, none)


class Multipliers:
    """``c``: how other covariates move the rates within each level of a block."""

    def __init__(self, states: States, design: RateDesign, level: Array, pivot: Array) -> None:
        pattern, used = compact(states.pattern, design.matrix.shape[0])
        self.matrix, self.entry = design.matrix[used], states.choice * len(used) + pattern
        self.level, self.pivot = level[one_row_each(pattern)], pivot
        level_size = np.bincount(level, states.weight)
        self.share = np.bincount(pattern, states.weight) / level_size[self.level]
        self.by_level = summing_matrix(self.level, pivot.shape[1])
        self.means = summing_matrix(self.level, pivot.shape[1], self.share) @ self.matrix

    def __call__(self, coef: Array) -> tuple[Array, Array, Array]:
        """Return each state's ``c``, each pattern's ``u``, and each level's ``mean(u)``."""
        offset = self.pivot - (self.means @ coef).T
        u = softmax(offset.take(self.level, axis=1) + (self.matrix @ coef).T)
        mean_u = (self.by_level @ (u * self.share).T).T
        return (u / mean_u.take(self.level, axis=1)).take(self.entry), u, mean_u

    def by_coef(self, by_log_c: Array, u: Array, mean_u: Array) -> Array:
        """Turn each state's slope in log(c) into slopes in coef."""
        by_log_u = np.bincount(self.entry, by_log_c, u.size).reshape(u.shape)
        by_mean_u = (self.by_level @ by_log_u.T).T / mean_u
        by_log_u = by_log_u - by_mean_u.take(self.level, axis=1) * u * self.share
        by_logits = through_softmax(by_log_u, u).T
        return self.matrix.T @ by_logits - self.means.T @ (self.by_level @ by_logits)


class TasteBlock:
    """The sum over some levels of ``log E[prod(q * c + t * pull)]``.

    Only the cells, or pairs of level and class, that somebody chose are held. ``copies`` counts
    how often each level occurs. Without a ``pivot`` there are no other covariates, and ``c`` is 1.
    """

    def __init__(
        self, states: States, design: RateDesign, copies: Array, pivot: Array | None, exact: bool
    ) -> None:
        level, self.levels = compact(design.levels[states.pattern], len(copies))
        self.states, self.n_classes, self.copies = states, design.n_classes, copies[self.levels]
        cell, cell_level, self.choice = chosen_cells(level, states.choice, self.n_classes)
        self.cells = ChosenCells.of(cell, cell_level, states.weight / self.copies[level])
        self.integrate = (ExactIntegral if exact else LaplaceIntegral)(self.cells, states.own)
        self.multipliers, self.means, self.entry = None, np.ones((1, 1)), self.choice
        if pivot is not None:
            self.multipliers = Multipliers(states, design, level, pivot[:, self.levels])
            self.means = self.multipliers.means
            self.entry = self.choice * len(self.levels) + cell_level

    def slopes(self, at: Parameters) -> LogLikelihood:
        """Return the sum and its slopes."""
        c, *rest = (None,) if self.multipliers is None else self.multipliers(at.coef)
        mean, _, integral = self._integral(at, c)
        copies = self.copies[self.cells.level]
        by_alpha = np.bincount(self.entry, copies * integral.by_alpha, mean.size)
        by_mean = through_softmax(by_alpha.reshape(mean.shape), mean).T
        value, by_coef = float(self.copies @ integral.value), self.means.T @ by_mean
        if self.multipliers is not None and c is not None:
            value += self.states.weight @ np.log(c)
            fresh = self.states.weight - copies[self.cells.of_state] * integral.each_copied
            by_coef += self.multipliers.by_coef(fresh, *rest)
        by_strength = copies @ integral.copied / max(at.strength, _LEAST_STRENGTH)
        by_concentration = self.copies @ integral.by_concentration + by_alpha.sum()
        return LogLikelihood(value, by_coef, by_strength, by_concentration)

    def rates(self, at: Parameters) -> FittedRates:
        """Return the base rates, with each taste estimated from its choices that were no copies."""
        c, *rest = (None,) if self.multipliers is None else self.multipliers(at.coef)
        (mean, alpha, integral), cells = self._integral(at, c), self.cells
        fresh = np.maximum(cells.size - integral.copied, 0)
        draws = at.concentration + cells.level_total(fresh)
        own = ((alpha + fresh) / draws[cells.level])[cells.of_state]
        share, shifts = self.copies * cells.level_size / draws, np.log1p(fresh / alpha)
        total = at.concentration * (mean[:, 0] * share.sum() if c is None else mean @ share)
        total += np.bincount(self.choice, share[cells.level] * fresh, self.n_classes)
        first = self.levels * self.n_classes
        if self.multipliers is None:
            return FittedRates(own, total, first[cells.level] + self.choice, shifts)
        # This turns the level's mean rates into its rates at its mean covariates.
        every = np.log(softmax(self.multipliers.pivot) / rest[-1]).T
        every[cells.level, self.choice] += shifts
        all_cells = np.add.outer(first, range(self.n_classes))
        return FittedRates(own * c, total, all_cells.ravel(), every.ravel())

    def _integral(self, at: Parameters, c: Array | None) -> tuple[Array, Array, Marginal]:
        mean = softmax((self.means @ at.coef).T)
        alpha = at.concentration * mean.take(self.entry)
        strength = max(at.strength, _LEAST_STRENGTH)
        own = None if c is None else self.states.own / c
        return mean, alpha, self.integrate(alpha, at.concentration, strength, own)


class HerdingLikelihood:
    """The log-likelihood of states that all have weight."""

    def __init__(
        self,
        states: States,
        design: RateDesign,
        copies: Array | None = None,
        pivot: Array | None = None,
    ) -> None:
        self.states, self.design = states, design
        # The denominator depends on the total alone, which takes few values.
        self._totals, total = np.unique(states.everyone, return_inverse=True)
        self._total_weight = np.bincount(total, states.weight)
        self.blocks: list[tuple[Rows, PlainBlock | TasteBlock]] = []
        if design.taste is None:
            for part in blocks_of_events(len(states.weight), design.n_classes):
                self.blocks.append((part, PlainBlock(states.take(part), design)))
            return
        level = design.levels[states.pattern]
        copies = np.ones(design.n_levels) if copies is None else copies
        weight, is_dense = states.weight / copies[level], pivot is not None
        block, exact = sort_levels(level, weight, design.n_classes, is_dense)
        for rows, is_exact in zip(rows_by_code(block), exact, strict=True):
            taste_block = TasteBlock(states.take(rows), design, copies, pivot, is_exact)
            self.blocks.append((rows, taste_block))

    def slopes(self, at: Parameters) -> LogLikelihood:
        """Return the log-likelihood and its slopes."""
        parts = (block.slopes(at) for _, block in self.blocks)
        value, by_coef, by_strength, by_concentration = reduce(add, parts)
        denominator = 1 + at.strength * self._totals
        value -= self._total_weight @ np.log(denominator)
        by_strength -= self._total_weight @ (self._totals / denominator)
        return LogLikelihood(float(value), by_coef, by_strength, by_concentration)

    def rates(self, at: Parameters) -> FittedRates:
        """Return the fitted base rates of all the blocks."""
        own, parts = np.empty(len(self.states.weight)), []
        for rows, block in self.blocks:
            parts.append(block.rates(at))
            own[rows] = parts[-1].own
        _, totals, cells, shifts = zip(*parts, strict=True)
        return FittedRates(own, add(*totals), np.concatenate(cells), np.concatenate(shifts))
