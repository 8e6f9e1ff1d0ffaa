"""Refitting a least-squares bin on resampled pages, from sums taken once per page."""

from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from skherd._base.arrays import ratio
from skherd._base.typing import Array
from skherd.reach.bins import Bin
from skherd.reach.solver import BinRegression, Moments, PageResponse, solve_moments
from skherd.reach.within_pages import BinRows, UnitBasis


class PageSums(NamedTuple):
    """Each page's weight, mean, sum of squares and moments, and the basis by page alone."""

    weight: Array
    means: Array
    yy: Array
    moments: Moments
    basis: UnitBasis

    @classmethod
    def of(cls, rows: BinRows) -> "PageSums":
        """Take the sums at the original weights. Cells and units must be sorted by page."""
        data, basis, y = rows
        panel, response = data.panel, PageResponse.of(rows)
        means, basis_means, _ = response.totals
        rows.centre_basis(basis_means)
        squares = np.bincount(panel.cells.page, panel.cells.total(data.weigh(y * y)))
        cells, units = (
            starmap(slice, pairwise(np.searchsorted(part.page, np.arange(panel.n_pages + 1))))
            for part in (panel.cells, panel.units)
        )
        by_page = response.moments(rows, means, zip(cells, units, strict=True))
        return cls(
            data.page_weight,
            means,
            squares - data.page_weight * means**2,
            Moments(*map(np.array, zip(*by_page, strict=True))),
            UnitBasis(np.empty((0, 0)), basis.root, basis.by_page),
        )

    def refit(self, one: Bin) -> BinRegression:
        """Fit at weights that are the original ones times a number for each page."""
        data, panel, smoothing = one.data, one.data.panel, one.settings.smoothing
        draws = ratio(data.page_weight, self.weight)
        yy, sums = float(draws @ self.yy), Moments(*((part.T @ draws).T for part in self.moments))
        solution = solve_moments(data, self.means, yy, sums, self.basis.root, smoothing)
        by_unit, coef = np.zeros(len(panel.units.page)), solution.spline.coef
        if one.smooth is not None and (audience := panel.audience(one.d)) is not None:
            by_unit = one.smooth.basis.times(coef)(audience)
        pages = solution.levels - self.basis.by_page @ coef
        link = panel.to_rows(by_unit, panel.terms @ solution.terms + pages.take(panel.cells.page))
        between = self.means - data.page_weight @ self.means / data.n_rows
        rss, spread = solution.spline.rss, yy + data.page_weight @ between**2
        return BinRegression(solution, data, self.basis, link, np.empty(0), rss, spread)
