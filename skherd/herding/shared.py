"""What threads can share without any copying: a place in the thread, a date, a person."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import iadd
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from skherd._base.arrays import dot, max_by, ratio
from skherd._base.groups import distinct_rows, is_sorted, run_starts
from skherd._base.typing import Array
from skherd.herding.counts import Log, find_visible
from skherd.herding.pooling import Pool

MAX_COLUMNS = 64
_MAX_KNOTS = 32
_SHORT_PERIOD = 32
_N_STAGES = 10


def position_bins(n_earlier: Array) -> Array:
    """Give the first eight positions a bin each, and later ones bins that widen by an eighth."""
    return (8 * np.log1p(n_earlier)).astype(np.intp)


class Dates(NamedTuple):
    """Each event's rank in the calendar, among so many events of the whole log."""

    rank: Array
    n_events: int


class Strata(NamedTuple):
    """Sets of events that share something. ``pooled`` adds the other parts' share to their sums."""

    of_event: Array
    size: Array
    pooled: Callable[[Array], Array]

    @classmethod
    def of(cls, *keys: Array, pool: Pool) -> "Strata":
        """Cross some keys."""
        of_event, known_as = pool.levels(*keys)
        pooled = partial(pool.by_key, known_as)
        return cls(of_event, pooled(np.bincount(of_event)), pooled)

    def mean(self, values: Array) -> Array:
        """Give each event the mean of its stratum."""
        return (self.pooled(np.bincount(self.of_event, values)) / self.size).take(self.of_event)

    def greatest(self, values: Array) -> Array:
        """Give each event the greatest value of its stratum, within this part."""
        return max_by(self.of_event, values, len(self.size)).take(self.of_event)

    def centre(self, values: Array) -> Array:
        """Subtract the mean of each stratum."""
        return values - self.mean(values)


class ThreadCells:
    """The events that one thread has at one level of something that threads share."""

    def __init__(self, thread: Array, level: Array, pooled: Callable[[Array], Array]) -> None:
        self.thread, self.level, self.pooled = thread, level, pooled
        self.of_event: Array | None = None
        key = thread * (level.max() + 1) + level
        if (key[1:] > key[:-1]).all():
            return  # each event is a cell
        if is_sorted(key):
            starts = run_starts(key)
            self.of_event, rows = np.cumsum(starts) - 1, np.flatnonzero(starts)
        else:
            self.of_event, rows = distinct_rows(thread, [self.level])
        self.thread, self.level = thread.take(rows), self.level.take(rows)

    @classmethod
    def cross(cls, thread: Array, *keys: Array, pool: Pool) -> "ThreadCells":
        """Cross each event's thread with its level, which is a combination of keys."""
        level, known_as = pool.levels(*keys)
        return cls(thread, level, partial(pool.by_key, known_as))

    def sum(self, values: Array) -> Array:
        """Add up the events of each cell."""
        return values if self.of_event is None else np.bincount(self.of_event, values)

    def spread(self, values: Array) -> Array:
        """Give each event the value of its cell."""
        return values if self.of_event is None else values.take(self.of_event)

    def by_level(self, sums: Array) -> Array:
        """Add up the cells of each level."""
        return self.pooled(np.bincount(self.level, sums))

    def in_other_threads(self, sums: Array) -> Array:
        """Give each cell the sum over the other cells of its level."""
        return self.by_level(sums).take(self.level) - sums

    def mean_of_others(self, values: Array, ridge: float = 0.0) -> Array:
        """Give each event its level's mean over other threads and ``ridge`` events of zero."""
        count = self.in_other_threads(self.sum(np.ones(len(values)))) + ridge
        return self.spread(ratio(self.in_other_threads(self.sum(values)), count))

    def shift(self, residual: Array, taste: Array, own: float) -> Array:
        """Give each event its level's residuals over its tastes. Its thread counts by ``own``."""
        sums, weights = self.sum(residual), self.sum(taste)
        per_weight = ratio(1, self.by_level(weights)).take(self.level)
        others = self.in_other_threads(sums)
        if own:
            others += own * sums * (1 - weights * per_weight)
        others *= per_weight
        return self.spread(others)


class Curve:
    """A broken line through dates or positions, fitted by least squares within strata.

    Means by period miss a slow swing, since centring each thread takes most of it away. With X the
    centred basis and S = X'r, thread g gets the coefficients (X'X)^-1 (S - S_g). ``cells`` crosses
    threads with the strata, unless each stratum lies within a thread.
    """

    def __init__(
        self,
        dates: Dates,
        thread: Array,
        strata: Strata,
        cells: ThreadCells | None,
        pool: Pool,
        max_knots: int = _MAX_KNOTS,
    ) -> None:
        self.pool, self.cells, self.n_events = pool, cells, dates.n_events
        self.n_knots = n_knots = min(int(np.cbrt(dates.n_events)) + 2, max_knots)
        # Each event lies between two knots, which its basis weighs by 1 - up and up.
        up = dates.rank * ((n_knots - 1) / dates.n_events)
        knot = up.astype(np.intp)
        up -= knot
        weights = np.column_stack([1 - up, up])

        def basis(owner: Array) -> sparse.csr_array:
            """Give each owner a set of knots."""
            first = owner * n_knots + knot
            slots, starts = np.column_stack([first, first + 1]), np.arange(0, weights.size + 1, 2)
            shape = len(up), (owner.max() + 1) * n_knots
            return sparse.csr_array((weights.ravel(), slots.ravel(), starts), shape)

        sums = basis(strata.of_event).sum(axis=0).reshape(-1, n_knots)
        self.basis, means = basis(thread), strata.pooled(sums) / strata.size[:, None]
        beside = np.diag(np.bincount(knot, up * weights[:, 0], n_knots - 1), 1)
        beside += beside.T
        products = beside + np.diag(sums.sum(axis=0) - beside.sum(axis=0)) - dot(sums.T, means)
        with pool.next_step():
            products = pool.total(products)
        # A ridge of one event fixes the level, which centring removes.
        self.inverse = np.linalg.inv(products + np.eye(n_knots))
        if cells is not None:
            self.means, self.starts = means, np.append(0, np.cumsum(np.bincount(cells.thread)))

    def shift(self, residual: Array, taste: Array, own: float) -> Array:
        """Give each event the line's height over the mean taste. Its thread counts by ``own``."""
        scores, cells = (self.basis.T @ residual).reshape(-1, self.n_knots), self.cells
        if cells is not None:
            scores -= sparse.csr_array((cells.sum(residual), cells.level, self.starts)) @ self.means
        score, taste_sum = self.pool.total((scores.sum(axis=0), taste.sum()))
        inverse = ratio(self.inverse, taste_sum / self.n_events)
        coef = dot(scores, (own - 1) * inverse)
        coef += dot(score, inverse)
        return self.basis @ coef.ravel()


