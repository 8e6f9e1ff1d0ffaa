"""What threads can share without any copying: a place in the thread, a date, a person."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from skherd._groups import distinct_rows, dot, ratio, run_starts, start_of_run, unsort
from skherd._typing import Array

MAX_COLUMNS = 64


def position_bins(n_earlier: Array) -> Array:
    """Give the first eight positions a bin each, and later ones bins that widen by an eighth."""
    return (8 * np.log1p(n_earlier)).astype(np.intp)


def ranks(values: Array) -> Array:
    """Count the values that are smaller than each."""
    order = np.argsort(values)
    return unsort(start_of_run(run_starts(values.take(order))), order)


def periods(time: Array) -> list[Array]:
    """Cut the calendar into periods of equally many events: a few long ones, and ever shorter."""
    rank = ranks(time)
    return [rank // int(size) for size in np.geomspace(len(time) / 8 + 32, 32, 3)]


class Cells(NamedTuple):
    """The events that one thread has at one level of something that threads share."""

    of_event: Array
    level: Array
    size: Array

    @classmethod
    def cross(cls, level: Array, thread: Array) -> "Cells":
        """Cross each event's level with its thread."""
        of_event, rows = distinct_rows(thread, [level])
        return cls(of_event, level.take(rows), np.bincount(of_event))

    def sum(self, values: Array) -> Array:
        """Add up the events of each cell."""
        return np.bincount(self.of_event, values)

    def in_all_threads(self, sums: Array) -> Array:
        """Give each cell the sum over its level."""
        return np.bincount(self.level, sums).take(self.level)

    def in_other_threads(self, sums: Array) -> Array:
        """Give each cell the sum over the other cells of its level."""
        return self.in_all_threads(sums) - sums

    def mean_of_others(self, values: Array, ridge: float = 0.0) -> Array:
        """Give each event its level's mean over other threads and ``ridge`` events of zero."""
        count = self.in_other_threads(self.size) + ridge
        return ratio(self.in_other_threads(self.sum(values)), count).take(self.of_event)


class Strata(NamedTuple):
    """Sets of events that have one taste."""

    of_event: Array
    size: Array

    @classmethod
    def of(cls, first: Array, *others: Array) -> "Strata":
        """Cross some codes."""
        of_event = distinct_rows(first, others)[0]
        return cls(of_event, np.bincount(of_event))

    def mean(self, values: Array) -> Array:
        """Give each event the mean of its stratum."""
        return (np.bincount(self.of_event, values) / self.size).take(self.of_event)

    def centre(self, values: Array) -> Array:
        """Subtract the mean of each stratum."""
        return values - self.mean(values)


class SharedShifts:
    """Shifts in log odds that threads share, fitted to residuals one class at a time.

    Each factor (position, period, person) proposes a shift d_k for class k: the residuals of the
    *other* threads at that level, over the sum of p_k there. Copying within a thread thus never
    passes for a shift. A shift moves a taste p by p_k (d_k - sum of p d). One Newton step of a
    multinomial logit then says how far to trust each factor: about zero where nothing is shared.
    """

    def __init__(self, factors: Sequence[Cells], strata: Strata) -> None:
        self.factors, self.strata = factors, strata
        n_factors, n_events = len(factors), len(strata.of_event)
        self.score, self.products = np.zeros(n_factors), np.zeros((n_factors, n_factors))
        self.taste_sum, self.shift_sum = np.zeros(n_events), np.zeros((n_factors, n_events))

    def propose(self, residual: Array, taste: Array, own: float = 0.0) -> Array:
        """Return each factor's shift for one class. The event's thread counts by ``own``."""
        shifts = np.empty(self.shift_sum.shape)
        for shift, cells in zip(shifts, self.factors, strict=True):
            sums, weights = cells.sum(residual), cells.sum(taste)
            total, others = cells.in_all_threads(weights), cells.in_other_threads(sums)
            if own:
                others += own * sums * (1 - ratio(weights, total))
            shift[:] = self.strata.centre(ratio(others, total).take(cells.of_event))
        return shifts

    def add(self, residual: Array, taste: Array) -> Array:
        """Take in one class, and return its shifts times its taste."""
        shifts = self.propose(residual, taste)
        moves = shifts * taste
        self.score += dot(shifts, residual)
        self.products += dot(moves, shifts.T)
        self.taste_sum += taste
        self.shift_sum += moves
        return moves

    def solve(self) -> tuple[Array, Array]:
        """Return the trust in each factor, and each event's sum of p d under that trust."""
        mean_shift = ratio(self.shift_sum, self.taste_sum)
        information = self.products - dot(mean_shift, self.shift_sum.T)
        # The ridge is a prior spread of 3 in trust, and keeps equal factors apart.
        root = np.linalg.cholesky(information + np.eye(len(self.score)) / 9)
        trust = nnls(root.T, np.linalg.solve(root, self.score))[0]
        return trust, dot(trust, mean_shift)
