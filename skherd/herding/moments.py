"""The moments that measure copying.

With y an event's choice, s the mean of what it saw and p its thread's taste,

    E[y | past] = (1 - w) p + w s.

An instrument h that is known before the event, and adds up to zero over events of one taste, gives

    E[sum of h (y - w s)] = 0.

`WithinThreads` and `AcrossThreads` each build such an h. Labels are one column of y per class.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from skherd._groups import distinct_rows, dot, ratio, run_starts, stable_order, start_of_run
from skherd._typing import Array
from skherd.herding.counts import Log, Visible, find_visible
from skherd.herding.shared import (
    MAX_COLUMNS,
    Cells,
    Curve,
    SharedShifts,
    Strata,
    calendar,
    position_bins,
    ranks,
)

# These two set only how precise the estimate is.
_PRIOR_EVENTS = 5
_RIDGE_EVENTS = 2


class Column(NamedTuple):
    """One number per event: its own, the mean of those it saw, and the mean of all earlier ones.

    ``origin`` is a guess at the taste that uses nothing that came later.
    """

    y: Array
    seen: Array
    running: Array
    origin: float


class Terms(NamedTuple):
    """Each event's part of the moment, ``outcome - w * seen``, with its stratum's mean removed.

    ``leverage`` is its squared instrument.
    """

    rows: Array
    strata: Strata
    outcome: Array
    seen: Array
    leverage: Array

    @classmethod
    def zeros(cls, rows: Array, strata: Strata) -> "Terms":
        """Start the sums over classes."""
        return cls(rows, strata, *np.zeros((3, len(rows))))

    def add(self, h: Array, column: Column) -> None:
        """Add one class."""
        self.outcome[:] += h * self.strata.centre(column.y.take(self.rows))
        self.seen[:] += h * self.strata.centre(column.seen.take(self.rows))
        self.leverage[:] += h * h


class Events:
    """A sorted log without blanks, and what each of its events saw.

    ``rows`` lists the events that could copy. Only a person's first event in a thread is among
    them, since their later ones also follow from that first.
    """

    def __init__(
        self, log: Log, values: Array | None, baseline: Array, condition: Array, window: int | None
    ) -> None:
        self.log, self.values, self.baseline, self.condition = log, values, baseline, condition
        self.earlier = find_visible(log, None)
        self.visible = self.earlier if window is None else find_visible(log, window)
        self.position, self.n_seen = self.earlier.size, self.visible.size
        self.own: tuple[Array, Visible] | None = None
        self.is_newcomer = np.ones(len(log.choice), dtype=bool)
        if log.person is not None:
            self.own = self.visible.among_equals(log.person, log.person)
            self.n_seen = self.n_seen - self.own[1].size
            self.is_newcomer = self.earlier.among_equals(log.person, log.person)[1].size == 0
        self.rows = np.flatnonzero((self.n_seen > 0) & self.is_newcomer)
        self.lone: Column | None = None
        if values is not None:
            y = ratio(values - values[0], np.ptp(values)).take(log.choice)
            # A single thread has no other origin than its first number.
            self.lone = self._column(y, y[self.position == 0].mean())
        elif log.choice.max() < 2:
            self.lone = self._column(log.choice.astype(float), 0.5)

    def columns(self) -> Iterator[Column]:
        """Yield an indicator for each class, or the lone column of two classes or of numbers.

        The equation is linear, so it holds as well for classes that share a column. That bounds
        the cost, and loses precision only where a single thread has dozens of classes.
        """
        if self.lone is not None:
            yield self.lone
            return
        folded = self.log.choice % MAX_COLUMNS
        used = np.flatnonzero(np.bincount(folded))
        for k in used:
            yield self._column((folded == k).astype(float), 1 / len(used))

    def _column(self, y: Array, origin: float) -> Column:
        earlier = self.earlier.sum(y)
        seen = earlier if self.visible is self.earlier else self.visible.sum(y)
        if self.own is not None:
            order, own = self.own
            seen = seen - own.sum(y.take(order))
        return Column(y, ratio(seen, self.n_seen), ratio(earlier, self.position), origin)

    def cells(self, level: Array, rows: Array) -> Cells:
        """Cross the threads of some rows with their levels, apart for each condition."""
        level = distinct_rows(self.condition.take(rows), [level])[0]
        return Cells.cross(level, self.log.group.take(rows))

    def calendar(self, rows: Array, strata: Strata) -> list[Cells | Curve]:
        """Follow some rows through the calendar, if there is one, apart for each condition."""
        if self.log.time is None:
            return []
        rank = ranks(self.log.time.take(rows))
        if self.condition.any():
            rank = ranks(self.condition.take(rows) * len(rows) + rank)
        return calendar(rank, self.log.group.take(rows), strata)


class WithinThreads:
    """Compare each event with the later ones of its thread (Arellano and Bover, 1995).

    The moment is the sum of z (u - mean of the later u), with u = y - w s. Collecting the terms
    of each u gives h.
    """

    def __init__(self, events: Events) -> None:
        self.events, log = events, events.log
        rows = events.rows
        tastes = Strata.of(*(c.take(rows) for c in (log.group, events.baseline, events.condition)))
        order = stable_order(tastes.of_event)
        self.rows = rows = rows.take(order)
        self.strata = strata = Strata(tastes.of_event.take(order), tastes.size)
        position = events.position.take(rows)

        start = start_of_run(run_starts(strata.of_event))
        moment = start_of_run(run_starts(strata.of_event, position))
        n_tied = np.bincount(moment).take(moment)
        n_later = strata.size.take(strata.of_event) - (moment - start) - n_tied
        self.earlier, self.per_later = Visible(start, moment), ratio(np.ones(1), n_later)
        # s differs from its later values only as far as later events displace those that it saw.
        self.weight = n_later / (n_later + 2 * events.n_seen.take(rows))
        self.shrinkage = _PRIOR_EVENTS / (_PRIOR_EVENTS + position)
        self.positions = events.cells(position_bins(position), rows)

    def instrument(self, column: Column) -> Array:
        """Return h, from z: how far what an event saw lies from the best guess at the taste."""
        running = column.running.take(self.rows)
        recent, running = column.seen.take(self.rows) - running, running - column.origin
        z = recent + self.shrinkage * running
        z = self.weight * (z - self.positions.mean_of_others(z))
        return z - self.earlier.sum(z * self.per_later)

    def terms(self) -> Terms:
        """Return the moment's terms, less the part of them that shared shifts explain."""
        terms, kept = Terms.zeros(self.rows, self.strata), []
        for column, h in self._instrumented():
            terms.add(h, column)
            kept = [] if self.events.lone is None else [(column, h)]
        condition = self.events.condition
        sums = (
            np.bincount(condition.take(self.rows), part, minlength=condition.max() + 1)
            for part in (terms.outcome, terms.seen)
        )
        first_guess = np.clip(ratio(*sums), 0, 0.9).take(condition)
        shared = self._shared(kept or self._instrumented(), first_guess)
        return terms._replace(outcome=terms.outcome - shared)

    def _instrumented(self) -> Iterator[tuple[Column, Array]]:
        return ((column, self.instrument(column)) for column in self.events.columns())

    def _factors(self) -> Iterator[Cells | Curve]:
        events, rows, log = self.events, self.rows, self.events.log
        yield self.positions
        yield from events.calendar(rows, self.strata)
        if log.person is not None:
            yield events.cells(log.person.take(rows), rows)

    def _shared(self, columns: Iterable[tuple[Column, Array]], copying: Array) -> Array:
        events, rows, factors = self.events, self.rows, list(self._factors())
        shifts = SharedShifts(factors, self.strata, lone=events.lone is not None)
        own_share = np.where(events.n_seen > 0, 1 - copying, 1) * events.is_newcomer
        h_moves, h_taste = np.zeros((len(factors), len(rows))), np.zeros(len(rows))
        for column, h in columns:
            u = column.y - copying * column.seen
            taste = _likely_taste(u, own_share, events.log.group).take(rows)
            taste = taste * (1 - taste) if shifts.lone else taste
            h_moves += h * shifts.add(self.strata.centre(u.take(rows)), taste)
            h_taste += h * taste
        trust, mean_shift = shifts.solve()
        return dot(trust, h_moves) - mean_shift * h_taste


