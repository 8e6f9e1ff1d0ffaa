"""Which earlier events each event could see, and what those events chose."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skherd._base.arrays import blocks, running_sums
from skherd._base.groups import combine, is_sorted, run_starts, stable_order, start_of_run, unsort
from skherd._base.typing import Array, Rows


class Log(NamedTuple):
    """An encoded event log. A choice of -1 counts for nobody; without times, order is time.

    Nobody sees the events of their own ``person``, though these take up room in a window.
    """

    choice: Array
    group: Array
    time: Array | None
    person: Array | None = None

    def take(self, rows: Array) -> "Log":
        """Return the given events."""
        return Log._make(None if column is None else column.take(rows) for column in self)


@dataclass(frozen=True)
class Visible:
    """For each event, the stretch ``start:end`` of the sorted choices that it sees.

    Where a window cuts through a tie, that tie is ``start:cut_end`` and ``cut`` of it is hidden.
    """

    start: Array
    end: Array
    cut_end: Array | None = None
    cut: Array | None = None

    def __getitem__(self, rows: Rows) -> "Visible":
        return Visible(*(part[rows] for part in vars(self).values() if part is not None))

    def count(self, before: Callable[[Array], Array]) -> Array:
        """Count within each stretch, given a function that counts before a position."""
        hidden = before(self.start)
        if self.cut_end is not None:
            hidden = hidden + self.cut * (before(self.cut_end) - hidden)
        return before(self.end) - hidden

    def sum(self, values: Array) -> Array:
        """Add up a value of each choice over each stretch."""
        return self.count(running_sums(values).take)

    def among_equals(self, chosen_keys: Array, keys: Array) -> tuple[Array, "Visible"]:
        """Narrow each stretch to the choices that have the event's own key.

        Return the order that sorts the choices by key, and the stretches in that order.
        """
        order, size = stable_order(chosen_keys), np.int64(len(chosen_keys) + 1)
        ranks = chosen_keys.take(order) * size + order
        # Searching in sorted order is several times faster.
        events = order if keys is chosen_keys else stable_order(keys)
        offsets = keys.take(events) * size

        def move(places: Array) -> Array:
            return unsort(np.searchsorted(ranks, offsets + places.take(events)), events)

        cut_end = None if self.cut_end is None else move(self.cut_end)
        return order, Visible(move(self.start), move(self.end), cut_end, self.cut)

    def sharing(self, keys: Array) -> Array:
        """Count the choices in each stretch that have the event's own key, if none is blank."""
        return self.among_equals(keys, keys)[1].size

    @property
    def size(self) -> Array:
        """The number of choices in each stretch."""
        return self.count(lambda position: position)


def sort_log(log: Log) -> tuple[Array | None, Log]:
    """Sort by group and then time. The order is ``None`` if the log was sorted already."""
    order = None if is_sorted(log.group) else stable_order(log.group)
    group = log.group if order is None else log.group.take(order)
    time = log.time if log.time is None or order is None else log.time.take(order)
    if log.time is not None and time is not None and not _rises_within(time, group):
        by_time = np.argsort(log.time)
        order = by_time.take(stable_order(log.group.take(by_time)))
        time = log.time.take(order)
    if order is None:
        return None, log
    person = None if log.person is None else log.person.take(order)
    return order, Log(log.choice.take(order), group, time, person)


def _rises_within(time: Array, group: Array) -> bool:
    return not ((time[1:] < time[:-1]) & (group[1:] == group[:-1])).any()


def find_visible(log: Log, window: int | None) -> Visible:
    """Locate what each event of a sorted log sees, among the events that made a choice."""
    start = start_of_run(run_starts(log.group))
    moments = np.ones(len(start), bool) if log.time is None else run_starts(log.group, log.time)
    end = start_of_run(moments)
    chosen = log.choice >= 0
    if not chosen.all():
        before: Array = np.cumsum(chosen) - chosen
        start, end = before.take(start), before.take(end)
    if window is None:
        return Visible(start, end)
    edge = np.maximum(start, end - window)
    if moments.all():
        return Visible(edge, end)
    # The last entry serves blank events that come after every choice.
    tie_start = np.append(end[chosen], np.count_nonzero(chosen))
    start = tie_start.take(edge)
    cut_end = np.searchsorted(tie_start[:-1], start, side="right")
    return Visible(start, end, cut_end, (edge - start) / np.maximum(cut_end - start, 1))


