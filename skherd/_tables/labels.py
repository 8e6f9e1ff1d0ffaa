"""Columns read as labels: ids, categories and choices."""

import re
from collections.abc import Hashable
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from skherd._base.checks import warn
from skherd._base.groups import compact, is_sorted
from skherd._base.typing import Array
from skherd._tables.numbers import holds_numbers, read_counts, refuse, refuse_containers

_INSTANT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?(?P<zone>[-+]\d\d:\d\d|Z)?)?")


class Labels(NamedTuple):
    """A column as positions in its sorted distinct values; a blank is -1."""

    codes: Array
    levels: Array

    @classmethod
    def single(cls, n_rows: int) -> "Labels":
        """Stand in for a column that was not named: all rows are alike."""
        return cls(np.zeros(n_rows, dtype=np.intp), np.zeros(1, dtype=int))


def read_labels(column: pd.Series, *, allow_blank: bool = False) -> Labels:
    """Encode a column, in a way that depends on neither its storage nor its row order."""
    codes, levels = _factorize(column)
    # Blank text sorts first.
    while len(levels) and isinstance(levels[0], str) and not levels[0].strip():
        codes, levels = np.maximum(codes - 1, -1), levels[1:]
    if not allow_blank and codes.min() < 0:
        cure = "Give the blanks a label, such as fillna('unknown'), or drop those rows."
        refuse(column, codes < 0, "a blank (NaN)", cure)
    if levels.dtype.kind == "f":
        levels = _whole_numbers(column, levels)
    elif levels.dtype == object:
        warn_of_near_duplicates(column.name, levels)
    return Labels(codes, levels)


def _factorize(column: pd.Series) -> tuple[Array, Array]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        values = column.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < len(values) and high < 2**63:
            codes, used = compact(np.subtract(values, low, dtype=np.intp), high - low + 1)
            return codes, used + low
    try:
        codes, found = column.factorize()
    except (TypeError, NotImplementedError):
        refuse_containers(column)
        raise
    levels = plain_array(found)
    if levels.dtype.kind == "f" and (is_nan := np.isnan(levels)).any():
        # Arrow and masked columns tell NaN from a blank.
        kept = np.append(np.where(is_nan, -1, np.cumsum(~is_nan) - 1), -1)
        codes, levels = kept.take(codes), levels[~is_nan]
    if levels.dtype.kind in "mM":
        # One unit, so that the same times have the same names.
        usual = levels.astype(f"{levels.dtype.kind}8[us]")
        levels = usual if (usual.astype(levels.dtype) == levels).all() else levels
    kind = infer_dtype(levels)
    if kind.startswith("mixed") and any(isinstance(level, str) for level in levels):
        is_text = np.array([isinstance(value, str) for value in column])
        bad = is_text if is_text.mean() < 0.5 else ~is_text & (codes >= 0)
        refuse(column, bad, "a mix of text and other values", "Make them alike with astype(str).")
    order = np.argsort(levels, kind="stable")
    if levels.dtype == object and kind != "string":
        # Intervals, periods and the like are kept as text, so that saved models stay plain.
        levels = np.array([str(level) for level in levels], dtype=object)
    if is_sorted(order):
        return codes, levels
    rank = np.full(len(levels) + 1, -1)
    rank[order] = np.arange(len(levels))
    return rank.take(codes), levels[order]


def plain_array(values: object) -> Array:
    """Return labels as a NumPy array of numbers, booleans or Python objects."""
    array = np.asarray(values)
    if array.dtype.kind == "U":
        return array.astype(object)
    if array.dtype == object and holds_numbers(pd.Series(array.ravel())):
        typed = np.array(array.tolist())
        return typed if typed.dtype.kind in "biuf" else array
    return array


def _whole_numbers(column: pd.Series, levels: Array) -> Array:
    if np.isinf(levels).any():
        refuse(column, np.isinf(column.to_numpy(float)), "an infinite label", "Correct it.")
    if (levels != np.rint(levels)).any():
        return levels
    exact_up_to = 2.0 ** (np.finfo(levels.dtype).nmant + 1)
    if (np.abs(levels) > exact_up_to).any():
        is_long = np.abs(column.to_numpy(float, na_value=0)) > exact_up_to
        cure = "Read the column as text or integers (dtype=str or 'Int64') from the start."
        refuse(column, is_long, "ids too long for floating point, which merges them", cure)
    return levels.astype(np.int64)


