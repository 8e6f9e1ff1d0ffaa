"""Reading and checking a log's choices, classes and persons."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._base.typing import Array
from skherd._tables.labels import Labels, check_level_count, plain_array, read_labels

MAX_CLASSES = 10_000
MAX_COUNTS = 10**9
_WORKING_COLUMNS = 12


def read_choices(column: pd.Series) -> Labels:
    """Encode choices, and refuse a column that would make too many classes."""
    choices = read_labels(column, allow_blank=True)
    check_classes(column.name, choices.levels, len(column), n_in_all=len(column))
    return choices


def check_classes(name: Hashable, classes: Array, n_held: int, n_in_all: float = np.inf) -> None:
    """Refuse more classes than ``n_held`` rows leave room for, or about one for each row in all."""
    cure = "If it is free text, code it into options first; otherwise merge its rare values."
    limit = min(MAX_CLASSES, MAX_COUNTS // n_held, max(100, 0.9 * n_in_all))
    check_level_count(name, classes, limit, cure)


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


def check_choices(name: Hashable, classes: Array, n_rows: int, numeric: bool) -> None:
    """Refuse a log without choices, and labels that hardly ever repeat."""
    if not len(classes):
        raise ValueError(f"Column {name!r} holds no choices. Check the filter that made it.")
    if not numeric:
        cure = "If it is free text, code it into options first. For numbers, pass numeric=True."
        check_level_count(name, classes, max(100, 0.9 * n_rows), cure)


def join_levels(name: Hashable, levels: list[Array]) -> Array:
    """Return the sorted labels that any of some parts has."""
    found = [pd.Series(own, name=name) for own in levels if len(own)]
    if len(found) > 1:
        return read_labels(pd.concat(found)).levels
    return max(levels, key=len)
