"""Penalised least squares with page effects absorbed, which every family runs on.

Taking each page's mean off the response ``y``, the terms ``X`` and the spline's basis ``B`` removes
the page effects (Frisch-Waugh-Lovell). What remains needs only their cross-products.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.groups import blocks, dot, ratio, summing_matrix, weighted_gram
from skherd._base.parts import Parts
from skherd._base.typing import Array, Rows
from skherd._tables.terms import dependent_columns
from skherd.reach.panel import Panel, as_dense
from skherd.reach.smoothing import Reduced, Smoothed, smooth

_BLOCK = 8192
_WHOLE = ((slice(None), slice(None)),)


class TermSums(NamedTuple):
    """Each page's weight and its means of the terms, and the terms' cross-products about those."""

    page_weight: Array
    page_terms: Array
    gram: Array

    @classmethod
    def of(cls, parts: Parts[tuple[Panel, Array]]) -> "TermSums":
        """Add up panels, given the weight of each cell."""

        def by_page(panel: Panel, weight: Array) -> tuple[Array, Array]:
            adding = summing_matrix(panel.cells.page, panel.n_pages, weight)
            totals = as_dense(adding @ panel.terms)
            return np.bincount(panel.cells.page, weight, panel.n_pages), totals

        def gram(panel: Panel, weight: Array) -> Array:
            total = np.zeros((panel.terms.shape[1],) * 2)
            for cells in blocks(len(weight), _BLOCK):
                centred = panel.terms[cells] - means.take(panel.cells.page[cells], axis=0)
                total += weighted_gram(centred, weight[cells])
            return total

        page_weight, totals = parts.sum(lambda own: by_page(*own))
        means = ratio(totals, page_weight[:, None])
        return cls(page_weight, means, parts.sum(lambda own: gram(*own)))


class WithinPages:
    """A part's terms less their pages' means, at given weights. Bins with equal weights share it.

    ``sums`` are those of all parts, if there are others. ``root @ root.T`` is ``inverse``, which
    inverts ``gram`` but for the ``dependent`` terms.
    """

    def __init__(self, panel: Panel, weights: Array | None, sums: TermSums | None = None) -> None:
        self.panel, self.weights = panel, weights
        self.unit_weight, self.cell_weight = panel.units.total(weights), panel.cells.total(weights)
        sums = sums or TermSums.of(Parts([(panel, self.cell_weight)]))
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
        for units in blocks(len(page), _BLOCK):
            self.basis.within[units] -= means.take(page[units], axis=0)
        return self


class BinSolution(NamedTuple):
    """The coefficients. ``levels`` is each page's effect plus its mean of the spline."""

    levels: Array
    terms: Array
    spline: Smoothed
    spline_on_terms: Array
    converged: bool = True

    def link(self, panel: Panel, basis: UnitBasis) -> Array:
        """Return the fit of each row."""
        by_cell = panel.terms @ self.terms + self.levels.take(panel.cells.page)
        return panel.to_rows(basis.within @ self.spline.coef, by_cell)


class BinRegression(NamedTuple):
    """A family's last weighted solve, with its fit and its weighted working residuals.

    ``limits`` is 0 for a finite term, else -inf or inf, or NaN where even the sign is unknown.
    """

    solution: BinSolution
    data: WithinPages
    basis: UnitBasis
    link: Array
    residual: Array
    deviance: float
    null_deviance: float
    theta: float = np.nan
    limits: Array | float = 0.0


class Moments(NamedTuple):
    """The cross-products within pages, which add up over blocks of whole pages."""

    Xy: Array
    By: Array
    BB: Array
    XB: Array


