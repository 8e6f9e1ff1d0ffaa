"""The groups of rows that count as independent."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc

from skherd._base.groups import combine, is_constant_within, one_row_each
from skherd._base.typing import Array
from skherd._tables.labels import read_labels
from skherd._tables.table import Table

ASK_FOR_POST = (
    "Rows of one post are not independent, and intervals that ignore this are too narrow. Name "
    "the column of post ids as post=."
)


class Clusters(NamedTuple):
    """Each row's cluster, and how often each cluster occurs.

    ``why_no_errors`` is a message, if rows depend on each other in groups that are not named.
    ``crossed`` is a second way in which they depend on each other. ``column`` holds their ids.
    """

    codes: Array
    copies: Array
    kind: str
    why_no_errors: str | None = None
    crossed: Array | None = None
    column: int | None = None

    @classmethod
    def of(cls, codes: Array, kind: str, why_no_errors: str | None = None) -> "Clusters":
        """Make clusters of codes without gaps."""
        return cls(codes, np.ones(int(codes.max()) + 1), kind, why_no_errors)

    @classmethod
    def of_column(cls, table: Table, position: int, kind: str) -> "Clusters":
        """Read the clusters' ids."""
        return cls.of(read_labels(table.column(position)).codes, kind)._replace(column=position)

    @classmethod
    def of_rows(cls, n_rows: int, weights: Array | None) -> "Clusters":
        """Make each row a cluster, repeated by its weight. A fraction of a row is still one."""
        copies = np.ones(n_rows) if weights is None else np.maximum(weights, 1)
        return cls(np.arange(n_rows), copies, "row")

    @property
    def together(self) -> list[int]:
        """The columns by which rows must stay in one part."""
        return [] if self.column is None else [self.column]

    def in_part(self, table: Table, weights: Array | None) -> "Clusters":
        """Return the clusters of the same kind in a part, numbered within it."""
        if self.column is not None:
            return Clusters.of_column(table, self.column, self.kind)
        if self.kind == "row":
            return Clusters.of_rows(table.n_rows, weights)
        return Clusters.of(np.zeros(table.n_rows, dtype=np.intp), self.kind, self.why_no_errors)

    @property
    def n_clusters(self) -> int:
        """The number of clusters, in the way that has fewest."""
        count = round(self.copies.sum())
        return count if self.crossed is None else min(count, int(self.crossed.max()) + 1)

    def ways(self) -> list["Clusters"]:
        """List the ways of clustering: this one, or both and then their cells."""
        if self.crossed is None:
            return [self]
        cells = combine(self.codes, self.crossed)
        return [Clusters.of(codes, self.kind) for codes in (self.codes, self.crossed, cells)]

    def count_up_to_two(self, rows: Array) -> int:
        """Count the clusters that some rows lie in, in the way that has fewest."""
        if not len(rows):
            return 0
        codes = self.codes.take(rows)
        is_several = np.ptp(codes) > 0 or self.copies[codes[0]] > 1
        return 1 + int(is_several and (self.crossed is None or np.ptp(self.crossed[rows]) > 0))


def find_unnamed_posts(
    table: Table,
    used: Iterable[int],
    terms: Sequence[Array],
    outcomes: Sequence[Array],
    residuals: Sequence[Array],
) -> str | None:
    """Describe a column without a role whose groups of rows share a term's value and their luck.

    A column that only repeats one of ``outcomes`` groups residuals too, but it is no id.
    """
    varying = [term for term in terms if term.min() < term.max()]
    for position in sorted(set(np.flatnonzero(~table.stored_sparse).tolist()) - set(used)):
        try:
            codes, levels = table.column(position).factorize(use_na_sentinel=False)
        except (TypeError, NotImplementedError):  # lists and the like are no ids
            continue
        if not 2 < len(levels) < 0.9 * len(codes):
            continue
        if levels.dtype.kind == "f" and (levels.dropna().to_numpy(float) % 1 != 0).any():
            continue
        rows = one_row_each(codes)
        if (
            any(is_constant_within(term, codes, rows) for term in varying)
            and not any(is_constant_within(outcome, codes, rows) for outcome in outcomes)
            and any(are_correlated(residual, codes) for residual in residuals)
        ):
            sign = f"Rows that share a value of column {table.names[position]!r} share their luck"
            return f"{sign}. {ASK_FOR_POST}"
    return None


def are_correlated(residuals: Array, groups: Array) -> bool:
    """Tell whether residuals clearly agree within groups, by enough to matter to an interval.

    If they are independent, the sum of their groups' squared totals has the mean ``sum(r**2)``,
    and the variance ``2 * sum(r_i**2 * r_j**2)`` over the pairs within groups. A gamma
    distribution with those moments gives the p-value.
    """
    squares = residuals * residuals
    found, mean = np.square(np.bincount(groups, residuals)).sum(), squares.sum()
    variance = 2 * (np.square(np.bincount(groups, squares)).sum() - squares @ squares)
    if found <= 1.25 * mean or variance <= 0:
        return False
    return bool(gammaincc(mean**2 / variance, found * mean / variance) < 0.001)