class Packing(NamedTuple):
    """Counts of several classes side by side in one integer, so that one pass counts them all.

    A running sum may overflow its field, but the difference over a stretch never does.
    """

    bits: int

    @classmethod
    def for_stretches(cls, visible: Visible) -> "Packing":
        """Leave room for the longest stretch."""
        parts = (visible[rows] for rows in blocks(len(visible.end)))
        return cls(max(1, *(int((part.end - part.start).max()) for part in parts)).bit_length())

    @property
    def capacity(self) -> int:
        """The number of classes in one integer."""
        return 63 // self.bits

    def stretches(
        self, choices: Array, fields: Array, visible: Visible, order: Array | None = None
    ) -> Array:
        """Add up each choice's entry in ``fields`` over each stretch, and over its cut tie.

        ``order`` puts the results back in the rows that the sorted events came from.
        """
        running = np.zeros(len(choices) + 1, dtype=np.int64)
        for rows in blocks(len(choices)):
            fields.take(choices[rows], out=running[1:][rows], mode="clip")  # "clip" needs no buffer
        np.cumsum(running, out=running)
        packed = np.empty((1 if visible.cut is None else 2, len(visible.end)), dtype=np.int64)
        for rows in blocks(len(visible.end)):
            part, places = visible[rows], rows if order is None else order[rows]
            before = running.take(part.start)
            packed[0][places] = running.take(part.end) - before
            if part.cut_end is not None:
                packed[1][places] = running.take(part.cut_end) - before
        return packed

    def fields(self, classes: range, n_classes: int) -> Array:
        """Give each of some classes a one in a field of its own, and the others nothing."""
        ones = np.zeros(n_classes, dtype=np.int64)
        ones[classes] = 1 << self.bits * np.arange(len(classes))
        return ones

    def unpack(self, packed: Array, shift: Array | int, cut: Array | None) -> Array:
        """Read the field that starts at bit ``shift``."""
        whole, *tie = ((words >> shift) & ((1 << self.bits) - 1) for words in packed)
        return whole - cut * tie[0] if tie else whole


def count_earlier(log: Log, n_classes: int, window: int | None) -> Array:
    """Count each class among the events that each event sees, as ``(n_classes, n_events)``."""
    order, log = sort_log(log)
    visible, chosen = find_visible(log, window), log.choice >= 0
    counts, choices = np.empty((n_classes, len(chosen))), log.choice[chosen]
    for place, found in _count_classes(choices, n_classes, visible, order):
        counts[place] = found
    if log.person is not None and chosen.any():
        by_person, own = visible.among_equals(log.person[chosen], log.person)
        for place, found in _count_classes(choices.take(by_person), n_classes, own, order):
            counts[place] -= found
    return counts


def _count_classes(
    choices: Array, n_classes: int, visible: Visible, order: Array | None
) -> Iterator[tuple[tuple[int, slice], Array]]:
    """Yield the counts of one class in one block of rows at a time, with their place."""
    packing = Packing.for_stretches(visible)
    cut = None if visible.cut is None else unsort(visible.cut, order)
    for first in range(0, n_classes, packing.capacity):
        classes = range(first, min(first + packing.capacity, n_classes))
        packed = packing.stretches(choices, packing.fields(classes, n_classes), visible, order)
        for rows in blocks(len(visible.end)):
            part, cut_part = packed[:, rows], None if cut is None else cut[rows]
            for k in classes:
                yield (k, rows), packing.unpack(part, packing.bits * (k - first), cut_part)


def count_agreeing(log: Log, window: int | None) -> tuple[Array, Array]:
    """Return how many of the events that each event sees made its choice, and how many it sees.

    The log must be sorted, and have no blanks. The cost does not depend on the number of classes.
    """
    visible = find_visible(log, window)
    alike, seen = visible.sharing(log.choice), visible.size
    if log.person is not None:
        alike = alike - visible.sharing(combine(log.person, log.choice))
        seen = seen - visible.sharing(log.person)
    return alike.astype(float), seen.astype(float)


def count_alike(
    choices: Array, n_classes: int, visible: Visible, packing: Packing, windowed: bool
) -> Array:
    """Count the visible events that made each event's own choice."""
    if n_classes <= packing.capacity:
        packed = packing.stretches(choices, packing.fields(range(n_classes), n_classes), visible)
        return packing.unpack(packed, choices * np.uint8(packing.bits), visible.cut)

    # With many classes, sorting by choice costs less than a pass for each few.
    if windowed:
        return visible.sharing(choices)
    order = np.argsort(choices, kind="stable")
    choices, visible = choices.take(order), visible[order]
    # Without a window, each stretch begins and ends where a run of equal keys begins.
    return unsort(visible.count(lambda place: start_of_run(run_starts(choices, place))), order)
