"""Penalised least squares with page effects absorbed, which every family runs on."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._columns.terms import dependent_columns
from skherd._groups import ratio, summing_matrix
from skherd._typing import Array
from skherd.reach.panel import Panel
from skherd.reach.smoothing import Reduced, Smoothed, smooth


class Weighted:
    """All that depends on the weights but not on the bin, so that bins can share it."""

    def __init__(self, panel: Panel, weights: Array | None) -> None:
        self.panel, self.weights = panel, weights
        self.unit_weight, self.cell_weight = panel.units.total(weights), panel.cells.total(weights)
        self.page_weight = np.bincount(panel.cells.page, self.cell_weight, panel.n_pages)
        self.unit_mean = self._averaging(panel.units.page, self.unit_weight)
        self.page_terms = self._averaging(panel.cells.page, self.cell_weight) @ panel.terms
        self.terms = panel.terms - self.page_terms.take(panel.cells.page, axis=0)

        gram = self.terms.T @ (self.cell_weight[:, None] * self.terms)
        raw = gram.diagonal() + self.page_weight @ self.page_terms**2
        self.dependent = dependent_columns(gram, gram.diagonal() + 1e-12 * raw)
        kept = [j for j in range(len(gram)) if j not in self.dependent]
        self.inverse = np.zeros_like(gram)
        self.inverse[np.ix_(kept, kept)] = np.linalg.inv(gram[np.ix_(kept, kept)])
        self.rank = len(kept) + np.count_nonzero(self.page_weight)

    def _averaging(self, page: Array, weight: Array) -> sparse.csc_array:
        return summing_matrix(page, self.panel.n_pages, weight / self.page_weight.take(page))

    @cached_property
    def unit_terms(self) -> Array:
        """The weighted sum of the within-page terms over each unit's rows."""
        units, cells = self.panel.units, self.panel.cells
        weights = np.ones(len(units.of_row)) if self.weights is None else self.weights
        shape = len(units.page), len(cells.page)
        pairs = sparse.coo_array((weights, (units.of_row, cells.of_row)), shape)
        return (pairs @ self.terms).reshape(shape[0], -1)

    @property
    def identified(self) -> Array:
        """Mark the terms whose effects can be told apart."""
        identified = np.ones(len(self.inverse), dtype=bool)
        for term, others in self.dependent.items():
            identified[[term, *others]] = False
        return identified

    def weigh(self, values: Array) -> Array:
        """Multiply a value of each row by the row's weight."""
        return values if self.weights is None else self.weights * values


class Spline(NamedTuple):
    """A basis evaluated at the units, and the root of its penalty."""

    basis: Array
    root: Array


class Solution(NamedTuple):
    """The coefficients, and what their errors need of the solve.

    ``within`` is the basis less its page means, and ``spline_on_terms`` its regression on the terms.
    """

    pages: Array
    terms: Array
    spline: Smoothed
    within: Array
    spline_on_terms: Array

    def link(self, panel: Panel, spline: Spline) -> Array:
        """Return the fit of each row."""
        by_cell = panel.terms @ self.terms + self.pages.take(panel.cells.page)
        return panel.to_rows(spline.basis @ self.spline.coef, by_cell)


def solve(
    data: Weighted,
    spline: Spline,
    response: Array,
    n_rows: float,
    smoothing: float | None,
    rss_offset: float = 0.0,
) -> Solution:
    """Fit one response. ``rss_offset`` turns its sum of squares into the deviance that GCV needs."""
    panel, weighted = data.panel, data.weigh(response)
    by_cell = panel.cells.total(weighted)
    by_page = np.bincount(panel.cells.page, by_cell, panel.n_pages)
    pages = ratio(by_page, data.page_weight)
    rhs = by_cell @ data.terms
    terms = data.inverse @ rhs
    if not spline.basis.size:
        nothing = Smoothed(np.empty(0), np.empty((0, 0)), data.rank, np.nan)
        return Solution(
            pages - data.page_terms @ terms, terms, nothing, spline.basis, np.empty((len(terms), 0))
        )

    # Centring the basis itself, not its cross-products, keeps slow growth above rounding error.
    page_basis = data.unit_mean @ spline.basis
    within = page_basis.take(panel.units.page, axis=0)
    np.subtract(spline.basis, within, out=within)
    gram = within.T @ (data.unit_weight[:, None] * within)
    cross = data.unit_terms.T @ within
    on_terms = data.inverse @ cross
    reduced = Reduced(
        gram=gram - cross.T @ on_terms,
        rhs=panel.units.total(weighted) @ within - terms @ cross,
        rss=weighted @ response - by_page @ pages - rhs @ terms + rss_offset,
        edf=data.rank,
        n_rows=n_rows,
        noise=1e-13 * gram.trace() + 1e-22 * data.page_weight.sum(),
    )
    smoothed = smooth(reduced, spline.root, smoothing)
    terms = terms - on_terms @ smoothed.coef
    pages = pages - data.page_terms @ terms - page_basis @ smoothed.coef
    return Solution(pages, terms, smoothed, within, on_terms)
