"""The steps of a fit, from the caller's table to the result."""

from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from skherd._base.threads import map_threads, threads_for
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters, find_unnamed_posts
from skherd._tables.sample import Sample
from skherd._tables.source import Source
from skherd._tables.terms import LevelRows, default_reference
from skherd.reach.bins import BinSettings
from skherd.reach.inputs import FirstStageColumns, FirstStageRoles, match_columns, read_columns
from skherd.reach.model import COUNT_FAMILIES
from skherd.reach.panel import build_panel
from skherd.reach.problem import FirstStageProblem, FittedBins, PanelRows
from skherd.reach.pygam_solver import check_size
from skherd.reach.result import FirstStageFit

Read: TypeAlias = tuple[FirstStageColumns, Clusters]


class _Encoded(NamedTuple):
    columns: FirstStageColumns
    impressions: list[Array]
    weights: Array | None
    clusters: Clusters


def fit_first_stage(
    source: Source,
    roles: FirstStageRoles,
    settings: BinSettings,
    n_jobs: int | None,
    read: Read | None,
) -> tuple[FirstStageProblem, FittedBins, FirstStageFit]:
    """Fit every bin. The columns and the clusters may have been ``read`` already."""
    if settings.family in COUNT_FAMILIES or settings.use_pygam:
        source.require_memory("A count family, or pyGAM,", "Use the default family and solver")
    labels = roles.page, roles.post_type, roles.post_age
    sample = source.outline(labels, roles.covariates, [*roles.audience, roles.post])
    if read is not None:
        columns, clusters = read
    else:
        columns = read_columns(sample.table, roles, sample.weights)
        clusters = sample.groups or columns.clusters(sample)
    names, layout = [column.name for column in sample.y], columns.layout
    if len(roles.audience) not in (0, 1, len(names)):
        raise ValueError(
            f"audience names {len(roles.audience)} columns, but there are {len(names)} columns of "
            f"impressions, {names!r:.200}. Give one for each bin, in the same order, or one for "
            "all."
        )

    def encode(part: Sample) -> _Encoded:
        shown = list(part.counts().values())
        if part is sample:
            return _Encoded(columns, shown, part.weights, clusters)
        own = clusters.in_part(part.table, part.weights)
        return _Encoded(match_columns(part.table, layout), shown, part.weights, own)

    def group(part: _Encoded) -> PanelRows:
        panel = build_panel(part.columns.with_references(references), part.clusters.codes, n_jobs)
        return PanelRows(panel, *part[1:])

    used = range(len(source.header.names)) if clusters.kind == "row" else roles.positions()
    samples = source.parts(used, clusters.together)
    n_jobs = None if samples.is_lazy else threads_for(source.n_rows, n_jobs)
    encoded = samples.map(encode).keep()
    references = [
        0 if levels is None else default_reference(encoded.map(partial(_levels, j)), len(levels))
        for j, levels in enumerate(layout.levels)
    ]
    if settings.use_pygam:
        check_size(source.n_rows, len(layout.pages) + sum(layout.widths) + settings.n_knots)
    rows = encoded.map(group).keep()
    del encoded  # which frees what it keeps on disk
    panels = rows.map(lambda part: part.panel)
    smooths = map_threads(lambda d: settings.smooth(panels, d), range(len(names)), n_jobs)
    problem = FirstStageProblem(rows, clusters, settings, smooths)
    fitted = problem.fit(n_jobs, with_expected=read is not None and not rows.is_lazy)

    if clusters.kind == "row":
        part = encode(first := samples.first())
        values, shown = [term.values for term in part.columns.terms], part.impressions
        why = find_unnamed_posts(first.table, roles.positions(), values, shown, fitted.residuals)
        problem = problem._replace(clusters=clusters._replace(why_no_errors=why))
    is_unbounded = ~np.isfinite([fit.effects.coef for fit in fitted.bins]) & fitted.data.identified
    final = columns.with_references(references)
    terms = [name for term in final.terms for name in term.names()]
    why = problem.clusters.why_no_errors
    fit = FirstStageFit(final.layout, terms, names, fitted.bins, sample.is_flat, why, is_unbounded)
    return problem, fitted, fit


def _levels(term: int, part: _Encoded) -> LevelRows:
    return LevelRows(part.columns.terms[term].values, part.impressions, part.clusters)
