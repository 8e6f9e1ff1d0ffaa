"""Absorbing the page effects.

Taking each page's mean off the response ``y``, the terms ``X`` and the spline's basis ``B`` removes
the page effects (Frisch-Waugh-Lovell). What remains needs only their cross-products.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.arrays import BLOCK_ROWS, blocks, ratio, summing_matrix, weighted_gram
from skherd._base.parts import Parts
from skherd._base.typing import Array, Rows
from skherd._tables.terms import dependent_columns
from skherd.reach.panel import Panel, as_dense


class TermSums(NamedTuple):
    """Each page's weight and its means of the terms, and the terms' cross-products about those."""

    page_weight: Array
    page_terms: Array
    gram: Array

    @classmethod
    def of(cls, panels: Parts[Panel], weights: Parts[Array]) -> "TermSums":
        """Add up panels, given the weight of each cell."""

        def by_page(panel: Panel, weight: Array) -> tuple[Array, Array]:
            adding = summing_matrix(panel.cells.page, panel.n_pages, weight)
            return adding.sum(axis=1), as_dense(adding @ panel.terms)

        def gram(panel: Panel, weight: Array) -> Array:
            total = np.zeros((panel.terms.shape[1],) * 2)
            for cells in blocks(len(weight), BLOCK_ROWS):
                centred = panel.terms[cells] - means.take(panel.cells.page[cells], axis=0)
                total += weighted_gram(centred, weight[cells])
            return total

        page_weight, totals = panels.sum(by_page, weights)
        means = ratio(totals, page_weight[:, None])
        return cls(page_weight, means, panels.sum(gram, weights))


class WithinPages:
    """A part's terms less their pages' means, at given weights. Bins with equal weights share it.

    ``sums`` are those of all parts, if there are others. ``root @ root.T`` is ``inverse``, which
    inverts ``gram`` but for the ``dependent`` terms.
    """

    def __init__(self, panel: Panel, weights: Array | None, sums: TermSums | None = None) -> None:
        self.panel, self.weights = panel, weights
        self.unit_weight, self.cell_weight = panel.units.total(weights), panel.cells.total(weights)
        sums = sums or TermSums.of(Parts([panel]), Parts([self.cell_weight]))
        self.page_weight, self.page_terms, self.gram = sums
        gram, shares = self.gram, ratio(self.unit_weight, self.page_weight.take(panel.units.page))
        self.unit_mean = summing_matrix(panel.units.page, panel.n_pages, shares)
        raw = gram.diagonal() + self.page_weight @ self.page_terms**2
        self.dependent = dependent_columns(gram, gram.diagonal() + 1e-12 * raw)
        self.kept = kept = [j for j in range(len(gram)) if j not in self.dependent]
        self.root = np.zeros((len(gram), len(kept)))
        self.root[kept] = np.linalg.inv(np.linalg.cholesky(gram[kept][:, kept]).T)
        self.inverse = self.root @ self.root.T
        self.n_rows = self.page_weight.sum()
        self.rank = len(kept) + int(np.count_nonzero(self.page_weight))

    def reweighted(self, factors: Array) -> "WithinPages":
        """Multiply the weights, but count the rows and the degrees of freedom as before."""
        other = WithinPages(self.panel, self.weigh(factors))
        other.n_rows, other.rank = self.n_rows, self.rank
        return other

    def weigh(self, values: Array) -> Array:
        """Multiply a value of each row by the row's weight."""
        return values if self.weights is None else self.weights * values

    def centred(self, cells: Rows) -> Array:
        """Return some cells' terms, less their pages' means."""
        return self.panel.terms[cells] - self.page_terms.take(self.panel.cells.page[cells], axis=0)

    def effect(self, coef: Array) -> Array:
        """Return what coefficients add to each cell, against the mean of its page."""
        return self.panel.terms @ coef - (self.page_terms @ coef)[self.panel.cells.page]

    @cached_property
    def units_to_cells(self) -> sparse.csr_array:
        """The matrix that adds up a value of each unit over each cell's weighted rows."""
        units, cells = self.panel.units, self.panel.cells
        by_row = summing_matrix(cells.of_row, len(cells.page), self.weights).tocsr()
        parts = by_row.data, units.of_row.take(by_row.indices), by_row.indptr
        return sparse.csr_array(parts, (len(cells.page), len(units.page)))

    @property
    def identified(self) -> Array:
        """Mark the terms whose effects can be told apart."""
        identified = np.ones(len(self.inverse), dtype=bool)
        for term, others in self.dependent.items():
            identified[[term, *others]] = False
        return identified


@dataclass
class UnitBasis:
    """A spline's basis at the units, split into ``by_page`` and ``within``, and its penalty."""

    within: Array
    root: Array
    by_page: Array


class BinRows(NamedTuple):
    """A part's terms, its spline basis and its response, in one bin."""

    data: WithinPages
    basis: UnitBasis
    y: Array

    def centre_basis(self, means: Array) -> "BinRows":
        """Move each page's mean of the basis from ``within`` to ``by_page``, in place.

        Centring the basis itself, not its cross-products, keeps slow growth above rounding error.
        """
        page = self.data.panel.units.page
        self.basis.by_page = self.basis.by_page + means
        for units in blocks(len(page), BLOCK_ROWS):
            self.basis.within[units] -= means.take(page[units], axis=0)
        return self
