"""Reading an event log's columns."""

from typing import Any

import numpy as np
import pandas as pd

from skherd._columns.labels import Labels, check_level_count, plain_array, read_labels
from skherd._columns.numbers import read_times
from skherd._columns.table import as_column
from skherd._columns.terms import refuse_ids
from skherd._typing import Array
from skherd.herding.counts import Log

MAX_CLASSES = 10_000
MAX_COUNTS = 10**9


def read_choices(column: pd.Series) -> Labels:
    """Encode choices, and refuse a column that would make too many classes."""
    choices = read_labels(column, allow_blank=True)
    check_class_count(column, choices.levels)
    if len(choices.levels) > 100:
        refuse_ids(column.name, choices.levels, len(column))
    return choices


def check_class_count(column: pd.Series, classes: Array) -> None:
    """Refuse more classes than there is room to count for these rows."""
    cure = "If it is free text, code it into options first; otherwise merge its rare values."
    check_level_count(column.name, classes, min(MAX_CLASSES, MAX_COUNTS // len(column)), cure)


def read_classes(classes: Any) -> Array:
    """Read the ``classes`` parameter, keeping its order."""
    values = plain_array(classes)
    if values.ndim != 1 or len(pd.unique(values)) != len(values):
        raise ValueError(f"classes must list each class once, not {classes!r:.80}.")
    return values


def read_groups(column: pd.Series | None, n_rows: int) -> Labels:
    """Encode threads; without a column, all rows are one thread."""
    if column is None:
        return Labels(np.zeros(n_rows, dtype=np.intp), np.zeros(1, dtype=int))
    return read_labels(column)


def read_arguments(choices: Any, group: Any, time: Any, baseline: Any) -> tuple[Log, Array, Labels]:
    """Read the test's arguments. Return the log, the classes and each event's baseline."""
    column = as_column(choices, "choices")
    if column.isna().all():
        raise ValueError(f"Column {column.name!r} holds no choices. Check the filter that made it.")
    codes, classes = read_choices(column)
    n_rows = len(codes)
    groups = read_groups(None if group is None else as_column(group, "group", n_rows), n_rows)
    times = None if time is None else read_times(as_column(time, "time", n_rows))[0]
    baselines = groups if baseline is None else read_labels(as_column(baseline, "baseline", n_rows))
    return Log(codes, groups.codes, times), classes, baselines
