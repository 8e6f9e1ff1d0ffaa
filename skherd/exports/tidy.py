"""From a raw export to a tidy table: with a row for each post and bin, or for each post."""

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.typing import IntoDataFrameT

from skherd._base.checks import check_limit
from skherd._base.groups import distinct_rows
from skherd._base.typing import ColumnSpec
from skherd._tables.table import Table
from skherd.exports.cleaning import MAX_BINS, CleanExport, ExportRoles, clean_export

_MAX_CELLS = 200_000_000


def tidy_export(
    export: IntoDataFrameT,
    *,
    post: ColumnSpec,
    bins: ColumnSpec,
    impressions: ColumnSpec,
    outcomes: ColumnSpec,
) -> IntoDataFrameT:
    """Clean a raw export, as Meta Ads Manager writes it, into one row per post and bin.

    Blank counts become zero, and repeated rows are added up. Totals and subtotals are found by
    their sums, and left out with a warning.

    Parameters
    ----------
    export : data frame
        Rows of posts, broken down by bin.
    post : columns
        The columns that together identify a post, with those wanted as content or controls.
    bins : columns
        The columns that together identify a bin, such as age and gender.
    impressions : column
        The number of views.
    outcomes : columns
        Counts such as clicks. Meta's ``Results`` is refused where the export shows that its type
        differs between ads.

    Returns
    -------
    data frame
        The named columns, in the library of ``export``, after two new ones: ``post`` numbers the
        posts from 0, and ``bin`` joins the bin's labels as text. A column of your own that is
        called ``post`` and tells all posts apart is kept in place of the numbers.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = [("a", "young", 9, 1), ("a", "young", 5, 2), ("b", "old", 7, None)]
    >>> export = pd.DataFrame(rows, columns=["ad", "age", "seen", "taps"])
    >>> tidy_export(export, post="ad", bins="age", impressions="seen", outcomes="taps")
       post    bin ad    age  seen  taps
    0     0  young  a  young  14.0   3.0
    1     1    old  b    old   7.0   0.0
    """
    table = Table(export)
    roles = _find_roles(table, post, bins, impressions, outcomes)
    clean = clean_export(table, roles)
    frame = nw.from_native(export, eager_only=True)
    new = {"post": clean.post, "bin": np.array(_name_bins(table, roles, clean))[clean.bin]}
    counts = {str(table.names[roles.impressions]): clean.impressions} | clean.outcomes

    post_keys = dict(zip((table.names[i] for i in roles.post), clean.keys, strict=True))
    bin_names = [table.names[i] for i in roles.bins]
    if "post" in post_keys and len(distinct_rows(post_keys["post"], [])[1]) == len(clean.post_rows):
        del new["post"]
    own_bins = [] if bin_names == ["bin"] else bin_names
    for name in new.keys() & {*post_keys, *own_bins, *counts}:
        raise ValueError(f"The result needs the name {name!r} for a new column. Rename yours.")

    parts = [
        nw.from_dict(new, backend=frame.implementation),
        nw.maybe_reset_index(frame[clean.post_rows[clean.post], roles.post]),
        *([nw.maybe_reset_index(frame[clean.bin_rows[clean.bin], roles.bins])] if own_bins else []),
        nw.from_dict(counts, backend=frame.implementation),
    ]
    return nw.concat(parts, how="horizontal").to_native()


def pivot_bins(
    export: IntoDataFrameT,
    *,
    post: ColumnSpec,
    bins: ColumnSpec,
    impressions: ColumnSpec,
    outcomes: ColumnSpec = None,
) -> tuple[IntoDataFrameT, list[str]]:
    """Turn a long export, as Meta Ads Manager writes it, into one row per post.

    It pivots what `tidy_export` returns: absent counts become zero, and bins that were never shown
    get no column. Use it where outcomes are known only in total, since it adds them up over bins.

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
        Counts to add up over the bins, such as clicks. Meta's ``Results`` is refused where the
        export shows that its type differs between ads.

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
    roles = _find_roles(table, post, bins, impressions, outcomes)
    clean = clean_export(table, roles, MAX_BINS)
    names = [
        f"{table.names[roles.impressions]}[{name}]" for name in _name_bins(table, roles, clean)
    ]
    n_posts, cure = len(clean.post_rows), "Use fewer bins, or tidy_export."
    check_limit(len(names) * n_posts, _MAX_CELLS, f"cells for {n_posts:,} posts", cure)
    spread = np.zeros((len(names), n_posts))
    spread[clean.bin, clean.post] = clean.impressions
    by_bin = {name: column for name, column in zip(names, spread, strict=True) if column.any()}
    totals = {name: np.bincount(clean.post, values) for name, values in clean.outcomes.items()}

    frame = nw.from_native(export, eager_only=True)
    keys = nw.maybe_reset_index(frame[clean.post_rows, roles.post])
    added = nw.from_dict(totals | by_bin, backend=keys.implementation)
    return nw.concat([keys, added], how="horizontal").to_native(), list(by_bin)


def _name_bins(table: Table, roles: ExportRoles, clean: CleanExport) -> list[str]:
    """Join each bin's labels, as in "18-24, female"."""
    labels = zip(*(table.column(i).iloc[clean.bin_rows] for i in roles.bins), strict=True)
    names = [", ".join(map(str, parts)) for parts in labels]
    if len(set(names)) < len(names):
        raise ValueError(
            f"Two bins are called {max(names, key=names.count)!r} once their labels are joined. "
            "Take the commas out of the labels."
        )
    return names


def _find_roles(
    table: Table, post: ColumnSpec, bins: ColumnSpec, impressions: ColumnSpec, outcomes: ColumnSpec
) -> ExportRoles:
    post_keys, bin_keys = table.select(post, "post"), table.select(bins, "bins")
    shown = table.select_one(impressions, "impressions")
    if not (table.is_frame and post_keys and bin_keys) or shown is None:
        raise ValueError(
            "An export must be a data frame, with columns for post, bins and impressions."
        )
    return ExportRoles(post_keys, bin_keys, shown, table.select(outcomes, "outcomes"))
