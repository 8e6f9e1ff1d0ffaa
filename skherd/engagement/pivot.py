"""From a long export, with a row per post and bin, to the wide table."""

import warnings
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skherd._columns.labels import read_combinations, read_labels
from skherd._columns.numbers import read_tallies
from skherd._columns.table import Table
from skherd._typing import Array

MAX_BINS = 1000


def pivot_bins(
    export: Any, *, post: Any, bins: Any, impressions: Any, outcomes: Any = None
) -> tuple[Any, list[str]]:
    """Turn a long export, as Meta Ads Manager writes it, into one row per post.

    Absent and blank counts become zero, repeated rows are added up, and bins that were never
    shown get no column. A totals row is left out with a warning.

    Parameters
    ----------
    export : data frame
        One row per post and bin.
    post : columns
        The columns that together identify a row of the result, content columns included.
    bins : columns
        The columns that together identify a bin, such as age and gender.
    impressions : column
        The count to spread into one column per bin.
    outcomes : columns, optional
        Counts to add up over the bins, such as clicks.

    Returns
    -------
    wide : data frame
        The ``post`` columns, the ``outcomes`` and the bins, in the library of ``export``.
    bin_columns : list of str
        The names of the bins' columns, to pass as ``impressions``.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = [("a", "young", 9, 1), ("a", "old", 5, 2), ("b", "old", 7, None)]
    >>> export = pd.DataFrame(rows, columns=["ad", "age", "seen", "taps"])
    >>> wide, shown = pivot_bins(export, post="ad", bins="age", impressions="seen", outcomes="taps")
    >>> wide
      ad  taps  seen[old]  seen[young]
    0  a   3.0        5.0          9.0
    1  b   0.0        7.0          0.0
    """
    table = Table(export)
    post_keys, bin_keys = table.select(post, "post"), table.select(bins, "bins")
    shown_at, summed = (
        table.select_one(impressions, "impressions"),
        table.select(outcomes, "outcomes"),
    )
    if not (table.is_frame and post_keys and bin_keys) or shown_at is None:
        raise ValueError(
            "pivot_bins needs a data frame, and columns for post, bins and impressions."
        )
    shown = read_tallies(table.column(shown_at), blank=0).astype(float)
    counts = {str(table.names[i]): read_tallies(table.column(i), blank=0) for i in summed}
    rows = _without_totals(table, post_keys, bin_keys, shown)
    table, shown = table.take(rows), shown[rows]
    for name, values in counts.items():
        _warn_of_excess(name, values[rows], shown, rows)

    post_of_row, post_rows = read_combinations(table, post_keys)
    bin_of_row, bin_rows = read_combinations(table, bin_keys)
    if len(bin_rows) > MAX_BINS:
        raise ValueError(
            f"Columns {[table.names[i] for i in bin_keys]} make {len(bin_rows):,} bins, and the "
            f"limit is {MAX_BINS:,}. Leave ids and dates out of bins."
        )
    labels = zip(*(table.column(i).iloc[bin_rows] for i in bin_keys), strict=True)
    names = [f"{table.names[shown_at]}[{', '.join(map(str, parts))}]" for parts in labels]
    size = len(bin_rows) * len(post_rows)
    spread = np.bincount(bin_of_row * len(post_rows) + post_of_row, shown, size).reshape(
        len(names), -1
    )
    by_bin = {name: column for name, column in zip(names, spread, strict=True) if column.any()}
    totals = {name: np.bincount(post_of_row, values[rows]) for name, values in counts.items()}

    keys = nw.maybe_reset_index(nw.from_native(export, eager_only=True)[rows[post_rows], post_keys])
    added = nw.from_dict(totals | by_bin, backend=keys.implementation)
    return nw.concat([keys, added], how="horizontal").to_native(), list(by_bin)


def _without_totals(table: Table, post_keys: list[int], bin_keys: list[int], shown: Array) -> Array:
    """Return the rows to keep.

    A totals row lacks a bin and part of a post, or it equals all the others and shares no label.
    """
    posts, bins = (
        [read_labels(table.column(i), allow_blank=True).codes for i in keys]
        for keys in (post_keys, bin_keys)
    )
    no_bin = np.all(np.less(bins, 0), axis=0)
    is_total = no_bin & (np.any(np.less(posts, 0), axis=0) | (shown == shown[~no_bin].sum()))
    largest = shown.argmax()
    is_alone = all(np.count_nonzero(codes == codes[largest]) == 1 for codes in (*posts, *bins))
    is_total[largest] |= (
        is_alone and np.count_nonzero(shown) > 3 and shown[largest] * 2 == shown.sum()
    )
    if is_total.all():
        raise ValueError(
            f"Columns {[table.names[i] for i in bin_keys]} are blank. Export with that breakdown."
        )
    if is_total.any():
        warnings.warn(
            f"Left out as totals: rows {np.flatnonzero(is_total).tolist()!r:.60}, which "
            f"hold {shown[is_total].sum():,.0f} impressions.",
            stacklevel=3,
        )
    return np.flatnonzero(~is_total)


def _warn_of_excess(name: str, counts: Array, shown: Array, rows: Array) -> None:
    """Warn if over 1% of an outcome is more than its own row's impressions, before sums hide it."""
    excess = np.maximum(counts - shown, 0)
    if excess.sum() > 0.01 * counts.sum():
        worst = excess.argmax()
        warnings.warn(
            f"Column {name!r} exceeds the impressions, most in row {rows[worst]}: "
            f"{counts[worst]:g} against {shown[worst]:g}. Check that row for a blank or a typo.",
            stacklevel=3,
        )
