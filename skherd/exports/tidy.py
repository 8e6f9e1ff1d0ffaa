"""From a raw export to a table with one row per post and bin."""

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.typing import IntoDataFrameT

from skherd._base.groups import distinct_rows
from skherd._base.typing import ColumnSpec
from skherd._tables.table import Table
from skherd.exports.cleaning import ExportRoles, clean_export, name_bins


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
    roles = ExportRoles.find(table, post, bins, impressions, outcomes)
    clean = clean_export(table, roles)
    frame = nw.from_native(export, eager_only=True)
    new = {"post": clean.post, "bin": np.array(name_bins(table, roles, clean))[clean.bin]}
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
