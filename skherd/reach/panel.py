"""Rows grouped so that no design matrix is ever built row by row.

Within a page, many rows share an audience (they fall on one day) or share their type and age.
Rows of the first kind form a *unit*, and of the second a *cell*. The spline is evaluated once per
unit and the other terms once per cell; a row is just a pair of codes.
"""

from functools import partial, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.arrays import blocks, summing_matrix
from skherd._base.groups import combine, compact, distinct_rows
from skherd._base.threads import map_threads
from skherd._base.typing import Array, Matrix
from skherd.reach.inputs import FirstStageColumns

_MAX_ENTRIES = 5 * 10**8
_FEW_INDICATORS = 40  # more are stored sparsely, which changes no result


class Grouping(NamedTuple):
    """Each row's group, and each group's page and cluster."""

    of_row: Array
    page: Array
    cluster: Array

    def take(self, rows: Array) -> tuple["Grouping", Array]:
        """Keep the given rows. Also return which groups remain."""
        of_row, kept = compact(self.of_row.take(rows), len(self.page))
        return Grouping(of_row, self.page.take(kept), self.cluster.take(kept)), kept

    def total(self, values: Array | None) -> Array:
        """Sum a value of each row, or count the rows, within each group."""
        totals = np.zeros(len(self.page))  # np.bincount would stall the other bins' threads
        np.add.at(totals, self.of_row, 1.0 if values is None else np.asarray(values, dtype=float))
        return totals


class Panel(NamedTuple):
    """Units with their audiences (none, one, or one per bin), and cells with their terms."""

    units: Grouping
    audiences: list[Array]
    cells: Grouping
    terms: Matrix
    age: Array
    n_ages: int
    n_pages: int

    def audience(self, bin_number: int) -> Array | None:
        """Return each unit's audience in a bin."""
        return self.audiences[bin_number % len(self.audiences)] if self.audiences else None

    def take(self, rows: Array) -> "Panel":
        """Keep the given rows, with pages and levels numbered as before."""
        (units, kept_units), (cells, kept_cells) = self.units.take(rows), self.cells.take(rows)
        audiences = [audience.take(kept_units) for audience in self.audiences]
        terms, age = self.terms[kept_cells], self.age.take(kept_cells)
        return Panel(units, audiences, cells, terms, age, self.n_ages, self.n_pages)

    def to_rows(self, by_unit: Array, by_cell: Array) -> Array:
        """Add a value of each unit to a value of each cell."""
        return by_unit.take(self.units.of_row) + by_cell.take(self.cells.of_row)


def build_panel(columns: FirstStageColumns, cluster: Array, n_jobs: int | None) -> Panel:
    """Group the rows."""
    page, audiences, terms = columns.page, columns.audiences, columns.terms
    nest = page if cluster is page else combine(cluster, page)
    # The total moves when almost any bin does, which leaves the bins themselves little to split.
    total = [reduce(iadd, audiences, np.zeros(len(page)))] if len(audiences) > 1 else []
    (unit, unit_rows), (cell, cell_rows) = map_threads(
        partial(distinct_rows, nest), [total + audiences, [t.values for t in terms]], n_jobs
    )
    return Panel(
        Grouping(unit, page[unit_rows], cluster[unit_rows]),
        map_threads(lambda audience: audience.take(unit_rows).astype(float), audiences, n_jobs),
        Grouping(cell, page[cell_rows], cluster[cell_rows]),
        _term_matrix(columns, cell_rows),
        columns.age[cell_rows],
        columns.layout.n_ages,
        len(columns.layout.pages),
    )


def _term_matrix(columns: FirstStageColumns, rows: Array) -> Matrix:
    """Give each number a column, and each level but a category's reference."""
    pages, widths = columns.layout.pages, columns.layout.widths
    n_terms, n_numbers = sum(widths), sum(term.levels is None for term in columns.terms)
    is_sparse = n_terms > _FEW_INDICATORS + 4 * n_numbers
    n_entries = len(rows) * (4 * n_numbers if is_sparse else n_terms)
    if max(n_entries, 3 * len(pages) * n_terms) > _MAX_ENTRIES:
        raise ValueError(
            f"The first stage has {n_terms:,} terms, most from column "
            f"{columns.terms[np.argmax(widths)].name!r}: too many for {len(rows):,} distinct rows "
            f"on {len(pages):,} pages, as the limit is {_MAX_ENTRIES:,} entries. Merge rare "
            "values, or leave it out."
        )

    if is_sparse:
        parts = [
            values[:, None] if levels is None else summing_matrix(values, len(levels)).T[:, 1:]
            for _, values, levels in (term.take(rows) for term in columns.terms)
        ]
        return sparse.hstack(parts, format="csr", dtype=float)
    matrix = np.empty((len(rows), n_terms))
    for part in blocks(len(rows)) if n_terms else ():
        own = [column for term in columns.terms for column in term.take(rows[part]).columns()]
        matrix[part] = np.transpose(own)
    return matrix


def as_dense(matrix: Matrix) -> Array:
    """Return a matrix as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
