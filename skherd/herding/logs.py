"""Reading an event log's columns."""

from collections.abc import Hashable
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._base.checks import warn
from skherd._base.typing import Array, TableLike
from skherd._tables.labels import (
    Labels,
    check_level_count,
    plain_array,
    read_combinations,
    read_labels,
)
from skherd._tables.numbers import read_numbers, read_times
from skherd._tables.table import Table, as_column, check_length, check_same_order, refuse_lazy
from skherd._tables.terms import refuse_ids
from skherd.herding.counts import Log

MAX_CLASSES = 10_000
MAX_COUNTS = 10**9
_WORKING_COLUMNS = 12


def read_choices(column: pd.Series) -> Labels:
    """Encode choices, and refuse a column that would make too many classes."""
    choices = read_labels(column, allow_blank=True)
    check_class_count(column.name, choices.levels, len(column))
    if len(choices.levels) > 100:
        refuse_ids(column.name, choices.levels, len(column))
    return choices


def check_class_count(name: Hashable, classes: Array, n_rows: int) -> None:
    """Refuse more classes than there is room to count for these rows."""
    cure = "If it is free text, code it into options first; otherwise merge its rare values."
    check_level_count(name, classes, min(MAX_CLASSES, MAX_COUNTS // n_rows), cure)


def check_room(n_rows: int, n_classes: int, cure: str) -> None:
    """Refuse a number for each row and class, if this process may not take the memory."""
    size = 8 * n_rows * (n_classes + _WORKING_COLUMNS)
    try:
        np.empty(size, np.uint8)  # asks for the memory, and touches none of it
    except MemoryError:
        raise ValueError(
            f"{n_rows:,} rows of {n_classes:,} classes need {size / 1e9:.1f} GB, which is past the "
            f"limit of the memory that is free. {cure}"
        ) from None


def read_classes(classes: ArrayLike) -> Array:
    """Read the ``classes`` parameter, keeping its order."""
    values = plain_array(classes)
    if values.ndim != 1 or len(pd.unique(values)) != len(values):
        raise ValueError(f"classes must list each class once, not {classes!r:.80}.")
    return values


def read_persons(column: pd.Series) -> Labels:
    """Encode who acted. Each blank is a stranger, with a code of its own beyond the levels."""
    codes, levels = read_labels(column, allow_blank=True)
    return Labels(np.where(codes < 0, len(levels) + np.cumsum(codes < 0) - 1, codes), levels)


class LogArguments(NamedTuple):
    """A log as the caller gave it. A number as ``baseline`` says that all events share one."""

    choices: TableLike
    group: TableLike | None
    time: TableLike | None
    baseline: TableLike | None
    person: TableLike | None
    by: TableLike | None = None


class ReadLog(NamedTuple):
    """An encoded log, and each event's baseline. ``name`` is that of the column of choices."""

    log: Log
    classes: Array
    baseline: Array
    name: Hashable


def read_log(given: LogArguments, *, numeric: bool = False, is_part: bool = False) -> ReadLog:
    """Read a log, or a part of one. With ``numeric``, the classes are the distinct numbers."""
    check_same_order(given._asdict())
    choices, group, time, baseline, person, _ = given
    column = as_column(choices, "choices")
    if not (n_rows := len(column)):
        check_choices(column.name, np.zeros(0), 0, numeric)
    if numeric:
        codes, classes = pd.factorize(read_numbers(column, blank=np.nan).astype(float), sort=True)
    else:
        codes, classes = read_labels(column, allow_blank=True)
    if not is_part:
        check_choices(column.name, classes, n_rows, numeric)
    groups = _read_key(0 if group is None else group, "group", n_rows)
    times = None if time is None else read_times(as_column(time, "time", n_rows))[0]
    persons = None if person is None else read_persons(as_column(person, "person", n_rows)).codes
    baselines = groups if baseline is None else _read_key(baseline, "baseline", n_rows)
    return ReadLog(Log(codes, groups, times, persons), classes, baselines, column.name)


def check_choices(name: Hashable, classes: Array, n_rows: int, numeric: bool) -> None:
    """Refuse a log without choices, and labels that hardly ever repeat."""
    if not len(classes):
        raise ValueError(f"Column {name!r} holds no choices. Check the filter that made it.")
    if not numeric:
        cure = "If it is free text, code it into options first. For numbers, pass numeric=True."
        check_level_count(name, classes, max(100, int(0.9 * n_rows)), cure)


def join_levels(name: Hashable, levels: list[Array]) -> Array:
    """Return the sorted labels that any of some parts has."""
    found = [pd.Series(own, name=name) for own in levels if len(own)]
    if len(found) > 1:
        return read_labels(pd.concat(found)).levels
    return max(levels, key=len)


def warn_of_lone_events() -> None:
    """Say that nobody saw anybody."""
    warn(
        "No event has an earlier one by someone else in its group, so there is nothing to test or "
        "measure. Pass the thread as group, not the event's id."
    )


def _read_key(values: TableLike, name: str, n_rows: int) -> Array:
    """Encode a column, the combinations of a table's columns, or a number that all rows share."""
    if isinstance(values, Integral):
        return np.zeros(n_rows, dtype=np.intp)
    if len(getattr(values, "shape", ())) < 2:
        return read_labels(as_column(values, name, n_rows)).codes
    refuse_lazy(values, name)
    table = Table(values)
    check_length(name, table.n_rows, n_rows)
    return read_combinations(table, range(len(table.names)))[0]