def _likely_taste(u: Array, own_share: Array, thread: Array) -> Array:
    """Fit ``u = own_share * p`` in each thread, and shrink p as far as chance explains it."""
    size, sums = np.bincount(thread, own_share**2), np.bincount(thread, own_share * u)
    counted, n_threads = own_share > 0, np.count_nonzero(size)
    mean, explained = sums.sum() / size.sum(), ratio(sums**2, size).sum()
    noise = (dot(u * counted, u) - explained) / max(np.count_nonzero(counted) - n_threads, 1)
    spread = max(explained - mean * sums.sum() - noise * n_threads, 0) / size.sum()
    taste = mean + ratio(spread * (sums - size * mean), spread * size + max(noise, 0))
    # The bounds keep the weight of a rare class's events from growing without bound.
    return np.clip(taste, max(mean, 0) / 10, 1 - max(1 - mean, 0) / 10).take(thread)


class AcrossThreads:
    """Compare each event with the other threads of its baseline, at the same position.

    The moment is the sum of N N' s (u - u') over such pairs. Weighting by the number seen, N, keeps
    the estimate above the mean weight where that grows with N, as in the global model.
    """

    def __init__(self, events: Events) -> None:
        self.events, log = events, events.log
        self.rows = rows = events.rows
        place = position_bins(events.position.take(rows))
        self.strata = Strata.of(events.baseline.take(rows), events.condition.take(rows), place)
        self.cells = cells = Cells.cross(self.strata.of_event, log.group.take(rows))
        self.n_seen = events.n_seen.take(rows)
        weight = cells.sum(self.n_seen)
        self.total = cells.in_all_threads(weight)
        self.others_share = (cells.in_other_threads(weight) / self.total).take(cells.of_event)
        self.persons = None if log.person is None else events.cells(log.person.take(rows), rows)

    def instrument(self, column: Column) -> Array:
        """Return h: how far what an event saw lies from what the other threads' events saw."""
        seen, cells = column.seen.take(self.rows), self.cells
        others = cells.in_other_threads(cells.sum(self.n_seen * seen)) / self.total
        h = self.n_seen * (self.others_share * seen - others.take(cells.of_event))
        if self.persons is None:
            return h
        # Taking a person's mean elsewhere from h is the same as taking it from u.
        h -= self.persons.mean_of_others(h, _RIDGE_EVENTS)
        return self.strata.centre(h) * (self.others_share > 0)

    def terms(self) -> Terms:
        """Return the moment's terms, less the part of them that the calendar explains.

        Threads that ran at different dates differ by that alone. The same linear fit is taken from
        y and from s, and so from u, whatever w is. The slow curve is taken in full: a trust learnt
        from its noisy fit would leave a part of the trend in. The periods' trust is learnt from y.
        """
        events, rows, strata = self.events, self.rows, self.strata
        terms, factors = Terms.zeros(rows, strata), events.calendar(rows, strata)
        fits = [SharedShifts(factors, strata, lone=events.lone is not None) for _ in "ys"]
        h_moves, h_taste = np.zeros((2, len(factors), len(rows))), np.zeros(len(rows))
        for column in events.columns():
            terms.add(h := self.instrument(column), column)
            if not factors:
                continue
            taste = _likely_taste(column.y, np.ones(len(column.y)), events.baseline).take(rows)
            taste = taste if events.lone is None else taste * (1 - taste)
            h_taste += h * taste
            for moves, fit, values in zip(h_moves, fits, (column.y, column.seen), strict=True):
                moves += h * fit.add(strata.centre(values.take(rows)), taste)
        if factors:
            trust = fits[0].solve(n_sure=1)[0]
            for part, moves, fit in zip((terms.outcome, terms.seen), h_moves, fits, strict=True):
                part -= dot(trust, moves - ratio(fit.shift_sum, fit.taste_sum) * h_taste)
        return terms
