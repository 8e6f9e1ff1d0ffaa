"""Columns read as numbers, counts, weights or times."""

import re
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from skherd._base.checks import warn
from skherd._base.typing import Array

_NUMBER = re.compile(r"\s*[-+]?[$€£]?\s?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%kKM$€£]?\s*")
_DATE = re.compile(
    r"\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}\b|\d{1,2}:\d\d"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}\b|[A-Za-z]{3,9}\.? \d{1,2}, \d{4}\b).{0,22}"
)
_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIME_KINDS = {"datetime", "datetime64", "date"}


def refuse(column: pd.Series, bad: Array, problem: str, cure: str) -> NoReturn:
    """Raise an error that names the column, its first bad value and the cure."""
    row = int(np.argmax(bad))
    value = column.iloc[row : row + 1].tolist()[0]
    raise ValueError(
        f"Column {column.name!r} has {problem}: {value!r:.60} in row {column.index[row]} "
        f"({np.count_nonzero(bad)} of {len(column)} rows). {cure}"
    )


def refuse_containers(column: pd.Series) -> None:
    """Refuse cells that hold lists or dicts."""
    for value in column:
        if isinstance(value, list | dict | set | np.ndarray):
            raise TypeError(
                f"Column {column.name!r} holds {value!r:.60}, but each cell of this argument must "
                "be a string or a number. Spread it over several columns."
            )


def holds_numbers(column: pd.Series) -> bool:
    """Tell whether a column is numbers or booleans, and not declared categorical."""
    if column.dtype == object:
        return infer_dtype(column) in _NUMERIC_KINDS
    return column.dtype.kind in "biuf" or str(column.dtype).startswith("decimal")


def refuse_disguised_text(column: pd.Series, levels: Array) -> None:
    """Refuse text that is mostly numbers or dates, so that it never becomes categories."""
    sample = [str(level) for level in levels[:: len(levels) // 200 + 1]]
    for pattern, problem, cure in (
        (_DATE, "times stored as text", "Make a number of it, such as days since the start."),
        (_NUMBER, "numbers stored as text", _TEXT_CURE),
    ):
        matches = [level for level in sample if pattern.fullmatch(level)]
        if 2 * len(matches) > len(sample):
            bad = column.astype(str).isin([max(matches, key=len)]).to_numpy()
            refuse(column, bad, problem, f"{cure} If they are labels, use astype('category').")


_TEXT_CURE = "Convert it with pd.to_numeric, or read the file with thousands= and decimal=."


def read_numbers(column: pd.Series, *, blank: float | None = None) -> Array:
    """Return finite numbers, without a copy where the column is a plain array."""
    values = _to_numbers(column)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        if np.isinf(values).any():
            refuse(column, np.isinf(values), "an infinite value", "Correct or drop those rows.")
        if blank is None:
            cure = "Fill the blanks, with fillna(0) if they mean zero, or drop those rows."
            refuse(column, np.isnan(values), "a blank (NaN)", cure)
        values = np.where(np.isnan(values), blank, values)
    return values


def _to_numbers(column: pd.Series) -> Array:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy()
        return values.view(np.uint8) if values.dtype == bool else values
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if not holds_numbers(column):
        _refuse_non_numbers(column)
    if infer_dtype(column) == "integer" and not column.hasnans:
        # Floats would merge integers of more than 15 digits.
        low, high = column.min(), column.max()
        if low >= -(2**63) and high < 2**63:
            return column.to_numpy(dtype=np.int64)
        if low >= 0 and high < 2**64:
            return column.to_numpy(dtype=np.uint64)
    return column.to_numpy(dtype=float, na_value=np.nan)


def _refuse_non_numbers(column: pd.Series) -> None:
    present = column.notna().to_numpy()
    if not present.any():
        return
    refuse_containers(column)
    is_text = np.array([isinstance(value, str) for value in column])
    if not is_text.any():
        refuse(column, present, f"{infer_dtype(column)} values", "Convert it to real numbers.")
    unreadable = is_text & pd.to_numeric(column.astype(object), errors="coerce").isna().to_numpy()
    bad = unreadable if unreadable.any() else is_text
    refuse(column, bad, "text where numbers are needed", _TEXT_CURE)


def read_counts(column: pd.Series, *, blank: float | None = None) -> Array:
    """Return finite, non-negative numbers."""
    values = read_numbers(column, blank=blank)
    if values.min() < 0:
        cure = "Negative values in data cannot be counts: correct them, or clip(lower=0)."
        refuse(column, values < 0, "a negative count", cure)
    return values


def read_tallies(column: pd.Series, *, blank: float | None = None) -> Array:
    """Return counts of things that happened, which rates must not pass for."""
    values = read_counts(column, blank=blank)
    if values.dtype.kind == "f" and (fractional := values != np.rint(values)).any():
        cure = "If they are rates, multiply them by the impressions and round."
        if values.max() <= 1:
            refuse(column, fractional, "rates where counts are needed", cure)
        warn(
            f"Column {column.name!r} has fractions, such as {values[fractional][0]:.6g}, where "
            f"counts are expected. {cure} If the file writes 1.234 for 1234, read it with "
            "thousands='.'."
        )
    return values


def read_times(column: pd.Series) -> tuple[Array, str]:
    """Return numbers that sort as the times do, and the kind of clock they are on."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.hasnans:
        refuse(column, column.isna().to_numpy(), "a blank time (NaN)", "Fill or drop those rows.")
    if holds_numbers(column):
        times = read_numbers(column)
        if times.dtype.kind == "f" and column.dtype.kind != "f":
            _refuse_merged_times(column, times)
        return times, "numbers"
    if column.dtype.kind == "m":
        return column.to_numpy(dtype="timedelta64[ns]").view(np.int64), "durations"
    if column.dtype.kind != "M" and infer_dtype(column) not in _TIME_KINDS:
        cure = "Text does not sort as time does: convert it with pd.to_datetime(..., format=...)."
        refuse(column, np.ones(len(column), dtype=bool), "times stored as text", cure)
    zoned = getattr(column.iloc[0], "tzinfo", None) is not None
    instants = pd.DatetimeIndex(pd.to_datetime(column, utc=True, cache=False)).as_unit("ns")
    return instants.asi8, f"datetimes {'with' if zoned else 'without'} a zone"


def _refuse_merged_times(column: pd.Series, times: Array) -> None:
    merged = pd.Series(times).duplicated().to_numpy() & ~column.duplicated().to_numpy()
    if merged.any():
        cure = "Subtract the first time from all, or store them as 64-bit integers."
        refuse(column, merged, "times too long for floating point, which merges them", cure)
