"""From a log of events, snapshots or period totals to a table of steps."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._base.arrays import blocks, ratio
from skherd._base.checks import warn
from skherd._base.groups import run_starts, start_of_run
from skherd._base.typing import Array
from skherd._tables.labels import Labels, read_labels
from skherd._tables.numbers import read_tallies, refuse
from skherd._tables.table import as_column, check_same_order
from skherd.growth.clock import Clock, Until, read_clock
from skherd.growth.starts import Posted, Starts, read_starts
from skherd.growth.steps import COLUMNS

# Steps widen with age, but stay short enough to tell night from day for a week.
_FIRST_WEEK = np.r_[np.array([5, 10, 15, 20, 30, 45, 60, 90, 120, 150]) / 60, 3:6, 6:12:2, 12:169:3]
_NO_THREADS = Labels(np.zeros(0, int), np.zeros(0, int))


class _Counted(NamedTuple):
    """A row for each step, by thread and age: the age at its end, in ticks, and its arrivals."""

    thread: Array
    end: Array
    arrivals: Array


def count_arrivals(
    time: ArrayLike,
    *,
    group: ArrayLike | None = None,
    posted: Posted = None,
    until: Until | None = None,
    counts: ArrayLike | None = None,
) -> pd.DataFrame:
    """Cut each thread's life into time steps, and count what arrived in each.

    Parameters
    ----------
    time : array-like of shape (n_events,)
        When each event came, in any order: datetimes, pandas periods, durations or numbers. The
        hour of the day is read in the datetimes' own zone. Durations and numbers have none.
    group : array-like of shape (n_events,), optional
        Each event's thread. By default there is one thread.
    posted : Series, dict, table or time, optional
        When each thread began: a Series or dict keyed by thread, a table of two columns (thread
        and time), a column of the log, or one time for all. List silent threads too. By default,
        a thread begins with its first event or period.
    until : age, time or a tuple of both, optional
        How long the threads were watched: to an age (a ``Timedelta``, or a number if the times
        are numbers), to a time, or to whichever comes first. Later events and threads are not
        counted. By default, to the last time in the log.
    counts : array-like of shape (n_events,), optional
        The arrivals in each row's period or, for other times, since the thread's previous time.
        The steps are then the data's own, and end at each thread's last time within ``until``.

    Returns
    -------
    DataFrame
        A row per ``thread`` and step. At its start, the step has a ``time``, an ``age``, a
        ``clock`` (the hour of the day), the arrivals ``seen`` so far and the ``recent`` ones among
        them. It lasts for ``width``, and has ``arrivals``. Ages and widths are in hours, or in the
        unit of times that are numbers. A step of no width holds what a thread began with, such as
        the event that gave its start. Models take that as given.

    Examples
    --------
    >>> import pandas as pd
    >>> time = pd.to_datetime(["2026-05-04 09:03", "2026-05-04 09:04", "2026-05-04 09:12"])
    >>> steps = count_arrivals(time, posted=pd.Timestamp("2026-05-04 09:00"))
    >>> steps[["seen", "arrivals"]].to_numpy().tolist()
    [[0, 2], [2, 0], [2, 1]]
    """
    check_same_order({"time": time, "group": group, "counts": counts})
    column = as_column(time, "time")
    ids = None if group is None else as_column(group, "group", len(column))
    threads = None if ids is None else read_labels(ids) if len(ids) else _NO_THREADS
    tallies = None if counts is None else read_tallies(as_column(counts, "counts", len(column)))
    ticks, clock = read_clock(column) if len(column) else (np.zeros(0, dtype=int), None)
    starts = read_starts(posted, column, threads, ticks, clock)
    clock, thread = starts.clock, starts.thread_of_event
    ages = ticks - starts.ticks.take(thread)
    if is_periods := isinstance(column.dtype, pd.PeriodDtype):
        opens, ages = ages, clock.read(column + 1) - starts.ticks.take(thread)
    if (is_early := ages <= 0 if is_periods else ages < 0).any():
        cure = "Correct posted, or drop those rows. Are both in the same zone and unit?"
        refuse(column, is_early, "an event before its thread's start", cure)

    last = (ticks if len(ticks) else starts.ticks).max()
    limits = None if until is None else clock.limits(until, starts.ticks)
    if is_periods:
        # A count of nothing at each period's start stands for any periods that are left out.
        thread, ages = np.tile(thread, 2), np.append(ages, opens.clip(0))
        tallies = np.pad(np.ones(len(opens), int) if tallies is None else tallies, (0, len(opens)))
    if tallies is not None:
        counted = _count_snapshots(thread, ages, tallies, len(starts.ticks), limits)
        _warn_if_running_totals(counted)
    else:
        limits = np.maximum(last - starts.ticks, 0) if limits is None else limits
        if np.ptp(limits) == 0:
            _warn_if_cut_short(starts, ages, limits, last)
        counted = _count_events(thread, ages, limits, _ladder(clock, ticks, limits.max()))
    if not len(counted.thread):
        raise ValueError(f"until is {until!r}, before any thread began. Give a later time.")
    return _table(counted, starts)


def _ladder(clock: Clock, ticks: Array, longest: float) -> Array:
    """Return the ages at which steps end, from zero to beyond the longest, in ticks."""
    if clock.kind == "numbers":
        top = np.ceil(4 * np.log2(longest or 1))
        ages = 2 ** (np.arange(top - 32, top + 2) / 4)
    else:
        ages = np.append(_FIRST_WEEK, 24 * np.ceil(7 * 1.15 ** np.arange(1, 67)))
    if grain := _grain(clock, ticks):
        ages = np.unique(np.ceil(ages / grain)) * grain
    return clock.to_ticks(np.append(0, ages))


def _grain(clock: Clock, ticks: Array) -> int:
    """Return the day, hour or unit that all times are rounded to, as no step may be shorter."""

    def are_whole(grain: int, part: Array) -> bool:
        units = clock.hour_of_day(part) if clock.has_days else part / clock.ticks_per_unit
        return len(part) > 0 and not (units % grain).any()

    grains = [1] if clock.kind == "numbers" else [24, 1]
    return next((g for g in grains if are_whole(g, ticks[:100]) and are_whole(g, ticks)), 0)


def _count_events(thread: Array, ages: Array, limits: Array, ladder: Array) -> _Counted:
    """Count in each thread's part of the ladder, whose step 0 holds the events at age zero."""
    sizes = np.where(limits < 0, 0, np.searchsorted(ladder, limits) + 1)
    firsts, n_steps = np.cumsum(sizes) - sizes, sizes.sum()
    rows = np.empty(len(ages), dtype=np.intp)
    for part in blocks(len(ages)):
        own = firsts.take(thread[part]) + np.searchsorted(ladder, ages[part])
        rows[part] = np.where(ages[part] <= limits.take(thread[part]), own, n_steps)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    ends = np.minimum(ladder.take(np.arange(n_steps) - firsts.take(owner)), limits.take(owner))
    return _Counted(owner, ends, np.bincount(rows, minlength=n_steps + 1)[:-1])