Shared: TypeAlias = ThreadCells | Curve  # something that threads share, which proposes shifts


def periods(dates: Dates, thread: Array, pool: Pool) -> list[ThreadCells]:
    """Cut the calendar into long periods and into short ones."""
    sizes = [int(np.sqrt(dates.n_events)) + 2 * _SHORT_PERIOD, _SHORT_PERIOD]
    return [ThreadCells.cross(thread, dates.rank // size, pool=pool) for size in sizes]


def find_factors(log: Log, baselines: Strata) -> Iterator[Shared]:
    """Yield each event's position, its stage of the thread, its age, its date and its person."""
    earlier, thread, n_events, pool = find_visible(log, None), log.group, len(log.group), Pool()
    cells, position = ThreadCells.cross(thread, baselines.of_event, pool=pool), earlier.size
    # Many noisy levels earn only partial trust, which would leave a part of a smooth trend in.
    yield Curve(Dates(pool.ranks(position), n_events), thread, baselines, cells, pool, max_knots=3)
    levels = [position_bins(position), _N_STAGES * position // np.bincount(thread).take(thread)]
    if log.time is not None:
        age = log.time - log.time.take(earlier.start)
        levels.append(2 * _N_STAGES * pool.ranks(age) // n_events)
        dates = Dates(pool.ranks(log.time), n_events)
        yield Curve(dates, thread, baselines, cells, pool)
        yield from periods(dates, thread, pool)
    if log.person is not None:
        levels.append(log.person)
    yield from (ThreadCells.cross(thread, level, pool=pool) for level in levels)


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
        self, factors: Sequence[Shared], strata: Strata, pool: Pool, *, lone: bool
    ) -> None:
        self.factors, self.strata, self.pool, self.lone = factors, strata, pool, lone
        self.sums: dict[str, Array] = {}

    def taste(self, p: Array) -> Array:
        """Return what a column whose mean is p passes as its taste."""
        return p * (1 - p) if self.lone else p

    def propose(self, residual: Array, taste: Array, own: float = 0.0) -> Array:
        """Return each factor's shift for one class. The event's thread counts by ``own``."""
        shifts = np.empty((len(self.factors), len(residual)))
        for shift, factor in zip(shifts, self.factors, strict=True):
            raw = factor.shift(residual, taste, own)
            with self.pool.next_step():
                np.subtract(raw, self.strata.mean(raw), out=shift)
        return shifts

    def add(self, residual: Array, taste: Array, h: Array | None = None) -> Array:
        """Take in one class, with its instrument if it has one. Return the first factor's move."""
        shifts = self.propose(residual, taste)
        moves = shifts * taste
        self._accumulate(score=dot(shifts, residual), products=dot(moves, shifts.T))
        if h is not None:
            self._accumulate(h_moves=np.multiply(moves, h, out=shifts))
        first = moves[0].copy()
        if not self.lone:
            h_taste = taste * (0 if h is None else h)
            self._accumulate(moves=moves, taste=taste.copy(), h_taste=h_taste)
        return first

    def _accumulate(self, **values: Array) -> None:
        for name, value in values.items():
            self.sums[name] = iadd(self.sums[name], value) if name in self.sums else value

    def trust(self, *, favour_first: bool = False) -> tuple[Array, float]:
        """Return how far to trust each factor, and the chi-square that they then explain.

        A noisy fit of a real shift earns less than full trust, which leaves a part of the shift in.
        With ``favour_first``, the first factor gets twice what it earns alone, up to full trust.
        """
        information, sums = self.sums["products"], self.sums
        if not self.lone:
            information = information - dot(ratio(sums["moves"], sums["taste"]), sums["moves"].T)
        information, score = self.pool.total((information, sums["score"]))
        # The ridge is a prior spread of 3 in trust, and keeps equal factors apart.
        information, n = information + np.eye(len(score)) / 9, int(favour_first)
        favoured = np.clip(2 * score[:n] / information[0, 0], 0, 1)
        root = np.linalg.cholesky(information[n:, n:])
        left = (score - dot(information[:, :n], favoured))[n:]
        trust = np.r_[favoured, nnls(root.T, np.linalg.solve(root, left))[0]]
        return trust, float(dot(trust, score))

    def mean_shift(self, trust: Array) -> Array | float:
        """Return each event's sum of p d, under some trust."""
        return 0.0 if self.lone else ratio(dot(trust, self.sums["moves"]), self.sums["taste"])

    def explained(self, trust: Array) -> Array:
        """Return each event's sum over classes of h p_k (d_k - sum of p d), under some trust."""
        total = dot(trust, self.sums["h_moves"])
        return total if self.lone else total - self.mean_shift(trust) * self.sums["h_taste"]
