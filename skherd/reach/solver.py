"""Penalised least squares with page effects absorbed, which every family runs on."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._columns.terms import dependent_columns
from skherd._groups import blocks, cross_product, dot, ratio, summing_matrix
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

        self.gram = gram = cross_product(self.terms, self.terms, self.cell_weight)
        raw = gram.diagonal() + self.page_weight @ self.page_terms**2
        self.dependent = dependent_columns(gram, gram.diagonal() + 1e-12 * raw)
        kept = [j for j in range(len(gram)) if j not in self.dependent]
        self.inverse = np.zeros_like(gram)
        self.inverse[np.ix_(kept, kept)] = np.linalg.inv(gram[np.ix_(kept, kept)])
        self.rank = len(kept) + int(np.count_nonzero(self.page_weight))

    def _averaging(self, page: Array, weight: Array) -> sparse.csc_array:
        return summing_matrix(page, self.panel.n_pages, ratio(weight, self.page_weight.take(page)))

    def keeping(self, cells: Array) -> "Weighted":
        """Give no weight to the cells outside a mask."""
        if cells.all():
            return self
        return Weighted(self.panel, self.weigh(cells.take(self.panel.cells.of_row).astype(float)))

    def null_space(self) -> Array:
        """Return, as columns, the changes of the terms' effects that page effects can undo."""
        dependent = list(self.dependent)
        return np.eye(len(self.gram))[:, dependent] - self.inverse @ self.gram[:, dependent]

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


@dataclass
class Spline:
    """A basis at the units, split into ``by_page`` and ``within``, and its penalty's root."""

    within: Array
    root: Array
    by_page: Array

    def centre(self, data: Weighted) -> None:
        """Move each page's weighted mean from one part to the other, in place.

        Centring the basis itself, not its cross-products, keeps slow growth above rounding error.
        """
        means, page = data.unit_mean @ self.within, data.panel.units.page
        self.by_page = self.by_page + means
        for rows in blocks(len(page), 8192):
            self.within[rows] -= means.take(page[rows], axis=0)


class Solution(NamedTuple):
    """The coefficients. ``levels`` is each page's effect plus its mean of the spline."""

    levels: Array
    terms: Array
    spline: Smoothed
    spline_on_terms: Array
    converged: bool = True

    def link(self, panel: Panel, spline: Spline) -> Array:
        """Return the fit of each row."""
        by_cell = panel.terms @ self.terms + self.levels.take(panel.cells.page)
        return panel.to_rows(spline.within @ self.spline.coef, by_cell)


class Moments(NamedTuple):
    """All that a solve needs of one response.

    The first field has the page means. The rest are cross-products within pages, which add up
    over pages, with a leading axis for each page or for all together.
    """

    means: Array
    squares: Array
    by_terms: Array
    by_spline: Array
    gram: Array
    cross: Array


def moments(data: Weighted, spline: Spline, response: Array, *, by_page: bool = False) -> Moments:
    """Reduce a response to its moments. ``by_page`` needs units and cells sorted by page."""
    panel, weighted = data.panel, data.weigh(response)
    by_cell = panel.cells.total(weighted)
    means = ratio(np.bincount(panel.cells.page, by_cell, panel.n_pages), data.page_weight)
    if by_page:
        squares = (
            np.bincount(panel.cells.page, panel.cells.total(weighted * response))
            - data.page_weight * means**2
        )
        cells, units = (
            _page_slices(part.page, panel.n_pages) for part in (panel.cells, panel.units)
        )
    else:
        squares = np.array([dot(weighted, response) - data.page_weight @ means**2])
        cells = units = [slice(None)]
    by_terms = np.array([dot(by_cell[part], data.terms[part]) for part in cells])
    if not spline.root.shape[1]:
        return Moments(means, squares, by_terms, *np.empty((3, len(units), 0)))

    spline.centre(data)
    within, by_unit = spline.within, panel.units.total(weighted)
    return Moments(
        means,
        squares,
        by_terms,
        np.array([dot(by_unit[part], within[part]) for part in units]),
        np.array(
            [cross_product(within[part], within[part], data.unit_weight[part]) for part in units]
        ),
        np.array([cross_product(data.unit_terms[part], within[part]) for part in units]),
    )


def _page_slices(page: Array, n_pages: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.searchsorted(page, np.arange(n_pages + 1)))]


def solve(
    data: Weighted,
    spline: Spline,
    response: Array,
    n_rows: float,
    smoothing: float | None,
    rss_offset: float,
) -> Solution:
    """Fit one response. ``rss_offset`` turns its sum of squares into a deviance, for GCV."""
    return solve_moments(
        data,
        moments(data, spline, response),
        np.ones(1),
        spline.root,
        n_rows,
        smoothing,
        rss_offset,
    )


def solve_moments(
    data: Weighted,
    parts: Moments,
    copies: Array,
    root: Array,
    n_rows: float,
    smoothing: float | None,
    rss_offset: float = 0.0,
) -> Solution:
    """Fit from moments, counting each of their parts ``copies`` times."""
    squares, by_terms, by_spline, gram, cross = ((part.T @ copies).T for part in parts[1:])
    terms = data.inverse @ by_terms
    rss = float(squares - by_terms @ terms + rss_offset)
    smoothed = Smoothed(np.empty(0), np.empty((0, 0)), rss, data.rank, np.nan)
    on_terms = np.empty((len(terms), 0))
    if len(by_spline):
        on_terms = data.inverse @ cross
        noise = 1e-13 * gram.trace() + 1e-22 * data.page_weight.sum()
        reduced = Reduced(
            gram - cross.T @ on_terms, by_spline - terms @ cross, rss, data.rank, n_rows, noise
        )
        smoothed = smooth(reduced, root, smoothing)
        terms = terms - on_terms @ smoothed.coef
    return Solution(parts.means - data.page_terms @ terms, terms, smoothed, on_terms)
