"""Finding an export's totals and subtotals by their sums, whatever they are called.

One row may equal a sum by chance. So it is a *label*, such as Age = "All", that is put to the test:
each of its rows must equal the sum of the other rows that share its remaining labels. A label that
no other row has, such as a second "All" beside the first, stands for any.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.checks import warn
from skherd._base.groups import distinct_rows, one_row_each
from skherd._base.typing import Array

BLANK = 0
_LABELS_TRIED = 4  # a subtotal's label has all the impressions, so it is among the largest
_ROWS_TRIED = 3


class LabelledCounts(NamedTuple):
    """Rows with distinct labels.

    ``keys`` has a row of codes for each key column, and ``counts`` the impressions and then the
    outcomes. ``rows`` says where each cell is in the export.
    """

    keys: Array
    counts: Array
    rows: Array

    def take(self, chosen: Array) -> "LabelledCounts":
        """Keep the cells of a mask."""
        if chosen.all():
            return self
        return LabelledCounts(*(part.compress(chosen, axis=-1) for part in self))


class _Sums(NamedTuple):
    """What each of a label's cells would be the sum of.

    ``parts`` counts the cells with impressions, and ``unit`` is the impressions' greatest common
    divisor. ``is_everywhere`` says that the label is wherever there is something to add up.
    """

    counts: Array
    parts: Array
    unit: Array
    is_everywhere: bool


class Doubt(NamedTuple):
    """A label that may mark totals, and a row that shows it. ``is_grave`` if it surely does."""

    key: int
    row: int
    is_grave: bool

    def report(self, column: pd.Series) -> None:
        """Refuse subtotals that do not all add up, and warn of a label that might mark some."""
        start = f"Rows with {column.iloc[[self.row]].tolist()[0]!r:.60} in column {column.name!r}"
        if self.is_grave:
            raise ValueError(
                f"{start} are mostly the sums of other rows, so they look like subtotals, but row "
                f"{column.index[self.row]} is not. Drop the subtotals, or restore the rows that "
                "they add up."
            )
        warn(
            f"{start} have the impressions of other rows added up, but this may be chance, so they "
            "are kept. If they are totals, drop them."
        )


def without_totals(cells: LabelledCounts, n_post_keys: int) -> tuple[Array, list[Doubt]]:
    """Return the rows of the cells that are no totals, and the labels that remain in doubt."""
    posts, bins = np.split(cells.keys != BLANK, [n_post_keys])
    # With neither a post nor a bin, a row is a total even if rows have since been filtered out.
    is_named = np.asarray(posts.all(axis=0) | bins.any(axis=0))
    if not len(bins):  # it may be a post with a blank, unless it outweighs the others
        is_named |= posts.any(axis=0) | (cells.counts[0] < cells.counts[0, is_named].sum())
    rest = cells.take(is_named)
    while True:
        doubts = []
        for key, is_labelled in _candidates(rest):
            is_total, doubt = _judge(rest, key, is_labelled)
            if is_total.any():
                rest = rest.take(~is_total)
                break  # these rows may have hidden other totals, by doubling their sums
            doubts += [doubt] if doubt else []
        else:
            break
    return rest.rows[~_named_after_their_posts(rest, n_post_keys)], doubts


def _candidates(cells: LabelledCounts) -> Iterator[tuple[int, Array]]:
    """Yield the labels that are worth a full test, as a key and a mask."""
    shown = cells.counts[0]
    for key, codes in enumerate(cells.keys):
        sizes = np.bincount(codes, shown)
        for label in np.argsort(-sizes, kind="stable")[:_LABELS_TRIED]:
            # Each key can at most double the impressions with its subtotals.
            if label == BLANK or sizes[label] <= sizes.sum() / 2 ** (len(cells.keys) + 2):
                continue
            is_labelled = codes == label
            own, others = np.flatnonzero(is_labelled), ~is_labelled
            largest = own[np.argpartition(-shown[own], min(_ROWS_TRIED, len(own)) - 1)]
            if any(_may_be_sum(cells, cell, others) for cell in largest[:_ROWS_TRIED]):
                yield key, is_labelled
    for key, is_blank in enumerate(cells.keys == BLANK):
        if is_blank.any() and not is_blank.all():
            yield key, is_blank


def _may_be_sum(cells: LabelledCounts, cell: int, others: Array) -> bool:
    for codes in cells.keys:
        if (agrees := others & (codes == codes[cell])).any():
            others = agrees
    return bool(_equal(cells.counts[0, cell], cells.counts[0][others].sum()))


def _judge(cells: LabelledCounts, key: int, is_labelled: Array) -> tuple[Array, Doubt | None]:
    """Mark a label's cells if they are totals."""
    own, sums = cells.take(is_labelled), _sums(cells, is_labelled)
    agrees, is_total = _equal(own.counts, sums.counts), np.zeros_like(is_labelled)
    if own.keys[key, 0] == BLANK:  # which no real row may be
        is_total[is_labelled] = agrees[0]
        return is_total, None

    telling = agrees[0] & (sums.parts > 1)
    n_telling, shown = np.count_nonzero(telling), own.counts[0, telling]
    # A count of n equals a given sum about once in n times, and round counts do so more often.
    log_odds = np.log10(shown / sums.unit[telling]).sum()
    if agrees.all():
        if n_telling > 1:
            is_sure = log_odds > 6 or (sums.is_everywhere and np.log10(shown).sum() > 2)
        else:
            is_apart = len(own.rows) == 1 and _shares_no_label(cells, is_labelled)
            is_sure = sums.is_everywhere and sums.parts.max() > 2 and (is_apart or log_odds > 3)
        if is_sure:
            return is_labelled, None
    is_usual = 2 * n_telling > np.count_nonzero(telling | ~agrees[0])
    if is_usual and (n_telling > 1 or sums.is_everywhere):
        row = own.rows[np.argmin(agrees.all(axis=0))]
        return is_total, Doubt(key, int(row), bool(n_telling > 2 and log_odds > 9))
    return is_total, None


