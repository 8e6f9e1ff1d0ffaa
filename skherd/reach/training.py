"""Fitting all bins on encoded rows, with the original weights or with a replicate's."""

from typing import Any, NamedTuple

import numpy as np

from skherd._clusters import Clusters
from skherd._columns.terms import Term
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.reach.bins import (
    BinModel,
    Inference,
    Settings,
    choose_smooth,
    complete_bin,
    solve_bin,
)
from skherd.reach.errors import jackknife_factors, rest_on_one_cluster
from skherd.reach.families import COUNT_FAMILIES
from skherd.reach.inputs import Columns
from skherd.reach.page_sums import PageSums
from skherd.reach.panel import Panel, build_panel
from skherd.reach.prediction import to_impressions
from skherd.reach.pygam_solver import check_size
from skherd.reach.solver import Weighted
from skherd.reach.spline import Smooth

_ROWS_PER_PAGE_WORTH_SUMMING = 30


class Training(NamedTuple):
    """The encoded rows. For replicates, also each bin's basis and perhaps its sums by page."""

    panel: Panel
    terms: list[Term]
    impressions: list[Array]
    clusters: Clusters
    settings: Settings
    smooths: list[Smooth | None] | None = None
    page_sums: list[PageSums] | None = None

    def for_resampling(self, weights: Array | None, clusters: Array | None) -> "Training":
        """Take sums by page, if whole pages will be resampled and one solve is enough."""
        panel, settings = self.panel, self.settings
        if (
            clusters is None
            or self.smooths is None
            or settings.use_pygam
            or settings.family in COUNT_FAMILIES
            or len(clusters) < _ROWS_PER_PAGE_WORTH_SUMMING * panel.n_pages
            or not np.array_equal(panel.cells.cluster, panel.cells.page)
            or not np.array_equal(clusters, panel.cells.page.take(panel.cells.of_row))
        ):
            return self
        data = Weighted(panel, weights)
        sums = [
            PageSums.of(data, panel.audience(d), smooth, self.impressions[d], settings.family)
            for d, smooth in enumerate(self.smooths)
        ]
        return self._replace(page_sums=sums)


def prepare(
    columns: Columns,
    impressions: dict[Any, Array],
    clusters: Clusters,
    settings: Settings,
    n_jobs: int | None,
) -> Training:
    """Check that the job can be done, and group its rows."""
    if len(columns.audiences) not in (0, 1, len(impressions)):
        raise ValueError(
            f"audience names {len(columns.audiences)} columns, but there are {len(impressions)} "
            f"columns of impressions, {list(impressions)!r:.200}. Give one for each bin, in "
            "the same order, or one for all."
        )
    if settings.use_pygam:
        width = len(columns.levels["pages"]) + len(columns.term_names()) + settings.n_knots
        check_size(len(columns.page), width)
    panel = build_panel(columns, clusters.codes, n_jobs)
    terms = [term._replace(values=np.empty(0)) for term in columns.terms]  # the panel has them
    return Training(panel, terms, list(impressions.values()), clusters, settings)


class Fitted(NamedTuple):
    """Each bin's model, with the shared part of the solve and the bases that were used."""

    bins: list[BinModel]
    data: Weighted
    smooths: list[Smooth | None]
    residuals: list[Array]


def fit_bins(
    training: Training,
    weights: Array | None,
    *,
    rows: Array | None = None,
    expected: Array | None = None,
    n_jobs: int | None = None,
) -> Fitted:
    """Fit every bin, and write the rows' expected impressions to ``expected``.

    ``rows`` marks a replicate, which gets no errors.
    """
    settings, clusters = training.settings, training.clusters
    panel = training.panel if rows is None else training.panel.take(rows)
    data, age = Weighted(panel, weights), panel.age.take(panel.cells.of_row)
    inference = None
    if rows is None and not clusters.objection:
        factors = None if settings.family in COUNT_FAMILIES else jackknife_factors(data, clusters)
        single = rest_on_one_cluster(panel, training.terms, clusters)
        inference = Inference(clusters, training.terms, single, factors)

    def fit_one(d: int) -> tuple[BinModel, Smooth | None, Array]:
        audience = panel.audience(d)
        smooth = (
            choose_smooth(panel, d, settings) if training.smooths is None else training.smooths[d]
        )
        y = training.impressions[d] if rows is None else training.impressions[d].take(rows)
        if training.page_sums is None:
            fit = solve_bin(data, audience, smooth, y, settings)
        else:
            fit = training.page_sums[d].refit(data, audience, smooth, settings)
        model = complete_bin(fit, data, audience, smooth, y, age, settings, inference)
        if expected is not None:
            to_impressions(model, settings.family, fit.link, age, expected[d])
        return model, smooth, fit.residual if clusters.kind == "row" else np.empty(0)

    fits = map_threads(fit_one, range(len(training.impressions)), n_jobs)
    models, smooths, residuals = zip(*fits, strict=True)
    return Fitted(list(models), data, list(smooths), list(residuals))
