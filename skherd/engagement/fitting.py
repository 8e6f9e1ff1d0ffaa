"""The steps of a fit, from the caller's table to the result."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.ridge import count_terms
from skherd._tables.clusters import Clusters, row_copies
from skherd._tables.fitting import check_columns
from skherd._tables.labels import read_labels
from skherd._tables.source import Source
from skherd.engagement import inputs
from skherd.engagement.diagnostics import warn_of_excess, warn_of_ids, why_rows_depend
from skherd.engagement.exposure import Exposure
from skherd.engagement.luck import Luck
from skherd.engagement.outcome import Fitted, Start
from skherd.engagement.prediction import Forecaster, expected_impressions, read_impressions
from skherd.engagement.problem import EncodedRows, EngagementProblem, Settings, with_mix
from skherd.engagement.reach_effect import ReachProblem, ReachRows
from skherd.engagement.replicates import Resampler
from skherd.engagement.result import EngagementFit, Layout
from skherd.engagement.terms import OutcomeRows, Terms, read_terms
from skherd.engagement.text import Texts
from skherd.reach.regressor import EdgeRankRegressor, fit_source

_LUCK_ROWS = 10_000


def fit_engagement(
    source: Source, specs: Mapping[str, Any], *, pool: bool = False
) -> tuple[Forecaster, Resampler]:
    """Fit both stages, given the estimator's parameters. ``pool`` puts all bins in one."""
    exposure, n_jobs = specs["exposure"], specs["n_jobs"]
    has_stage = inputs.fits_first_stage(inputs.unwrap(specs["first_stage"]), exposure)
    stage = clone(specs["first_stage"], safe=False)
    roles = inputs.find_roles(source.header, inputs.unwrap(stage), specs)
    stage = stage if has_stage else None
    if roles.text:
        source.require_memory("text=", "Code the text into columns of content")
    if len(roles.cluster) > 1:
        source.require_memory("Clustering by two columns", "Name the second as a control")

    # Read the levels, the clusters and the terms from the outline.
    sample = roles.outline(source)
    first = inputs.read_first_stage(sample, roles, has_stage)
    texts = Texts.read(sample.table.column(roles.text[0])) if roles.text else None
    first_clusters, clusters = inputs.read_clusters(sample, roles, first, texts)
    outline = OutcomeRows.of(sample, clusters)
    columns = range(len(source.header.names)) if clusters.kind == "row" else roles.positions()
    parts = source.parts([*columns, roles.first.post], clusters.together).map(outline.in_part)
    terms = read_terms(outline, parts, roles, first, texts, specs)

    # Fit the first stage, unless it is frozen.
    first_problem, expected = None, None
    if isinstance(stage, EdgeRankRegressor):
        check_columns(stage, source.header.data)
        shown = source.with_outcomes(roles.impressions)
        first_problem, expected = fit_source(
            stage, shown, roles.first, stage.n_jobs or n_jobs, (first, first_clusters)
        )

    # Encode each part by those terms, and fit the second stage.
    is_pooled, has_reach = pool or exposure == "pooled", has_stage and exposure == "auto"
    encoder = _Encoder(
        roles,
        outline,
        terms,
        terms.design(1 if is_pooled else len(roles.impressions)),
        terms.reach_design() if has_reach else None,
        partial(expected_impressions, stage, len(roles.impressions), n_jobs) if stage else None,
        expected,
    )
    if any(design and design.has_long_solves for design in (encoder.design, encoder.reach)):
        source.require_memory("Several controls of over 1,000 levels", "Keep one such control")
    layout = Layout(
        "observed" if exposure == "auto" and not has_stage else exposure,
        roles.impressions,
        terms.content.spec,
        terms.controls.specs(),
        list(outline.counts),
        sample.is_flat,
    )
    added = [None if i in roles.controls else role for i, _, role in layout.controls]
    alpha = specs["alpha"] or ("auto" if texts else 0)
    problem = EngagementProblem(
        *with_mix(parts.map(encoder.encode).keep()),
        source.n_rows,
        encoder.design,
        layout,
        terms.content.names(sample.table, terms.vectorizer),
        added.index("page") if "page" in added else None,
        encoder.reach and ReachProblem(encoder.reach, terms.first_stage.specs()),
        Settings(specs["dispersion"], specs["bin_alpha"], alpha),
    )
    warn_of_excess(problem.rows)
    result, outcomes = problem.fit(not clusters.why_no_errors, n_jobs)

    clusters = _diagnose(encoder, parts, outcomes)
    result = result._replace(why_no_errors=clusters.why_no_errors)
    forecaster = Forecaster(result, stage, terms.vectorizer, n_jobs)
    if not pool:
        forecaster = forecaster._replace(fit=_with_luck(forecaster, parts, problem, outcomes))
    starts = [Start(own.coef, own.near.sums) for own in outcomes]
    return forecaster, Resampler(problem, clusters, starts, first_problem)