class PageResponse(NamedTuple):
    """A response's weighted sums in each cell and unit.

    ``totals`` is what the part adds to the pages' means of it and of the basis, and to its squares.
    """

    by_cell: Array
    by_unit: Array
    totals: tuple[Array, Array, float]

    @classmethod
    def of(cls, rows: BinRows) -> "PageResponse":
        """Pass over the rows."""
        data, basis, y = rows
        panel, weighted = data.panel, data.weigh(y)
        by_cell = panel.cells.total(weighted)
        by_unit = panel.units.total(weighted) if basis.within.size else np.zeros(len(basis.within))
        means = ratio(np.bincount(panel.cells.page, by_cell, panel.n_pages), data.page_weight)
        return cls(by_cell, by_unit, (means, data.unit_mean @ basis.within, dot(weighted, y)))

    def moments(
        self, rows: BinRows, means: Array, groups: Iterable[tuple[slice, slice]] = _WHOLE
    ) -> Iterator[Moments]:
        """Sum over each group of cells and units, once the basis is centred.

        One centred side is enough in each product.
        """
        data, X, B = rows.data, rows.data.panel.terms, rows.basis.within
        y = self.by_cell - data.cell_weight * means.take(data.panel.cells.page)
        B_by_cell = data.units_to_cells @ B if B.size else np.empty((len(y), 0))
        for cells, units in groups:
            yield Moments(
                y[cells] @ X[cells],
                dot(self.by_unit[units], B[units]),
                weighted_gram(B[units], data.unit_weight[units]),
                X[cells].T @ B_by_cell[cells],
            )


BinSolver = Callable[[BinRows, float | None, float], BinSolution]


def solve(rows: BinRows, smoothing: float | None, offset: float) -> BinSolution:
    """Fit one response in memory. ``offset`` turns its sum of squares into a deviance, for GCV."""
    return solve_parts(rows.data, rows.basis.root, Parts([rows]), smoothing, offset)[0]


def solve_parts(
    data: WithinPages, root: Array, rows: Parts[BinRows], smoothing: float | None, offset: float = 0
) -> tuple[BinSolution, Parts[BinRows]]:
    """Fit one response, given any part's ``data``. Also return the rows with the basis centred."""
    responses = rows.map(PageResponse.of)
    means, basis_means, yy = responses.sum(attrgetter("totals"))
    rows = rows.map(lambda own: own.centre_basis(basis_means))
    moments = responses.sum(lambda response, own: next(response.moments(own, means)), rows)
    yy += offset - data.page_weight @ means**2
    return solve_moments(data, means, yy, moments, root, smoothing), rows


def solve_moments(
    data: WithinPages, means: Array, yy: float, sums: Moments, root: Array, smoothing: float | None
) -> BinSolution:
    """Partial the terms out of the spline, fit that, and then the terms and the pages."""
    terms, on_terms = data.inverse @ sums.Xy, data.inverse @ sums.XB
    rss = float(yy - sums.Xy @ terms)
    spline = Smoothed(np.empty(0), np.empty((0, 0)), rss, data.rank, np.nan)
    if len(sums.By):
        gram, rhs = sums.BB - sums.XB.T @ on_terms, sums.By - terms @ sums.XB
        noise = 1e-13 * sums.BB.trace() + 1e-22 * data.page_weight.sum()
        spline = smooth(Reduced(gram, rhs, rss, data.rank, data.n_rows, noise), root, smoothing)
        terms = terms - on_terms @ spline.coef
    return BinSolution(means - data.page_terms @ terms, terms, spline, on_terms)


def least_squares(solution: BinSolution, rows: BinRows) -> BinRegression:
    """Apply a least-squares fit to a part, whose response gives its memory to the residuals."""
    data, basis, y = rows
    link, weighted = solution.link(data.panel, basis), data.weigh(y)
    mean = data.page_weight @ (solution.levels + data.page_terms @ solution.terms) / data.n_rows
    spread = dot(weighted, y) - mean * (2 * weighted.sum() - mean * data.cell_weight.sum())
    residual = data.weigh(error := np.subtract(y, link, out=y))
    return BinRegression(solution, data, basis, link, residual, dot(residual, error), spread)
