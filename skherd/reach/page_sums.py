"""Refitting a least-squares bin on resampled pages, from sums taken once per page."""

from typing import NamedTuple

import numpy as np

from skherd._groups import ratio
from skherd._typing import Array
from skherd.reach.bins import Settings, spline_at
from skherd.reach.families import FamilyFit, linear_response
from skherd.reach.solver import Moments, Spline, Weighted, moments, solve_moments
from skherd.reach.spline import Smooth, evaluate, with_coefficients


class PageSums(NamedTuple):
    """One bin's moments by page, and its spline without the part that is stored by unit."""

    moments: Moments
    spline: Spline
    page_weight: Array

    @classmethod
    def of(
        cls, data: Weighted, audience: Array | None, smooth: Smooth | None, y: Array, family: str
    ) -> "PageSums":
        """Take the sums at the original weights."""
        spline = spline_at(data, audience, smooth)
        sums = moments(data, spline, linear_response(family, y), by_page=True)
        return cls(sums, Spline(np.empty((0, 0)), spline.root, spline.by_page), data.page_weight)

    def refit(
        self, data: Weighted, audience: Array | None, smooth: Smooth | None, settings: Settings
    ) -> FamilyFit:
        """Fit at weights that are the original ones times a number for each page."""
        panel, n_rows = data.panel, data.page_weight.sum()
        draws = ratio(data.page_weight, self.page_weight)
        solution = solve_moments(
            data, self.moments, draws, self.spline.root, n_rows, settings.smoothing
        )
        by_unit, coef = np.zeros(len(panel.units.page)), solution.spline.coef
        if smooth is not None and audience is not None:
            by_unit = evaluate(with_coefficients(smooth.basis, coef), audience)
        pages = solution.levels - self.spline.by_page @ coef
        link = panel.to_rows(by_unit, panel.terms @ solution.terms + pages.take(panel.cells.page))
        between = self.moments.means - data.page_weight @ self.moments.means / n_rows
        spread = draws @ self.moments.squares + data.page_weight @ between**2
        return FamilyFit(
            solution, data, self.spline, link, np.empty(0), solution.spline.rss, spread
        )
