"""Fitting all bins on encoded rows, with the original weights or with a replicate's."""

from typing import NamedTuple

import numpy as np

from skherd._base.arrays import blocks
from skherd._base.groups import one_row_each
from skherd._base.parts import Parts
from skherd._base.threads import map_threads
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters
from skherd.reach.bins import Bin, BinSettings, SharedRows
from skherd.reach.errors import leverages
from skherd.reach.model import COUNT_FAMILIES
from skherd.reach.page_sums import PageSums
from skherd.reach.panel import Panel, as_dense
from skherd.reach.result import BinFit
from skherd.reach.spline import Smooth
from skherd.reach.within_pages import TermSums, WithinPages

_ROWS_PER_PAGE_WORTH_SUMMING = 30
_KEPT_ENTRIES = 2e7, 1e8  # as many as the terms themselves store, within this range


class PanelRows(NamedTuple):
    """A part's grouped rows, with each bin's impressions."""

    panel: Panel
    impressions: list[Array]
    weights: Array | None
    clusters: Clusters


class FittedBins(NamedTuple):
    """Each bin's fit, with the part of the solve that they share.

    ``expected`` has each bin's expected impressions, if they were asked for, and ``residuals`` its
    Pearson residuals in the first part, if the errors treat rows as independent.
    """

    bins: list[BinFit]
    data: WithinPages
    expected: Array
    residuals: list[Array]


class FirstStageProblem(NamedTuple):
    """The encoded rows, and each bin's spline. A replicate gets no errors."""

    rows: Parts[PanelRows]
    clusters: Clusters
    settings: BinSettings
    smooths: list[Smooth | None]
    page_sums: list[PageSums] | None = None
    is_replicate: bool = False

    def fit(self, n_jobs: int | None = None, *, with_expected: bool = False) -> FittedBins:
        """Fit every bin."""
        has_errors = not (self.is_replicate or self.clusters.why_no_errors)
        shared = self._shared(has_errors and self.settings.family not in COUNT_FAMILIES)
        data, n_bins = shared.first().data, len(self.smooths)
        age = shared.whole().age if with_expected else np.empty(0)
        expected = np.empty((n_bins, len(age)))

        def fit_one(d: int) -> tuple[BinFit, Array]:
            one = Bin(d, data, shared, self.smooths[d], self.settings)
            fits = Parts([self.page_sums[d].refit(one)]) if self.page_sums else one.regress()
            complete = one.complete(fits, has_errors)
            for rows in blocks(len(age)):
                expected[d, rows] = complete.model.mean(fits.whole().link[rows], age[rows])
            return complete, fits.first().pearson() if self.clusters.kind == "row" else np.empty(0)

        bins, residuals = zip(*map_threads(fit_one, range(n_bins), n_jobs), strict=True)
        return FittedBins(list(bins), data, expected, list(residuals))

    def replicate(self, weights: Array) -> "FirstStageProblem":
        """Keep the rows that have weight in a replicate."""
        panel, impressions, _, clusters = self.rows.whole()
        rows = np.flatnonzero(weights)
        shown = [y.take(rows) for y in impressions]
        drawn = PanelRows(panel.take(rows), shown, weights[rows], clusters)
        return self._replace(rows=Parts([drawn]), is_replicate=True)

    def for_resampling(self, clusters: Clusters) -> "FirstStageProblem":
        """Take sums by page, if whole pages will be resampled and one solve is enough."""
        panel, codes = self.rows.whole().panel, clusters.codes
        if (
            clusters.crossed is not None
            or self.settings.use_pygam
            or self.settings.family in COUNT_FAMILIES
            or len(codes) < _ROWS_PER_PAGE_WORTH_SUMMING * panel.n_pages
            or not np.array_equal(panel.cells.cluster, panel.cells.page)
            or not np.array_equal(codes, panel.cells.page.take(panel.cells.of_row))
        ):
            return self
        shared = self._shared(with_leverages=False)
        data = shared.whole().data
        bins = (Bin(d, data, shared, own, self.settings) for d, own in enumerate(self.smooths))
        return self._replace(page_sums=[PageSums.of(one.rows().whole()) for one in bins])

    def typical_terms(self) -> Array:
        """Return each term's median over the clusters, or over some thousands of them."""
        panel = self.rows.whole().panel
        cells = one_row_each(panel.cells.cluster)
        return np.median(as_dense(panel.terms[cells[:: 1 + len(cells) // 5000]]), axis=0)

    def _shared(self, with_leverages: bool) -> Parts[SharedRows]:
        weights = self.rows.map(lambda own: own.panel.cells.total(own.weights))
        sums = TermSums.of(self.rows.map(lambda own: own.panel), weights)

        def share(rows: PanelRows) -> SharedRows:
            panel, data = rows.panel, WithinPages(rows.panel, rows.weights, sums)
            # Least squares gives all bins the same leverages, which are kept if there is room.
            room = np.clip(panel.terms.size, *_KEPT_ENTRIES)
            is_kept = with_leverages and np.prod(panel.terms.shape) <= room
            kept = list(leverages(data, rows.clusters)) if is_kept else None
            age = panel.age.take(panel.cells.of_row)
            return SharedRows(data, rows.impressions, age, rows.clusters, kept)

        return self.rows.map(share).keep()