def _count_snapshots(
    thread: Array, ages: Array, counts: Array, n_threads: int, limits: Array | None
) -> _Counted:
    """Add up the counts at each thread's distinct ages, zero among them."""
    thread = np.append(thread, np.arange(n_threads))
    ages, counts = np.pad(ages, (0, n_threads)), np.pad(counts, (0, n_threads))
    order = np.lexsort([ages, thread])
    if limits is not None:
        order = order[(ages <= limits.take(thread))[order]]
    thread, ages = thread[order], ages[order]
    firsts = np.flatnonzero(run_starts(thread, ages))
    totals = np.add.reduceat(counts[order], firsts, dtype=np.result_type(counts.dtype, int))
    return _Counted(thread[firsts], ages[firsts], totals)


def _warn_if_running_totals(counted: _Counted) -> None:
    changes = np.diff(counted.arrivals)[np.diff(counted.thread) == 0]
    if np.count_nonzero(changes) >= 25 and changes.min() >= 0:
        warn(
            "counts never falls, so it looks like running totals. It should hold new arrivals: "
            "take the differences within each thread."
        )


def _warn_if_cut_short(starts: Starts, ages: Array, limits: Array, last: float) -> None:
    """Warn if threads fall silent together at the log's end, as older ones do not at that age."""
    is_cut = starts.ticks + limits > last
    if is_cut.all() or not is_cut.any():
        return
    latest = np.full(len(limits), -1, dtype=ages.dtype)
    is_counted = ages <= limits.take(starts.thread_of_event)
    np.maximum.at(latest, starts.thread_of_event, np.where(is_counted, ages, -1))
    older = np.sort(latest[~is_cut])
    silent = np.searchsorted(older, np.maximum(last - starts.ticks[is_cut], -1), side="right")
    if np.log((silent + 1) / (len(older) + 1)).sum() < np.log(1e-6):
        warn(
            f"The log ends before {is_cut.sum():,} threads reach the age given as until, and "
            "their later steps count as silent. If they were not watched that long, pass "
            "until=(age, the time at which the log was taken)."
        )


def _table(counted: _Counted, starts: Starts) -> pd.DataFrame:
    thread, end, arrivals = counted
    clock, is_first = starts.clock, run_starts(thread)
    start = np.where(is_first, 0, np.roll(end, 1))
    age, width = start / clock.ticks_per_unit, (end - start) / clock.ticks_per_unit
    before = np.cumsum(arrivals) - arrivals
    seen = before - before[start_of_run(is_first)]
    ages = pd.Series(arrivals * (age + width / 2)).groupby(thread, sort=False).cumsum().to_numpy()
    recent = np.where(age > 0, ratio(np.roll(ages, 1), age), seen)
    kept = np.flatnonzero(~is_first | (arrivals > 0) | np.roll(is_first, -1))
    thread, ticks = thread[kept], (starts.ticks.take(thread) + start)[kept]
    columns = [pd.Index(starts.names).take(thread), clock.times(ticks), age[kept], width[kept]]
    columns += [clock.hour_of_day(ticks), seen[kept], recent[kept], arrivals[kept]]
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), copy=False)