def warn_of_near_duplicates(name: Hashable, levels: Array) -> None:
    """Warn of labels that differ only in case, spaces, a full stop or their Unicode form."""
    if infer_dtype(levels) != "string":
        return
    folded = [" ".join(normalize("NFKC", level).casefold().split()).rstrip(".") for level in levels]
    if len(set(folded)) < len(folded):
        twin = folded[int(np.argmax(pd.Index(folded).duplicated()))]
        first, second, *_ = (a for a, b in zip(levels, folded, strict=True) if b == twin)
        warn(
            f"Column {name!r} has labels that differ only in case, spaces, dots or encoding, such "
            f"as {first!a:.60} and {second!a:.60}. They count as different. To merge them, use "
            ".str.normalize('NFKC').str.strip(' .').str.lower()."
        )


def locate(name: Hashable, labels: Array, known: Array) -> Array:
    """Find each label among those seen in ``fit``; a new one is -1."""
    if (positions := _locate_times(name, labels, known)) is not None:
        return positions
    if len(labels) and (infer_dtype(labels) == "string") != (infer_dtype(known) == "string"):
        raise ValueError(
            f"Column {name!r} holds {labels[:1].tolist()[0]!r}, but in fit it held values such "
            f"as {known[:1].tolist()[0]!r}. Store both as text or both as numbers."
        )
    if {labels.dtype.kind, known.dtype.kind} == {"b", "i"}:
        labels, known = labels.astype(int), known.astype(int)
    positions = pd.Index(known).get_indexer(labels)
    if (positions < 0).any() and known.dtype == object:
        warn_of_near_duplicates(name, np.concatenate([known, labels[positions < 0]]))
    return positions


def _locate_times(name: Hashable, labels: Array, known: Array) -> Array | None:
    """Match times as instants, whatever their zone or unit. Return ``None`` for other labels."""
    if (theirs := _as_instants(known)) is None or (ours := _as_instants(labels)) is None:
        return None
    if (ours.tz is None) != (theirs.tz is None):
        here, there = ("without", "with") if ours.tz is None else ("with", "without")
        raise ValueError(
            f"Column {name!r} holds times {here} a zone, but in fit it held times {there} one. "
            "Store both alike, with .dt.tz_localize()."
        )
    return theirs.get_indexer(ours) if theirs.is_unique else None


def _as_instants(levels: Array) -> pd.DatetimeIndex | None:
    """Read levels that are times. Those with a zone, and dates, are kept as text."""
    if levels.dtype.kind == "M":
        return pd.DatetimeIndex(levels)
    first = _INSTANT.fullmatch(levels[0]) if len(levels) and isinstance(levels[0], str) else None
    if first is None:
        return None
    instants = pd.to_datetime(levels, format="ISO8601", utc=True, errors="coerce")
    if instants.hasnans:
        return None
    return instants if first["zone"] else instants.tz_localize(None)


def match_labels(column: pd.Series, known: Array, *, allow_new: bool = False) -> Array:
    """Encode a column by the levels seen in ``fit``; a new label is -1, or an error."""
    codes, levels = read_labels(column)
    positions = locate(column.name, levels, known).take(codes)
    if not allow_new and positions.min() < 0:
        cure = f"Use one of {known[:10].tolist()!r:.300}, or fit on data that has it."
        refuse(column, positions < 0, "a value that fit never saw", cure)
    return positions


def read_ages(column: pd.Series) -> Labels:
    """Encode post ages, given as numbers or as durations."""
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    return read_labels(pd.Series(read_counts(column), name=column.name, copy=False))


def check_level_count(name: Hashable, levels: Array, limit: float, cure: str) -> None:
    """Refuse a column with more levels than a model can hold, before memory is taken."""
    if len(levels) > limit:
        raise ValueError(
            f"Column {name!r} has {len(levels):,} different values, such as "
            f"{levels[:1].tolist()[0]!r:.60}, and the limit is {int(limit):,}. {cure}"
        )
