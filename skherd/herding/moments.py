"""The moments that measure copying.

With y an event's choice, s the mean of what it saw and p its thread's taste,

    E[y | past] = (1 - w) p + w s.

An instrument h that is known before the event, and adds up to zero over events of one taste, gives

    E[sum of h (y - w s)] = 0.

`WithinThreads` and `AcrossThreads` each build such an h. Labels are one column of y per class.
Each works on a part of the log that holds whole threads, and takes its other sums from a `Pool`.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from skherd._base.arrays import dot, ratio, sum_by
from skherd._base.groups import is_sorted, run_starts, stable_order, start_of_run
from skherd._base.typing import Array
from skherd.herding.counts import Visible
from skherd.herding.events import Column, Events
from skherd.herding.pooling import Pool
from skherd.herding.shared import SharedShifts, Strata, ThreadCells, position_bins

# These two set only how precise the estimate is.
_PRIOR_EVENTS = 5
_RIDGE_EVENTS = 2
_CLEAR = 25  # a chi-square, below which a second step would change far less than the error


class MomentTerms:
    """Each event's part of the moment, ``outcome - w * seen``, with its stratum's mean removed.

    ``leverage`` is its squared instrument. ``echo``, if any, is what an event's outcome and seen
    take from the other threads' terms, by moving a curve that is fitted to them all.
    """

    def __init__(self, rows: Array, strata: Strata) -> None:
        self.rows, self.strata = rows, strata
        self.outcome, self.seen, self.leverage = np.zeros((3, len(rows)))
        self.echo: Array | None = None

    def add(self, h: Array, column: Column) -> tuple[Array, Array]:
        """Add one class. Return its choices and what was seen of it, less their strata's means."""
        y, seen = (self.strata.centre(part.take(self.rows)) for part in (column.y, column.seen))
        self.outcome += h * y
        self.seen += h * seen
        self.leverage += h * h
        return y, seen


class WithinThreads:
    """Compare each event with the later ones of its thread (Arellano and Bover, 1995).

    The moment is the sum of z (u - mean of the later u), with u = y - w s. Collecting the terms
    of each u gives h.
    """

    N_STEPS = 7

    def __init__(self, events: Events) -> None:
        self.events, self.pool, log = events, events.pool, events.log
        rows, keys = events.rows, [c for c in (events.baseline, events.condition) if c.any()]
        alone = Pool()  # each stratum lies within a thread
        strata = Strata.of(*(c.take(rows) for c in (log.group, *keys)), pool=alone)
        if not is_sorted(strata.of_event):
            order = stable_order(strata.of_event)
            rows, strata = rows.take(order), strata._replace(of_event=strata.of_event.take(order))
        self.rows, self.strata = rows, strata
        position = events.position.take(rows)

        start = start_of_run(run_starts(strata.of_event))
        moment = start_of_run(run_starts(strata.of_event, position))
        n_tied = np.bincount(moment).take(moment)
        n_later = strata.size.take(strata.of_event) - (moment - start) - n_tied
        self.earlier, self.per_later = Visible(start, moment), ratio(1, n_later)
        # s differs from its later values only as far as later events displace those that it saw.
        self.weight = n_later / (n_later + 2 * events.n_seen.take(rows))
        self.shrinkage = _PRIOR_EVENTS / (_PRIOR_EVENTS + position)
        self.positions = events.cells(position_bins(position), rows)

    def instrument(self, column: Column) -> Array:
        """Return h, from z: how far what an event saw lies from the best guess at the taste."""
        running = column.running.take(self.rows)
        z = self.shrinkage * (running - column.origin)
        if column.seen is not column.running:
            z += column.seen.take(self.rows) - running
        z = self.weight * (z - self.positions.mean_of_others(z))
        return z - self.earlier.sum(z * self.per_later)

    def terms(self) -> MomentTerms:
        """Return the moment's terms, less the part of them that shared shifts explain."""
        events, pool = self.events, self.pool
        pool.wait_for(1, self._instrumented())
        terms, kept = MomentTerms(self.rows, self.strata), []
        for column, h in self._instrumented():
            terms.add(h, column)
            kept += [(column, h)] if events.kept else []
        condition = events.condition.take(self.rows)
        sums = [sum_by(condition, a, events.n_conditions) for a in (terms.outcome, terms.seen)]
        with pool.step(2):
            first_guess = np.clip(ratio(*pool.total(sums)), 0, 0.9)
        first_guess = first_guess.take(events.condition) if events.n_conditions > 1 else first_guess
        pool.wait_for(2)
        terms.outcome -= self._shared(lambda: kept or self._instrumented(), first_guess)
        return terms

    def _instrumented(self) -> Iterator[tuple[Column, Array]]:
        for k, column in enumerate(self.events.columns()):
            with self.pool.step(1, topic=k):
                h = self.instrument(column)
            yield column, h

    def _shared(
        self, columns: Callable[[], Iterable[tuple[Column, Array]]], copying: Array
    ) -> Array:
        """Return what shifts add to the moment, by a Newton step, or by two if they are clear."""
        events, rows, pool, strata = self.events, self.rows, self.pool, self.strata
        events.wait_for_tastes(copying)
        with pool.step(3):
            factors = [self.positions, *events.calendar(rows, strata, None)]
        if events.person is not None:
            factors.append(events.cells(events.person.take(rows), rows))
        first, second = (SharedShifts(factors, strata, pool, lone=events.lone) for _ in range(2))

        def classes() -> Iterator[tuple[Array, Array, Array]]:
            for k, (column, h) in enumerate(columns()):
                u, p = events.residual(k, column, copying)
                yield h, strata.centre(u.take(rows)), p.take(rows)

        for k, (h, u, p) in enumerate(classes()):
            with pool.step(4, topic=k):
                first.add(u, first.taste(p), h)
        with pool.step(5):
            trust, chi_square = first.trust()
        pool.wait_for(5)
        if chi_square < _CLEAR:
            return first.explained(trust)
        # The first step takes the logit for a line, which misses much of a large shift.
        fresh = 1 - (copying.take(rows) if len(copying) > 1 else copying)
        moved, mean_shift = np.zeros(len(rows)), first.mean_shift(trust)
        for k, (h, u, p) in enumerate(classes()):
            with pool.step(4, topic=k):
                shift = dot(trust, first.propose(u, first.taste(p))) - mean_shift
            q = _raised(p, ratio(first.taste(p) * shift, fresh * p * (1 - p)))
            for _ in range(2):  # the thread's mean stays as it was
                q = _raised(q, ratio(p - strata.mean(q), strata.mean(q * (1 - q))))
            move = strata.centre(fresh * q)
            moved += h * move
            with pool.step(6):
                second.add(u - move, second.taste(q), h)
        with pool.step(7):
            trust = second.trust()[0]
        pool.wait_for(7)
        return moved + second.explained(trust)


