"""Which earlier events each event could see, and what those events chose."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skherd._groups import blocks, is_sorted, run_starts, stable_order, start_of_run
from skherd._typing import Array


class Log(NamedTuple):
    """An encoded event log. A choice of -1 counts for nobody; without times, order is time."""

    choice: Array
    group: Array
    time: Array | None


@dataclass(frozen=True)
class Visible:
    """For each event, the stretch ``start:end`` of the sorted choices that it sees.

    Where a window cuts through a tie, that tie is ``start:cut_end`` and ``cut`` of it is hidden.
    """

    start: Array
    end: Array
    cut_end: Array | None = None
    cut: Array | None = None

    def __getitem__(self, rows: Any) -> "Visible":
        return Visible(*(part[rows] for part in vars(self).values() if part is not None))

    def placed_at(self, order: Array) -> "Visible":
        """Move the stretches of sorted events back to the rows that they came from."""
        rows = np.empty_like(order)
        rows[order] = np.arange(len(order))
        return self[rows]

    def count(self, before: Callable[[Array], Array]) -> Array:
        """Count within each stretch, given a function that counts before a position."""
        hidden = before(self.start)
        if self.cut_end is not None:
            hidden = hidden + self.cut * (before(self.cut_end) - hidden)
        return before(self.end) - hidden


def sort_log(log: Log, *, keep_ties: bool = False) -> tuple[Array | None, Log]:
    """Sort by group and then time. The order is ``None`` if the log was sorted already.

    ``keep_ties`` leaves tied events in the order given, which takes longer.
    """
    order = None if is_sorted(log.group) else stable_order(log.group)
    group = log.group if order is None else log.group.take(order)
    time = log.time if log.time is None or order is None else log.time.take(order)
    if log.time is not None and time is not None and not _rises_within(time, group):
        by_time = np.argsort(log.time, kind="stable" if keep_ties else None)
        order = by_time.take(stable_order(log.group.take(by_time)))
        time = log.time.take(order)
    return order, Log(log.choice if order is None else log.choice.take(order), group, time)


def _rises_within(time: Array, group: Array) -> bool:
    return not ((time[1:] < time[:-1]) & (group[1:] == group[:-1])).any()


def find_visible(log: Log, window: int | None) -> Visible:
    """Locate what each event of a sorted log sees, among the events that made a choice."""
    moments = None if log.time is None else run_starts(log.group, log.time)
    tied = moments is not None and not moments.all()
    start = start_of_run(run_starts(log.group))
    end = start_of_run(moments) if moments is not None and tied else np.arange(len(start))
    chosen = log.choice >= 0
    if not chosen.all():
        before: Array = np.cumsum(chosen) - chosen
        start, end = before.take(start), before.take(end)
    if window is None:
        return Visible(start, end)
    edge = np.maximum(start, end - window)
    if not tied:
        return Visible(edge, end)
    # The last entry serves blank events that come after every choice.
    tie_start = np.append(end[chosen], np.count_nonzero(chosen))
    start = tie_start.take(edge)
    cut_end = np.searchsorted(tie_start[:-1], start, side="right")
    return Visible(start, end, cut_end, (edge - start) / np.maximum(cut_end - start, 1))


def count_earlier(log: Log, n_classes: int, window: int | None) -> Array:
    """Count each class among the events that each event sees, as ``(n_classes, n_events)``."""
    order, log = sort_log(log)
    visible = find_visible(log, window)
    choices = log.choice[log.choice >= 0]
    counts = np.empty((n_classes, len(log.choice)))
    running = np.zeros(len(choices) + 1, dtype=np.int32)
    by_row = visible if order is None else visible.placed_at(order)
    for k in range(n_classes):
        np.cumsum(choices == k, out=running[1:], dtype=np.int32)
        for rows in blocks(len(log.choice)):
            counts[k, rows] = by_row[rows].count(running.take)
    return counts


def count_alike(
    choices: Array, visible: Visible, *, windowed: bool, tied: bool
) -> tuple[Array, Array]:
    """Count the visible events that made each event's own choice, at a cost free of classes.

    Return an order of the events, and the counts in that order.
    """
    order = np.argsort(choices, kind="stable")
    choices = choices.take(order)
    if windowed:
        offsets = choices * np.int64(len(choices) + 1)
        keys = offsets + order
        return order, visible[order].count(
            lambda position: np.searchsorted(keys, offsets + position)
        )

    def before(position: Array) -> Array:
        # Without a window, each stretch begins and ends where a run of equal keys begins.
        return start_of_run(run_starts(choices, position.take(order)))

    return order, (before(visible.end) if tied else np.arange(len(order))) - before(visible.start)
