"""Reading an event log's columns."""

import warnings
from collections.abc import Hashable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skherd._base.typing import Array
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


def read_classes(classes: Any) -> Array:
    """Read the ``classes`` parameter, keeping its order."""
    values = plain_array(classes)
    if values.ndim != 1 or len(pd.unique(values)) != len(values):
        raise ValueError(f"classes must list each class once, not {classes!r:.80}.")
    return values


def read_persons(column: pd.Series) -> Labels:
    """Encode who acted. Each blank is a stranger, with a code of its own beyond the levels."""
    codes, levels = read_labels(column, allow_blank=True)
    return Labels(np.where(codes < 0, len(levels) + np.cumsum(codes < 0) - 1, codes), levels)


class ReadLog(NamedTuple):
    """An encoded log, and each event's baseline. ``name`` is that of the column of choices."""

    log: Log
    classes: Array
    baseline: Array
    name: Hashable


def read_arguments(
    choices: Any, group: Any, time: Any, baseline: Any, person: Any = None, *, numeric: bool = False
) -> tuple[Log, Array, Array]:
    """Read a whole log given as columns. Return it, the classes and each event's baseline."""
    log, classes, baselines, name = read_log(choices, group, time, baseline, person, numeric)
    check_choices(name, classes, len(log.choice), numeric)
    return log, classes, baselines


def read_log(
    choices: Any, group: Any, time: Any, baseline: Any, person: Any, numeric: bool
) -> ReadLog:
    """Read a log, or a part of one. With ``numeric``, the classes are the distinct numbers."""
    roles = {"group": group, "time": time, "baseline": baseline, "person": person}
    for name, values in ({"choices": choices} | roles).items():
        refuse_lazy(values, name)
    check_same_order({"choices": choices} | roles)
    column = as_column(choices, "choices")
    if not (n_rows := len(column)):
        check_choices(column.name, np.zeros(0), 0, numeric)
    codes, classes = _read_values(column) if numeric else read_labels(column, allow_blank=True)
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


def warn_of_lone_events(stacklevel: int) -> None:
    """Say that nobody saw anybody, at a level counted from the caller."""
    warnings.warn(
        "No event has an earlier one by someone else in its group, so there is nothing to test or "
        "measure. Pass the thread as group, not the event's id.",
        stacklevel=stacklevel + 1,
    )


def _read_values(column: pd.Series) -> Labels:
    codes, values = pd.factorize(read_numbers(column, blank=np.nan).astype(float), sort=True)
    return Labels(codes, values)


def _read_key(values: Any, name: str, n_rows: int) -> Array:
    """Encode a column, the combinations of a table's columns, or a number that all rows share."""
    if isinstance(values, Integral):
        return np.zeros(n_rows, dtype=np.intp)
    if len(getattr(values, "shape", ())) < 2:
        return read_labels(as_column(values, name, n_rows)).codes
    table = Table(values)
    check_length(name, table.n_rows, n_rows)
    return read_combinations(table, range(len(table.names)))[0]
