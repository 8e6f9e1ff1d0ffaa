"""What threads can share without any copying: a place in the thread, a date, a person."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from skherd._base.groups import distinct_rows, dot, ratio
from skherd._base.typing import Array
from skherd.herding.pooling import IN_MEMORY, Pool

MAX_COLUMNS = 64
_MAX_KNOTS = 32
_SHORT_PERIOD = 32


def position_bins(n_earlier: Array) -> Array:
    """Give the first eight positions a bin each, and later ones bins that widen by an eighth."""
    return (8 * np.log1p(n_earlier)).astype(np.intp)


class ThreadCells(NamedTuple):
    """The events that one thread has at one level of something that threads share.

    ``pooled`` adds the other parts' share to a sum for each level.
    """

    of_event: Array
    level: Array
    size: Array
    pooled: Callable[[Array], Array]

    @classmethod
    def cross(cls, thread: Array, *keys: Array, pool: Pool = IN_MEMORY) -> "ThreadCells":
        """Cross each event's thread with its level, which is a combination of keys."""
        level, known_as = pool.levels(*keys)
        return cls.within(thread, level, partial(pool.by_key, known_as))

    @classmethod
    def within(cls, thread: Array, level: Array, pooled: Callable[[Array], Array]) -> "ThreadCells":
        """Cross threads with levels that are encoded already."""
        of_event, rows = distinct_rows(thread, [level])
        return cls(of_event, level.take(rows), np.bincount(of_event), pooled)

    def sum(self, values: Array) -> Array:
        """Add up the events of each cell."""
        return np.bincount(self.of_event, values)

    def in_all_threads(self, sums: Array) -> Array:
        """Give each cell the sum over its level."""
        return self.pooled(np.bincount(self.level, sums)).take(self.level)

    def in_other_threads(self, sums: Array) -> Array:
        """Give each cell the sum over the other cells of its level."""
        return self.in_all_threads(sums) - sums

    def mean_of_others(self, values: Array, ridge: float = 0.0) -> Array:
        """Give each event its level's mean over other threads and ``ridge`` events of zero."""
        count = self.in_other_threads(self.size) + ridge
        return ratio(self.in_other_threads(self.sum(values)), count).take(self.of_event)

    def shift(self, residual: Array, taste: Array, own: float) -> Array:
        """Give each event its level's residuals over its tastes. Its thread counts by ``own``."""
        sums, weights = self.sum(residual), self.sum(taste)
        total, others = self.in_all_threads(weights), self.in_other_threads(sums)
        if own:
            others += own * sums * (1 - ratio(weights, total))
        return ratio(others, total).take(self.of_event)


class Strata(NamedTuple):
    """Sets of events that have one taste."""

    of_event: Array
    size: Array
    pooled: Callable[[Array], Array]

    @classmethod
    def of(cls, *keys: Array, pool: Pool = IN_MEMORY) -> "Strata":
        """Cross some keys."""
        of_event, known_as = pool.levels(*keys)
        pooled = partial(pool.by_key, known_as)
        return cls(of_event, pooled(np.bincount(of_event)), pooled)

    def mean(self, values: Array) -> Array:
        """Give each event the mean of its stratum."""
        return (self.pooled(np.bincount(self.of_event, values)) / self.size).take(self.of_event)

    def greatest(self, values: Array) -> Array:
        """Give each event the greatest value of its stratum, within this part."""
        most = np.full(len(self.size), -np.inf)
        np.maximum.at(most, self.of_event, values.astype(float))
        return most.take(self.of_event)

    def centre(self, values: Array) -> Array:
        """Subtract the mean of each stratum."""
        return values - self.mean(values)


class Curve:
    """A broken line through dates or positions, fitted by least squares within strata.

    Means by period miss a slow swing, since centring each thread takes most of it away. With X the
    centred basis and S = X'r, thread g gets the coefficients (X'X)^-1 (S - S_g).
    """

    def __init__(
        self,
        rank: Array,
        thread: Array,
        strata: Strata,
        n: int,
        pool: Pool = IN_MEMORY,
        max_knots: int = _MAX_KNOTS,
    ) -> None:
        self.pool, self.n_events = pool, n
        n_knots = min(int(np.cbrt(n)) + 2, max_knots)
        place = rank * ((n_knots - 1) / n)
        knot = place.astype(np.intp)
        # Each event lies between two knots, which its basis weighs by 1 - up and up.
        up, self.n_knots = place - knot, n_knots
        weights = np.column_stack([1 - up, up]).ravel()
        self.basis = _basis(thread * n_knots + knot, weights, n_knots)
        sums = _basis(strata.of_event * n_knots + knot, weights, n_knots).T @ np.ones(len(rank))
        sums = sums.reshape(-1, n_knots)
        self.means = strata.pooled(sums) / strata.size[:, None]
        beside = np.diag(np.bincount(knot, up * (1 - up), n_knots - 1), 1)
        beside += beside.T
        products = beside + np.diag(sums.sum(axis=0) - beside.sum(axis=0)) - dot(sums.T, self.means)
        with pool.next_step():
            products = pool.total(products)
        # A ridge of one event fixes the level, which centring removes.
        self.inverse = np.linalg.inv(products + np.eye(n_knots))
        self.pairs, rows = distinct_rows(thread, [strata.of_event])
        self.pair_places = thread.take(rows), strata.of_event.take(rows)

    def shift(self, residual: Array, taste: Array, own: float) -> Array:
        """Give each event the line's height over the mean taste. Its thread counts by ``own``."""
        totals = sparse.coo_array((np.bincount(self.pairs, residual), self.pair_places))
        scores = (self.basis.T @ residual).reshape(-1, self.n_knots) - totals @ self.means
        score, taste_sum = self.pool.total((scores.sum(axis=0), taste.sum()))
        coef = dot(score - (1 - own) * scores, ratio(self.inverse, taste_sum / self.n_events))
        return self.basis @ coef.ravel()