class _Encoder(NamedTuple):
    """Encodes a part as the outline was. ``expected`` is the first stage's, if it is at hand."""

    roles: inputs.Roles
    outline: OutcomeRows
    terms: Terms
    design: Design
    reach: Design | None
    predict_stage: partial[Array] | None
    expected: Array | None

    def terms_of(self, part: OutcomeRows) -> Terms:
        return self.terms if part is self.outline else self.terms.in_part(part.sample.table)

    def encode(self, part: OutcomeRows) -> EncodedRows:
        table, weights, ways = part.sample.table, part.sample.weights, part.clusters.ways()
        terms, design, reach = self.terms_of(part), self.design, self.reach
        if part is not self.outline:
            design = terms.design(design.n_intercepts, design)
            reach = reach and terms.reach_design(reach)
        expected = self.expected
        if expected is None and self.predict_stage is not None:
            expected = self.predict_stage(table)
        shown = expected
        if shown is None or reach is not None:
            shown = read_impressions(table, self.roles.impressions)
        exposure, reach_rows = Exposure.of(shown, design.n_intercepts), None
        if reach is not None and expected is not None:
            own = list(terms.first_stage.terms.values())
            reach_rows = ReachRows(reach, own, exposure.total, expected.sum(axis=0), weights, ways)
        column = self.roles.first.post
        post = None if column is None else read_labels(table.column(column)).codes
        return EncodedRows(design, part.counts, exposure, weights, ways, post, reach_rows)


def _diagnose(encoder: _Encoder, parts: Parts[OutcomeRows], outcomes: list[Fitted]) -> Clusters:
    """Look for misread columns in the first part. Return the clusters, as it shows them."""
    part, clusters = parts.first(), encoder.outline.clusters
    table, content = part.sample.table, encoder.terms_of(part).content
    fits = [(outcome.likelihood.parts.first(), outcome.rates.first()) for outcome in outcomes]
    warn_of_ids(table, content, fits, part.clusters)
    if clusters.kind != "row":
        return clusters
    why = why_rows_depend(table, encoder.roles.positions(), content, fits)
    return clusters._replace(why_no_errors=why)


def _with_luck(
    forecaster: Forecaster,
    parts: Parts[OutcomeRows],
    problem: EngagementProblem,
    fits: list[Fitted],
) -> EngagementFit:
    """Measure how far some thousands of the rows fell from their predictions."""
    share = min(_LUCK_ROWS / problem.n_rows, 1)
    is_as_fitted = forecaster.first_stage is None or (problem.page, problem.reach) == (None, None)

    def compare(part: OutcomeRows, encoded: EncodedRows, *rates: Array) -> Array:
        n_rows = part.sample.table.n_rows
        rows = np.sort(np.random.default_rng(0).choice(n_rows, int(np.ceil(share * n_rows)), False))
        if is_as_fitted:
            means = np.array([rate[rows] for rate in rates]) * encoded.exposure.total[rows]
        else:
            means = forecaster(part.sample.table.take(rows)).counts
        counts = [own[rows] for own in part.counts.values()]
        return np.vstack([part.sample.all_weights()[rows], *counts, means])

    def count_posts(part: EncodedRows) -> float:
        if part.post is not None:
            return part.post.max() + 1
        return len(part.exposure.total) if part.weights is None else row_copies(part.weights).sum()

    found = np.hstack(parts.collect(compare, problem.rows, *(own.rates for own in fits)))
    n_posts, outcomes = problem.rows.sum(count_posts), []
    by_outcome = zip(forecaster.fit.outcomes, fits, *np.split(found[1:], 2), strict=True)
    for fit, fitted, counts, mean in by_outcome:
        n_terms = min(count_terms(fitted.near.system), 0.8 * n_posts)
        outcomes.append(fit._replace(luck=Luck.of(counts, mean, found[0], n_posts, n_terms)))
    return forecaster.fit._replace(outcomes=outcomes)
