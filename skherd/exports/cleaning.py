"""Cleaning a long export into one row per post and bin."""

from typing import NamedTuple

import numpy as np

from skherd._base.checks import check_limit, warn
from skherd._base.groups import distinct_rows
from skherd._base.typing import Array
from skherd._tables.labels import read_labels
from skherd._tables.numbers import read_counts, read_tallies
from skherd._tables.table import Table
from skherd.exports.result_types import refuse_mixed_results
from skherd.exports.totals import BLANK, LabelledCounts, add_up, totals_within_cells, without_totals

MAX_BINS = 1000


class ExportRoles(NamedTuple):
    """The positions of each role's columns."""

    post: list[int]
    bins: list[int]
    impressions: int
    outcomes: list[int]
    spend: int | None = None


class CleanExport(NamedTuple):
    """One row per post and bin, sorted by both.

    ``post`` and ``bin`` are codes without gaps. ``post_rows`` and ``bin_rows`` give, for each
    code, a row of the export that has its labels. ``keys`` has the codes of each post column.
    """

    post: Array
    bin: Array
    impressions: Array
    outcomes: dict[str, Array]
    post_rows: Array
    bin_rows: Array
    keys: Array
    spend: Array | None


def clean_export(table: Table, roles: ExportRoles, max_bins: float = np.inf) -> CleanExport:
    """Read blank counts as zero, leave out totals, and add up repeated rows."""
    key_columns, n_post_keys = [*roles.post, *roles.bins], len(roles.post)
    table.refuse_two_roles([*key_columns, roles.impressions, *roles.outcomes, roles.spend])
    counted = roles.impressions, *roles.outcomes
    counts = np.array([read_tallies(table.column(i), blank=0) for i in counted], dtype=float)
    keys = np.array([read_labels(table.column(i), allow_blank=True).codes for i in key_columns])
    keys += 1  # which makes a blank BLANK
    bin_names = [table.names[i] for i in roles.bins]
    if roles.bins and (keys[n_post_keys:] == BLANK).all():
        raise ValueError(f"Columns {bin_names} are blank. Export with that breakdown.")

    cell, rows = distinct_rows(keys[0], keys[1:])
    is_kept = np.ones(table.n_rows, dtype=bool)
    is_kept[totals_within_cells(cell, counts)] = False
    cells = LabelledCounts(keys.take(rows, axis=1), add_up(counts * is_kept, cell, len(rows)), rows)
    real_rows, doubts = without_totals(cells, n_post_keys)
    for doubt in doubts:
        doubt.report(table.column(key_columns[doubt.key]))
    is_real = np.bincount(cell.take(real_rows), minlength=len(rows)) > 0
    is_kept &= is_real.take(cell)
    cells = cells.take(is_real)

    kept = table if is_kept.all() else table.take(np.flatnonzero(is_kept))
    for key in np.flatnonzero((cells.keys == BLANK).any(axis=1)):
        read_labels(kept.column(key_columns[key]))  # refuses the blank
    refuse_mixed_results(kept, roles.outcomes, key_columns)
    if len(totals := np.flatnonzero(~is_kept & counts.any(axis=0))):
        warn(
            f"Left out as totals: rows {totals[:30].tolist()!r:.60}, which hold "
            f"{counts[0, totals].sum():,.0f} impressions."
        )
    names = [str(table.names[i]) for i in roles.outcomes]
    for name, values in zip(names, counts[1:], strict=True):
        _warn_of_excess(name, values * is_kept, counts[0])

    post_keys, bin_keys = np.split(cells.keys, [n_post_keys])
    post, post_cells = distinct_rows(np.zeros_like(cells.rows), post_keys)
    bins, bin_cells = distinct_rows(np.zeros_like(cells.rows), bin_keys)
    cure = "Leave ids and dates out of bins."
    check_limit(len(bin_cells), max_bins, f"bins in columns {bin_names}", cure)
    spend = None
    if roles.spend is not None:  # which is rounded, so it has no say in what is a total
        amounts = read_counts(table.column(roles.spend), blank=0)
        spend = np.bincount(cell, amounts * is_kept)[is_real]
    outcomes = dict(zip(names, cells.counts[1:], strict=True))
    examples = cells.rows[post_cells], cells.rows[bin_cells]
    return CleanExport(post, bins, cells.counts[0], outcomes, *examples, post_keys, spend)


def _warn_of_excess(name: str, counts: Array, shown: Array) -> None:
    """Warn if over 1% of an outcome is more than its own row's impressions, before sums hide it."""
    excess = np.maximum(counts - shown, 0)
    if excess.sum() > 0.01 * counts.sum():
        worst = excess.argmax()
        warn(
            f"Column {name!r} exceeds the impressions, most in row {worst}: "
            f"{counts[worst]:g} against {shown[worst]:g}. Check that row for a blank or a typo."
        )
