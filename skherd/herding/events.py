"""What each event saw, and the likely tastes, as `measure_herding` needs them."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from skherd._base.arrays import dot, ratio, sum_by
from skherd._base.typing import Array
from skherd.herding.counts import Visible, find_visible
from skherd.herding.pooling import Pool
from skherd.herding.shared import MAX_COLUMNS, Curve, Dates, Shared, Strata, ThreadCells, periods
from skherd.herding.threads import Coding, Threads

_KEPT_COLUMNS = 5  # more are made anew for each use, so that memory follows the events


class Column(NamedTuple):
    """One number per event: its own, the mean of those it saw, and the mean of all earlier ones.

    ``origin`` is a guess at the taste that uses nothing that came later.
    """

    y: Array
    seen: Array
    running: Array
    origin: float


class Events:
    """A sorted log without blanks, and what each of its events saw.

    ``rows`` lists the events that could copy. Only a person's first event in a thread is among
    them, since their later ones also follow from that first.
    """

    def __init__(self, threads: Threads, coding: Coding, window: int | None) -> None:
        self.log = log = threads.log
        self.baseline, self.person = threads.baseline, threads.person
        self.condition, self.n_conditions = coding.condition(threads), len(coding.conditions)
        self.n_columns = min(len(coding.classes), MAX_COLUMNS)
        self.earlier = find_visible(log, None)
        self.visible = self.earlier if window is None else find_visible(log, window)
        self.position = self.earlier.size
        self.n_seen = self.position if window is None else self.visible.size
        self.own: tuple[Array, Visible] | None = None
        self.is_newcomer = np.ones(len(log.choice), dtype=bool)
        if log.person is not None:
            self.own = self.visible.among_equals(log.person, log.person)
            self.n_seen = self.n_seen - self.own[1].size
            self.is_newcomer = self.earlier.sharing(log.person) == 0
        self.rows = np.flatnonzero((self.n_seen > 0) & self.is_newcomer)
        self.choice, self.lone = coding.choice(threads), coding.is_numeric or self.n_columns <= 2
        self.kept: list[Column] = []
        self.pool = Pool()
        self.dates: Dates | None = None
        if self.lone:
            self.kept = [self._column(self.choice.astype(float, copy=False), coding.origin)]
        elif self.n_columns <= _KEPT_COLUMNS:
            self.kept = list(self.columns())

    def columns(self) -> Iterable[Column]:
        """Give an indicator for each class, or the lone column of two classes or of numbers.

        The equation is linear, so it holds as well for classes that share a column. That bounds
        the cost, and loses precision only where a single thread has dozens of classes.
        """
        if self.kept:
            return self.kept
        folded, n = self.choice % MAX_COLUMNS, self.n_columns
        return (self._column((folded == k).astype(float), 1 / n) for k in range(n))

    def _column(self, y: Array, origin: float) -> Column:
        earlier = self.earlier.sum(y)
        running = ratio(earlier, self.position)
        if self.n_seen is self.position:
            return Column(y, running, running, origin)
        seen = earlier if self.visible is self.earlier else self.visible.sum(y)
        if self.own is not None:
            seen = seen - self.own[1].sum(y.take(self.own[0]))
        return Column(y, ratio(seen, self.n_seen), running, origin)

    def in_pass(self, pool: Pool, dates: Dates | None = None) -> Self:
        """Return the same events, with the pool that their sums go through, and their dates."""
        events = copy(self)
        events.pool, events.dates = pool, dates
        return events

    def find_dates(self) -> Dates:
        """Rank the events that could copy by condition, and then by time."""
        assert self.log.time is not None
        with (pool := self.pool).step(1):
            n_events, rank = pool.total(len(self.rows)), pool.ranks(self.log.time.take(self.rows))
        if self.n_conditions > 1:
            with pool.step(2):
                rank = pool.ranks(self.condition.take(self.rows) * n_events + rank)
        return Dates(rank, n_events)

    def cells(self, level: Array, rows: Array) -> ThreadCells:
        """Cross the threads of some rows with their levels, apart for each condition."""
        keys = [level] if self.n_conditions == 1 else [self.condition.take(rows), level]
        return ThreadCells.cross(self.log.group.take(rows), *keys, pool=self.pool)

    def calendar(self, rows: Array, strata: Strata, cells: ThreadCells | None) -> list[Shared]:
        """Follow some order of the rows through the calendar, by a curve and by periods."""
        if (dates := self.dates) is None:
            return []
        thread = self.log.group.take(rows)
        if rows is not self.rows:
            dates = dates._replace(rank=dates.rank.take(np.searchsorted(self.rows, rows)))
        return [Curve(dates, thread, strata, cells, self.pool), *periods(dates, thread, self.pool)]

    def residual(self, k: int, column: Column, copying: Array) -> tuple[Array, Array]:
        """Return each event's ``u = y - copying * seen``, and its thread's likely taste."""
        own_share = np.where(self.n_seen > 0, 1 - copying, 1) * self.is_newcomer
        u = column.y - copying * column.seen
        with self.pool.step(2, topic=k):
            return u, _likely_taste(u, own_share, self.log.group, lambda sums: sums, self.pool)

    def wait_for_tastes(self, copying: Array) -> None:
        """Go on only once it is known how much the tastes of all threads differ."""
        columns = () if self.pool.knows(3) else enumerate(self.columns())
        self.pool.wait_for(3, (self.residual(k, column, copying) for k, column in columns))

    def baseline_taste(self, k: int, column: Column) -> Array:
        """Return the likely taste of each event's baseline, for column ``k``."""
        level, keys = self.pool.levels(self.baseline)
        pooled = partial(self.pool.by_key, keys)
        with self.pool.step(1, topic=k):
            return _likely_taste(column.y, np.ones(len(level)), level, pooled, self.pool)


def _likely_taste(
    u: Array, own_share: Array, level: Array, pooled: Callable[[Array], Array], pool: Pool
) -> Array:
    """Fit ``u = own_share * p`` at each level, and shrink p as far as chance explains it."""
    n = int(level.max()) + 1
    own_size, own_sums = (sum_by(level, own_share * a, n) for a in (own_share, u))
    size, sums, counted = pooled(own_size), pooled(own_sums), own_share > 0
    totals = np.count_nonzero(counted), own_size.sum(), own_sums.sum(), dot(u * counted, u)
    # A level that spans parts counts in each by its share.
    shares = ratio(own_size, size).sum(), dot(own_sums, ratio(sums, size))
    with pool.next_step():
        n_events, weight, total, squares, n_levels, explained = pool.total(totals + shares)
    mean, noise = total / weight, (squares - explained) / max(n_events - n_levels, 1)
    spread = max(explained - mean * total - noise * n_levels, 0) / weight
    taste = mean + ratio(spread * (sums - size * mean), spread * size + max(noise, 0))
    # The bounds keep the weight of a rare class's events from growing without bound.
    return np.clip(taste, max(mean, 0) / 10, 1 - max(1 - mean, 0) / 10).take(level)