def _raised(p: Array, log_odds: Array) -> Array:
    raised = p * np.exp(log_odds.clip(-4, 4))
    return raised / (1 - p + raised)


class AcrossThreads:
    """Compare each event with the other threads of its baseline, at the same position.

    The moment is the sum of N N' s (u - u') over such pairs. Weighting by the number seen, N, keeps
    the estimate above the mean weight where that grows with N, as in the global model.
    """

    def __init__(self, events: Events) -> None:
        self.events, self.pool = events, events.pool
        self.rows = rows = events.rows
        place, self.n_seen = position_bins(events.position.take(rows)), events.n_seen.take(rows)
        thread = events.log.group.take(rows)
        keys = events.baseline.take(rows), events.condition.take(rows)
        with self.pool.step(1):
            self.strata = strata = Strata.of(*keys, place, pool=self.pool)
            self.cells = cells = ThreadCells(thread, strata.of_event, strata.pooled)
            weight = cells.sum(self.n_seen)
            self.total = cells.by_level(weight).take(cells.level)
        self.others_share = cells.spread((self.total - weight) / self.total)
        person = events.person
        self.persons = None if person is None else events.cells(person.take(rows), rows)

    @staticmethod
    def n_steps(has_time: bool, has_person: bool) -> int:
        """Count the steps in which the pool is asked."""
        return 5 if has_time else 3 if has_person else 1

    def instrument(self, column: Column) -> Array:
        """Return h: how far what an event saw lies from what the other threads' events saw."""
        seen, cells = column.seen.take(self.rows), self.cells
        others = cells.in_other_threads(cells.sum(self.n_seen * seen)) / self.total
        h = self.n_seen * (self.others_share * seen - cells.spread(others))
        if self.persons is None:
            return h
        # Taking a person's mean elsewhere from h is the same as taking it from u.
        with self.pool.step(2):
            h -= self.persons.mean_of_others(h, _RIDGE_EVENTS)
        with self.pool.step(3):
            return self.strata.centre(h) * (self.others_share > 0)

    def terms(self) -> MomentTerms:
        """Return the moment's terms, less the part of them that the calendar explains.

        Threads that ran at different dates differ by that alone. The same linear fit is taken from
        y and from s, and so from u, whatever w is. How far to trust it is learnt from y, and the
        slow curve is favoured.

        The curve follows h too, so each event's residual has an echo in the other threads' terms.
        The variance leaves it out, as in the theorem of Frisch and Waugh. The curve's fit to h is N
        times its fit to s.
        """
        events, rows, strata, pool = self.events, self.rows, self.strata, self.pool
        with pool.step(1):
            factors = events.calendar(rows, strata, self.cells)
        terms, echo = MomentTerms(rows, strata), np.zeros((2, len(rows)))
        of_y, of_s = (SharedShifts(factors, strata, pool, lone=events.lone) for _ in "ys")
        for k, column in enumerate(events.columns()):
            with pool.step(1):
                h = self.instrument(column)
                y, seen = terms.add(h, column)
            if not factors:
                continue
            taste = events.baseline_taste(k, column).take(rows)
            if not pool.knows(2):
                continue
            taste = of_y.taste(taste)
            with pool.step(3):
                y_curve, s_curve = of_y.add(y, taste, h), of_s.add(seen, taste, h)
            echo[0] += s_curve * (y - y_curve)
            echo[1] += s_curve * (seen - s_curve)
        if factors:
            pool.wait_for(4)
            with pool.step(5):
                trust = of_y.trust(favour_first=True)[0]
            terms.outcome -= of_y.explained(trust)
            terms.seen -= of_s.explained(trust)
            terms.echo = np.multiply(echo, trust[0] * self.n_seen, out=echo)
        pool.wait_for(self.n_steps(bool(factors), self.persons is not None))
        return terms
