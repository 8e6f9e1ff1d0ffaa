"""From a long export, with a row per post and bin, to the wide table."""

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.typing import IntoDataFrameT

from skherd._base.checks import check_limit
from skherd._base.typing import ColumnSpec
from skherd._tables.table import Table
from skherd.exports.cleaning import MAX_BINS, ExportRoles, clean_export, name_bins

_MAX_CELLS = 200_000_000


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
    roles = ExportRoles.find(table, post, bins, impressions, outcomes)
    clean = clean_export(table, roles, MAX_BINS)
    names = [f"{table.names[roles.impressions]}[{name}]" for name in name_bins(table, roles, clean)]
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
