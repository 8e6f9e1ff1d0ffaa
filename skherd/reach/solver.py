"""Penalised least squares within pages, which every family runs on."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from skherd._base.arrays import dot, ratio, weighted_gram
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd.reach.panel import Panel
from skherd.reach.smoothing import Reduced, Smoothed, smooth
from skherd.reach.within_pages import BinRows, UnitBasis, WithinPages

_WHOLE = ((slice(None), slice(None)),)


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

    def pearson(self) -> Array:
        """Return the residuals in standard deviations, up to a factor."""
        return ratio(self.residual, np.sqrt(self.data.weigh(np.ones(len(self.residual)))))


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