def _basis(slot: Array, weights: Array, n_knots: int) -> sparse.csr_array:
    """Give each event weights at its slot and the next, among whole sets of knots."""
    columns, starts = np.column_stack([slot, slot + 1]).ravel(), np.arange(0, len(weights) + 1, 2)
    shape = len(slot), (slot.max() // n_knots + 1) * n_knots
    return sparse.csr_array((weights, columns, starts), shape=shape)


def periods(rank: Array, thread: Array, n_events: int, pool: Pool = IN_MEMORY) -> list[ThreadCells]:
    """Cut the calendar, given as ranks, into long periods and into short ones."""
    sizes = [int(np.sqrt(n_events)) + 2 * _SHORT_PERIOD, _SHORT_PERIOD]
    return [ThreadCells.cross(thread, rank // size, pool=pool) for size in sizes]


class SharedShifts:
    """Shifts in log odds that threads share, fitted to residuals one class at a time.

    Each factor (position, period, person) proposes a shift d_k for class k, from the residuals of
    the *other* threads. Copying within a thread thus never passes for a shift. A shift moves a
    taste p by p_k (d_k - sum of p d). One Newton step of a multinomial logit then says how far to
    trust each factor: about zero where nothing is shared.

    A lone column, of two classes or of numbers, moves by its variance times d. It passes that
    variance as its taste, and has no sum to subtract.
    """

    def __init__(
        self,
        factors: Sequence[ThreadCells | Curve],
        strata: Strata,
        pool: Pool = IN_MEMORY,
        *,
        lone: bool,
    ) -> None:
        self.factors, self.strata, self.pool, self.lone = factors, strata, pool, lone
        n_factors, n_events = len(factors), len(strata.of_event)
        self.score, self.products = np.zeros(n_factors), np.zeros((n_factors, n_factors))
        self.taste_sum, self.shift_sum = np.zeros(n_events), np.zeros((n_factors, n_events))

    def propose(self, residual: Array, taste: Array, own: float = 0.0) -> Array:
        """Return each factor's shift for one class. The event's thread counts by ``own``."""
        shifts = np.empty(self.shift_sum.shape)
        for shift, factor in zip(shifts, self.factors, strict=True):
            raw = factor.shift(residual, taste, own)
            with self.pool.next_step():
                np.subtract(raw, self.strata.mean(raw), out=shift)
        return shifts

    def add(self, residual: Array, taste: Array) -> Array:
        """Take in one class, and return its shifts times its taste."""
        shifts = self.propose(residual, taste)
        moves = shifts * taste
        self.score += dot(shifts, residual)
        self.products += dot(moves, shifts.T)
        if not self.lone:
            self.taste_sum += taste
            self.shift_sum += moves
        return moves

    def solve(self, *, favour_first: bool = False) -> tuple[Array, Array]:
        """Return the trust in each factor, and each event's sum of p d under that trust.

        A noisy fit of a real shift earns less than full trust, which leaves a part of the shift in.
        With ``favour_first``, the first factor gets twice what it earns alone, up to full trust.
        """
        mean_shift = ratio(self.shift_sum, self.taste_sum)
        information = self.products - dot(mean_shift, self.shift_sum.T)
        information, score = self.pool.total((information, self.score))
        # The ridge is a prior spread of 3 in trust, and keeps equal factors apart.
        information, n = information + np.eye(len(score)) / 9, int(favour_first)
        favoured = np.clip(2 * score[:n] / information[0, 0], 0, 1)
        root = np.linalg.cholesky(information[n:, n:])
        score = (score - dot(information[:, :n], favoured))[n:]
        trust = np.r_[favoured, nnls(root.T, np.linalg.solve(root, score))[0]]
        return trust, dot(trust, mean_shift)
