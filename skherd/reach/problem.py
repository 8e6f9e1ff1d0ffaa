"""Fitting all bins on encoded rows, with the original weights or with a replicate's."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._clusters import Clusters
from skherd._groups import blocks, one_row_each
from skherd._summary import Estimates
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.reach.bins import Bin, BinSettings
from skherd.reach.errors import leverages, robust_errors
from skherd.reach.inputs import FirstStageColumns
from skherd.reach.model import COUNT_FAMILIES, response
from skherd.reach.page_sums import PageSums
from skherd.reach.panel import Panel, as_dense, build_panel
from skherd.reach.pygam_solver import check_size
from skherd.reach.result import BinFit
from skherd.reach.solver import WithinPages
from skherd.reach.spline import Smooth

_ROWS_PER_PAGE_WORTH_SUMMING = 30


class FittedBins(NamedTuple):
    """Each bin's fit, with the part of the solve that they share.

    ``expected`` has each bin's expected impressions, if they were asked for, and ``residuals`` its
    weighted residuals, if the errors treat rows as independent.
    """

    bins: list[BinFit]
    data: WithinPages
    expected: Array
    residuals: list[Array]


class FirstStageProblem(NamedTuple):
    """The encoded rows, and each bin's impressions and spline. A replicate gets no errors."""

    panel: Panel
    impressions: list[Array]
    weights: Array | None
    clusters: Clusters
    settings: BinSettings
    smooths: list[Smooth | None]
    page_sums: list[PageSums] | None = None
    is_replicate: bool = False

    @classmethod
    def of(
        cls,
        columns: FirstStageColumns,
        impressions: list[Array],
        weights: Array | None,
        clusters: Clusters,
        settings: BinSettings,
        n_jobs: int | None,
    ) -> "FirstStageProblem":
        """Group the rows, and place the knots."""
        panel = build_panel(columns, clusters.codes, n_jobs)
        if settings.use_pygam:
            check_size(len(columns.page), panel.n_pages + panel.terms.shape[1] + settings.n_knots)
        smooths = map_threads(lambda d: settings.smooth(panel, d), range(len(impressions)), n_jobs)
        return cls(panel, impressions, weights, clusters, settings, smooths)

    def fit(self, n_jobs: int | None = None, *, with_expected: bool = False) -> FittedBins:
        """Fit every bin."""
        panel, clusters, n_bins = self.panel, self.clusters, len(self.impressions)
        data, age = WithinPages(panel, self.weights), panel.age.take(panel.cells.of_row)
        has_errors = not (self.is_replicate or clusters.why_no_errors)
        # Least squares gives all bins the same leverages, which are kept if the terms are dense.
        is_shared = self.settings.family not in COUNT_FAMILIES and not sparse.issparse(panel.terms)
        shared = list(leverages(data, clusters)) if has_errors and is_shared else None
        expected = np.empty((n_bins * with_expected, len(age)))

        def fit_one(d: int) -> tuple[BinFit, Array]:
            one = self._bin(data, d)
            if self.page_sums is None:
                fit = one.regress()
            else:
                basis, smoothing = one.smooth and one.smooth.basis, self.settings.smoothing
                fit = self.page_sums[d].refit(data, one.audience, basis, smoothing)
            if has_errors:
                errors = robust_errors(
                    fit, clusters.copies, shared or leverages(fit.data, clusters)
                )
            else:
                terms, unknown = fit.solution.terms, np.nan * fit.solution.spline.inverse
                errors = Estimates.without_errors(terms), unknown
            complete = one.complete(fit, age, errors)
            for rows in blocks(len(age)) if with_expected else ():
                expected[d, rows] = complete.model.mean(fit.link[rows], age[rows])
            return complete, fit.residual if clusters.kind == "row" else np.empty(0)

        bins, residuals = zip(*map_threads(fit_one, range(n_bins), n_jobs), strict=True)
        return FittedBins(list(bins), data, expected, list(residuals))

    def replicate(self, weights: Array) -> "FirstStageProblem":
        """Keep the rows that have weight in a replicate."""
        rows = np.flatnonzero(weights)
        return self._replace(
            panel=self.panel.take(rows),
            impressions=[y.take(rows) for y in self.impressions],
            weights=weights[rows],
            is_replicate=True,
        )

    def for_resampling(self, clusters: Array | None) -> "FirstStageProblem":
        """Take sums by page, if whole pages will be resampled and one solve is enough."""
        cells, family = self.panel.cells, self.settings.family
        if (
            clusters is None
            or self.settings.use_pygam
            or family in COUNT_FAMILIES
            or len(clusters) < _ROWS_PER_PAGE_WORTH_SUMMING * self.panel.n_pages
            or not np.array_equal(cells.cluster, cells.page)
            or not np.array_equal(clusters, cells.page.take(cells.of_row))
        ):
            return self
        data = WithinPages(self.panel, self.weights)
        bins = (self._bin(data, d) for d in range(len(self.impressions)))
        sums = [PageSums.of(data, one.basis(), response(family, one.y)) for one in bins]
        return self._replace(page_sums=sums)

    def typical_terms(self) -> Array:
        """Return each term's median over the clusters, or over some thousands of them."""
        cells = one_row_each(self.panel.cells.cluster)
        return np.median(as_dense(self.panel.terms[cells[:: 1 + len(cells) // 5000]]), axis=0)

    def _bin(self, data: WithinPages, d: int) -> Bin:
        return Bin(
            data, self.impressions[d], self.panel.audience(d), self.smooths[d], self.settings
        )
