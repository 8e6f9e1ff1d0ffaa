"""Penalised least squares with page effects absorbed, which every family runs on.

Taking each page's mean off the response ``y``, the terms ``X`` and the spline's basis ``B`` removes
the page effects (Frisch-Waugh-Lovell). What remains needs only their cross-products.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._columns.terms import dependent_columns
from skherd._groups import blocks, cross_product, dot, ratio, summing_matrix
from skherd._typing import Array, Matrix, Rows
from skherd.reach.panel import Panel, as_dense
from skherd.reach.smoothing import Reduced, Smoothed, smooth

_BLOCK = 8192


class WithinPages:
    """The terms less their pages' means, at given weights. Bins with equal weights share it.

    ``root @ root.T`` is ``inverse``, which inverts ``gram`` but for the ``dependent`` terms.
    """

    def __init__(self, panel: Panel, weights: Array | None) -> None:
        self.panel, self.weights = panel, weights
        self.unit_weight, self.cell_weight = panel.units.total(weights), panel.cells.total(weights)
        self.page_weight = np.bincount(panel.cells.page, self.cell_weight, panel.n_pages)
        self.unit_mean = self._averaging(panel.units.page, self.unit_weight)
        self.page_terms = as_dense(
            self._averaging(panel.cells.page, self.cell_weight) @ panel.terms
        )

        self.gram = gram = np.zeros((panel.terms.shape[1],) * 2)
        for cells in blocks(len(self.cell_weight), _BLOCK):
            centred = self.centred(cells)
            gram += cross_product(centred, centred, self.cell_weight[cells])
        raw = gram.diagonal() + self.page_weight @ self.page_terms**2
        self.dependent = dependent_columns(gram, gram.diagonal() + 1e-12 * raw)
        self.kept = kept = [j for j in range(len(gram)) if j not in self.dependent]
        self.root = np.zeros((len(gram), len(kept)))
        self.root[kept] = np.linalg.inv(np.linalg.cholesky(gram[kept][:, kept]).T)
        self.inverse = self.root @ self.root.T
        self.n_rows = self.page_weight.sum()
        self.rank = len(kept) + int(np.count_nonzero(self.page_weight))

    def _averaging(self, page: Array, weight: Array) -> sparse.csc_array:
        return summing_matrix(page, self.panel.n_pages, ratio(weight, self.page_weight.take(page)))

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
    def unit_terms(self) -> Matrix:
        """The weighted sum of the terms over each unit's rows."""
        units, cells = self.panel.units, self.panel.cells
        weights = np.ones(len(units.of_row)) if self.weights is None else self.weights
        shape = len(units.page), len(cells.page)
        pairs = sparse.coo_array((weights, (units.of_row, cells.of_row)), shape)
        return (pairs @ self.panel.terms).reshape(shape[0], self.panel.terms.shape[1])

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

    def centre(self, data: WithinPages) -> None:
        """Move each page's weighted mean from one part to the other, in place.

        Centring the basis itself, not its cross-products, keeps slow growth above rounding error.
        """
        means, page = data.unit_mean @ self.within, data.panel.units.page
        self.by_page = self.by_page + means
        for units in blocks(len(page), _BLOCK):
            self.within[units] -= means.take(page[units], axis=0)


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
    """A response's page means, and its weighted sums about them in each cell and unit."""

    means: Array
    by_cell: Array
    by_unit: Array

    @classmethod
    def of(cls, data: WithinPages, basis: UnitBasis, weighted: Array) -> "PageResponse":
        """Pass over the rows, and centre the basis, if there is one, at the same weights."""
        panel, by_unit = data.panel, np.zeros(len(basis.within))
        by_cell = panel.cells.total(weighted)
        means = ratio(np.bincount(panel.cells.page, by_cell, panel.n_pages), data.page_weight)
        if basis.within.size:
            basis.centre(data)
            by_unit = panel.units.total(weighted)
        return cls(means, by_cell - data.cell_weight * means.take(panel.cells.page), by_unit)

    def moments(self, data: WithinPages, basis: UnitBasis, cells: slice, units: slice) -> Moments:
        """Sum over a block of whole pages. One centred side is enough in each product."""
        X, B = data.panel.terms[cells], basis.within[units]
        Xy = self.by_cell[cells] @ X
        if not B.shape[1]:
            return Moments(Xy, np.empty(0), np.empty((0, 0)), np.empty((len(Xy), 0)))
        X = data.unit_terms[units]
        XB = cross_product(X, B) if isinstance(X, np.ndarray) else X.T @ B
        BB = cross_product(B, B, data.unit_weight[units])
        return Moments(Xy, dot(self.by_unit[units], B), BB, XB)


Solver = Callable[[WithinPages, UnitBasis, Array, float | None, float], BinSolution]


def solve(
    data: WithinPages, basis: UnitBasis, y: Array, smoothing: float | None, offset: float
) -> BinSolution:
    """Fit one response. ``offset`` turns its sum of squares into a deviance, for GCV."""
    weighted = data.weigh(y)
    response = PageResponse.of(data, basis, weighted)
    yy = dot(weighted, y) - data.page_weight @ response.means**2 + offset
    moments = response.moments(data, basis, slice(None), slice(None))
    return solve_moments(data, response.means, yy, moments, basis.root, smoothing)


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


def least_squares(
    solver: Solver, data: WithinPages, basis: UnitBasis, y: Array, smoothing: float | None
) -> BinRegression:
    """Fit a least-squares family's response, whose memory the residuals then take over."""
    solution = solver(data, basis, y, smoothing, 0.0)
    link, weighted = solution.link(data.panel, basis), data.weigh(y)
    spread = dot(weighted, y) - weighted.sum() ** 2 / data.n_rows
    residual = data.weigh(error := np.subtract(y, link, out=y))
    return BinRegression(solution, data, basis, link, residual, dot(residual, error), spread)