def _sums(cells: LabelledCounts, is_labelled: Array) -> _Sums:
    own, rest = cells.take(is_labelled), cells.take(~is_labelled)
    is_shared = np.array([np.isin(*pair) for pair in zip(own.keys, rest.keys, strict=True)])
    counts, (parts, unit) = np.zeros_like(own.counts), np.zeros((2, len(own.rows)))
    pattern, examples = distinct_rows(np.zeros(len(own.rows), dtype=np.intp), is_shared * 1)
    is_everywhere = False
    for number, shared in enumerate(is_shared[:, examples].T):
        group, rows = distinct_rows(np.zeros(len(cells.rows), dtype=np.intp), cells.keys[shared])
        alike, size = pattern == number, len(rows)
        ours, theirs = group[is_labelled][alike], group[~is_labelled]
        counts[:, alike] = add_up(rest.counts, theirs, size)[:, ours]
        n_parts, divisor = np.bincount(theirs, rest.counts[0] > 0, size), np.zeros(size, dtype=int)
        np.gcd.at(divisor, theirs, rest.counts[0].astype(int))
        parts[alike], unit[alike] = n_parts[ours], np.maximum(divisor[ours], 1)
        is_everywhere |= bool(np.isin(np.flatnonzero(n_parts > 1), ours).all())
    return _Sums(counts, parts, unit, is_everywhere)


def _shares_no_label(cells: LabelledCounts, is_labelled: Array) -> bool:
    """Tell whether a cell differs from all others in every key that varies, and several do."""
    varying = cells.keys[np.ptp(cells.keys, axis=1) > 0]
    return len(varying) > 1 and not (varying[:, ~is_labelled] == varying[:, is_labelled]).any()


def _named_after_their_posts(cells: LabelledCounts, n_post_keys: int) -> Array:
    """Mark a spreadsheet's subtotals, such as "spring Total", which have no bin."""
    no_bin = (cells.keys[n_post_keys:] == BLANK).all(axis=0)
    if no_bin.all() or not no_bin.any():
        return np.zeros_like(no_bin)
    rest = cells.take(~no_bin)
    sums = [np.bincount(codes, rest.counts[0]) for codes in rest.keys[:n_post_keys]]
    return no_bin & np.isin(cells.counts[0], np.concatenate(sums))


def totals_within_cells(cell: Array, counts: Array) -> Array:
    """Return the rows that add up the others of their cell, as a row for all days does.

    Their label is in a column that is no key, so they are known by being in every cell.
    """
    sizes = np.bincount(cell)
    repeated, none = np.flatnonzero(sizes > 1), np.empty(0, dtype=np.intp)
    if not len(repeated):
        return none
    sums = add_up(counts, cell, len(sizes))
    halves = np.flatnonzero(_equal(2 * counts[0], sums[0].take(cell)) & (sizes.take(cell) > 1))
    halves = halves[_equal(2 * counts[:, halves], sums[:, cell[halves]]).all(axis=0)]
    if not np.isin(repeated, cell[halves]).all():
        return none
    telling = sums[0, np.bincount(cell, counts[0] > 0) > 2] / 2
    if len(telling) < 2 or np.log10(telling).sum() <= 2:
        return none
    return halves[one_row_each(cell[halves])[repeated]]


def add_up(counts: Array, group: Array, size: int) -> Array:
    """Sum each kind of count within groups."""
    return np.array([np.bincount(group, values, size) for values in counts])


def _equal(left: Array, right: Array) -> Array:
    return np.abs(left - right) <= 1e-12 * right
