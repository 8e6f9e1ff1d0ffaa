"""A log that is given as columns, as parts that hold whole threads."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from skherd._base.arrays import ratio
from skherd._base.checks import warn
from skherd._base.groups import combine
from skherd._base.parts import Parts
from skherd._base.typing import Array, TableLike
from skherd._tables.labels import Labels, locate, read_labels
from skherd._tables.numbers import read_numbers, read_times
from skherd._tables.table import as_column, as_table, check_same_order, is_dask
from skherd.herding.counts import Log, find_visible, sort_log
from skherd.herding.logs import check_choices, join_levels, read_persons

Keys: TypeAlias = dict[str, Array]


class LogArguments(NamedTuple):
    """A log as the caller gave it. A number as ``baseline`` says that all events share one."""

    choices: TableLike
    group: TableLike | None = None
    time: TableLike | None = None
    baseline: TableLike | None = None
    person: TableLike | None = None
    by: TableLike | None = None


class Threads(NamedTuple):
    """A sorted log of whole threads, without its blank choices, which ``n_rows`` still counts.

    Its choices and conditions are encoded by its own labels. ``baseline`` and ``person`` hold keys
    that mean the same in every part. ``names`` are those of the choices' and conditions' columns.
    """

    log: Log
    classes: Array
    conditions: Labels
    baseline: Array
    person: Array | None
    n_rows: int
    names: tuple[Hashable, Hashable]


def read_threads(given: LogArguments, numeric: bool, keys: Keys | None = None) -> Threads:
    """Read a whole log or, given ``keys`` to replace its baselines' or persons' codes, a part.

    With ``numeric``, the classes are the distinct numbers. No baseline means one for each thread.
    """
    check_same_order(given._asdict())
    choices, group, time, baseline, person, by = given
    column = as_column(choices, "choices")
    if not (n_rows := len(column)):
        check_choices(column.name, np.zeros(0), 0, numeric)
    if numeric:
        codes, classes = pd.factorize(read_numbers(column, blank=np.nan).astype(float), sort=True)
    else:
        codes, classes = read_labels(column, allow_blank=True)
    if keys is None:
        check_choices(column.name, classes, n_rows, numeric)
    groups = _read_key(0 if group is None else group, "group", n_rows)
    times = None if time is None else read_times(as_column(time, "time", n_rows))[0]
    persons = None if person is None else read_persons(as_column(person, "person", n_rows)).codes
    baselines = groups if baseline is None else _read_key(baseline, "baseline", n_rows)
    by = None if by is None else as_column(by, "by", n_rows)
    conditions = Labels.single(n_rows) if by is None else read_labels(by)

    log = Log(codes, groups, times, persons)
    rows = np.flatnonzero(log.choice >= 0) if log.choice.min() < 0 else None
    order, log = sort_log(log if rows is None else log.take(rows))
    if order is not None:
        rows = order if rows is None else rows.take(order)

    def in_order(values: Array) -> Array:
        return values if rows is None else values.take(rows)

    conditions = conditions._replace(codes=in_order(conditions.codes))
    baselines = in_order((keys or {}).get("baseline", baselines))
    persons = None if persons is None else in_order((keys or {}).get("person", persons))
    names = column.name, None if by is None else by.name
    return Threads(log, classes, conditions, baselines, persons, n_rows, names)


def open_threads(given: LogArguments, numeric: bool) -> AbstractContextManager[Parts[Threads]]:
    """Read the columns, for as long as they are needed."""
    if not is_dask(given.choices):
        return nullcontext(Parts([read_threads(given, numeric)]))
    from skherd.herding.lazy import open_dask_threads

    return open_dask_threads(given, numeric)


class Coding(NamedTuple):
    """The labels of the whole log. Of numbers, ``classes`` holds only the least and the greatest.

    ``origin`` is a guess at the taste, for two classes or for numbers.
    """

    classes: Array
    is_numeric: bool
    origin: float
    conditions: Array
    condition_name: Hashable

    @classmethod
    def of(cls, parts: Parts[Threads], numeric: bool) -> "Coding":
        """Pass over the data."""

        def outline(part: Threads) -> tuple[Array, Array, Array, tuple[Hashable, Hashable]]:
            classes, firsts = part.classes, np.zeros(0)
            if numeric and len(classes):
                firsts = classes.take(part.log.choice[find_visible(part.log, None).size == 0])
                classes = classes[[0, -1]]
            sums = np.array([part.n_rows, len(firsts), firsts.sum()])
            return classes, part.conditions.levels, sums, part.names

        classes, conditions, sums, names = zip(*parts.collect(outline), strict=True)
        (name, by), (n_rows, n_firsts, total), origin = names[0], np.sum(sums, axis=0), 0.5
        known = np.sort(np.concatenate(classes)) if numeric else join_levels(name, list(classes))
        check_choices(name, known, int(n_rows), numeric)
        if numeric:
            # A single thread has no other origin than its first number.
            known, origin = known[[0, -1]], ratio(total / n_firsts - known[0], np.ptp(known)).item()
        return cls(known, numeric, origin, join_levels(by, list(conditions)), by)

    def choice(self, part: Threads) -> Array:
        """Return each event's class, or its number on a scale from 0 to 1."""
        if self.is_numeric:
            return ratio(part.classes - self.classes[0], np.ptp(self.classes)).take(part.log.choice)
        return _recode(Labels(part.log.choice, part.classes), self.classes)

    def condition(self, part: Threads) -> Array:
        """Return each event's condition."""
        return _recode(part.conditions, self.conditions)


def _recode(labels: Labels, known: Array) -> Array:
    if len(labels.levels) == len(known):
        return labels.codes
    return locate(None, labels.levels, known).take(labels.codes)


def _read_key(values: TableLike, name: str, n_rows: int) -> Array:
    """Encode a column, the combinations of a table's columns, or a number that all rows share."""
    if isinstance(values, Integral):
        return np.zeros(n_rows, dtype=np.intp)
    if len(getattr(values, "shape", ())) < 2:
        return read_labels(as_column(values, name, n_rows)).codes
    table = as_table(values, name, n_rows)
    return combine(*(read_labels(table.column(i)).codes for i in range(len(table.names))))


def warn_of_lone_events() -> None:
    """Say that nobody saw anybody."""
    warn(
        "No event has an earlier one by someone else in its group, so there is nothing to test or "
        "measure. Pass the thread as group, not the event's id."
    )
