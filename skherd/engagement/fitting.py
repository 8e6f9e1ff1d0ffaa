"""The steps of a fit, from the caller's table to the result."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.objective import Part
from skherd._core.ridge import count_terms
from skherd._tables.clusters import Clusters
from skherd._tables.fitting import check_columns
from skherd._tables.labels import read_labels
from skherd._tables.source import Source
from skherd.engagement.content import match_content
from skherd.engagement.controls import describe_controls, first_stage_controls, match_controls
from skherd.engagement.diagnostics import warn_of_excess, warn_of_ids, why_rows_depend
from skherd.engagement.inputs import Roles, Specs, find_roles, read_clusters, unwrap
from skherd.engagement.luck import Luck
from skherd.engagement.outcome import Fitted
from skherd.engagement.prediction import Forecaster, expected_impressions
from skherd.engagement.problem import EngagementProblem, Resampler, Settings
from skherd.engagement.reach_effect import LogRatio, ReachEffects
from skherd.engagement.result import EngagementFit, Layout
from skherd.engagement.rows import EncodedRows, Exposure, read_impressions, with_mix
from skherd.engagement.terms import Designs, OutcomeRows, Terms, read_terms
from skherd.engagement.text import Texts
from skherd.reach.inputs import read_columns
from skherd.reach.regressor import fit_source

_LUCK_ROWS = 10_000


def fit_engagement(source: Source, specs: Specs, pool: bool) -> tuple[Forecaster, Resampler]:
    """Fit both stages, given the estimator's parameters. ``pool`` puts all bins in one."""
    exposure, n_jobs = specs["exposure"], specs["n_jobs"]
    stage = unwrap(clone(specs["first_stage"], safe=False))
    has_stage = exposure == "predicted" or (exposure == "auto" and stage is not None)
    roles = find_roles(source.header, stage, specs, has_stage)
    stage = stage if has_stage else None
    if roles.text:
        source.require_memory("text=", "Code the text into columns of content")
    if len(roles.cluster) > 1:
        source.require_memory("Clustering by two columns", "Name the second as a control")

    # Read the levels, the clusters and the terms from the outline.
    sample = roles.outline(source)
    used = roles.first if has_stage else roles.first._replace(audience=[], covariates=[])
    table, first = sample.table, read_columns(sample.table, used, sample.weights)
    texts = Texts.read(table.column(roles.text[0])) if roles.text else None
    first_clusters, clusters = read_clusters(sample, roles, first, texts)
    outline = OutcomeRows.of(sample, clusters)
    columns = range(len(source.header.names)) if clusters.kind == "row" else roles.positions()
    parts = source.parts([*columns, roles.first.post], clusters.together).map(outline.in_part)
    terms = read_terms(outline, parts, roles, first_stage_controls(table, first), specs)
    vectorizer = None
    if texts is not None:
        vectorizer, features = texts.fit_features(specs["vectorizer"], table.names[roles.text[0]])
        terms = terms._replace(content=terms.content.with_text(roles.text[0], features))

    # Fit the first stage, unless it is frozen.
    first_problem, expected = None, None
    if stage is not None and not isinstance(specs["first_stage"], FrozenEstimator):
        check_columns(stage, source.header.data)
        shown = source.with_outcomes(roles.impressions)
        first_problem, expected = fit_source(stage, shown, n_jobs, (first, first_clusters))

    # Encode each part by those terms, and fit the second stage.
    n_bins, has_reach = len(roles.impressions), has_stage and exposure == "auto"
    n_intercepts = 1 if pool or exposure == "pooled" else n_bins
    design, reach = designs = terms.designs(table.n_rows, n_intercepts, has_reach, None)
    if any(own and own.has_long_solves for own in designs):
        source.require_memory("Several controls of over 1,000 levels", "Keep one such control")
    predict_stage = partial(expected_impressions, stage, n_bins, n_jobs) if stage else None
    encoder = _Encoder(roles, outline, terms, designs, predict_stage, expected, n_jobs)
    layout = Layout(
        "observed" if exposure == "auto" and not has_stage else exposure,
        roles.impressions,
        terms.content.spec,
        describe_controls(terms.controls, roles.first),
        list(outline.counts),
        sample.is_flat,
    )
    added = [None if i in roles.controls else role for i, _, role in layout.controls]
    alpha = specs["alpha"] or ("auto" if texts else 0)
    problem = EngagementProblem(
        *with_mix(parts.map(encoder.encode).keep()),
        source.n_rows,
        design,
        layout,
        terms.content.names(table, vectorizer),
        added.index("page") if "page" in added else None,
        reach and ReachEffects(reach, describe_controls(terms.first_stage, roles.first)),
        Settings(specs["dispersion"], specs["bin_alpha"], alpha),
    )
    warn_of_excess(problem.rows)
    result, outcomes = problem.fit(not clusters.why_no_errors, n_jobs)

    clusters = _diagnose(encoder, parts, outcomes)
    result = result._replace(why_no_errors=clusters.why_no_errors)
    forecaster = Forecaster(result, stage, vectorizer, n_jobs)
    if not pool:
        forecaster = forecaster._replace(fit=_with_luck(forecaster, parts, problem, outcomes))
    starts = [own.near.sums or own.coef for own in outcomes]
    return forecaster, Resampler(problem, clusters, starts, first_problem)


class _Encoder(NamedTuple):
    """Encodes a part as the outline was. ``expected`` is the first stage's, if it is at hand."""

    roles: Roles
    outline: OutcomeRows
    terms: Terms
    designs: Designs
    predict_stage: partial[Array] | None
    expected: Array | None
    n_jobs: int | None

    def terms_of(self, part: OutcomeRows) -> Terms:
        if part is self.outline:
            return self.terms
        table, (content, *controls) = part.sample.table, self.terms
        specs = (describe_controls(own, self.roles.first) for own in controls)
        content = match_content(table, content.spec, vectorizer=None)  # text is only in memory
        return Terms(content, *(match_controls(table, own) for own in specs))

    def encode(self, part: OutcomeRows) -> EncodedRows:
        table, weights, ways = part.sample.table, part.sample.weights, part.clusters.ways()
        terms, (design, reach), expected = self.terms_of(part), self.designs, self.expected
        if part is not self.outline:
            n_bins, has_reach = design.n_intercepts, reach is not None
            design, reach = terms.designs(table.n_rows, n_bins, has_reach, self.designs)
        if expected is None and self.predict_stage is not None:
            expected = self.predict_stage(table)
        shown = expected
        if shown is None or reach is not None:
            shown = read_impressions(table, self.roles.impressions)
        exposure, reach_rows = Exposure.of(shown, design.n_intercepts), None
        if reach is not None and expected is not None:
            model = LogRatio(exposure.total, expected.sum(axis=0), list(terms.first_stage.values()))
            reach_rows = Part(model, reach, weights, ways, self.n_jobs)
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
    model: Forecaster, parts: Parts[OutcomeRows], problem: EngagementProblem, fits: list[Fitted]
) -> EngagementFit:
    """Measure how far some thousands of the rows fell from their predictions."""
    share = min(_LUCK_ROWS / problem.n_rows, 1)
    is_as_fitted = model.first_stage is None or (problem.page, problem.reach) == (None, None)

    def compare(part: OutcomeRows, encoded: EncodedRows, *rates: Array) -> Array:
        n_rows = part.sample.table.n_rows
        rows = np.sort(np.random.default_rng(0).choice(n_rows, int(np.ceil(share * n_rows)), False))
        if is_as_fitted:
            means = np.array([rate[rows] for rate in rates]) * encoded.exposure.total[rows]
        else:
            means = model(part.sample.table.take(rows)).counts
        counts = [own[rows] for own in part.counts.values()]
        return np.vstack([part.sample.all_weights()[rows], *counts, means])

    def count_posts(part: EncodedRows) -> float:
        if part.post is not None:
            return part.post.max() + 1
        return part.weigh(np.ones(len(part.exposure.total))).clip(1).sum()

    found = np.hstack(parts.collect(compare, problem.rows, *(own.rates for own in fits)))
    n_posts, outcomes = problem.rows.sum(count_posts), []
    by_outcome = zip(model.fit.outcomes, fits, *np.split(found[1:], 2), strict=True)
    for fit, fitted, counts, mean in by_outcome:
        n_terms = min(count_terms(fitted.near.system), 0.8 * n_posts)
        outcomes.append(fit._replace(luck=Luck.of(counts, mean, found[0], n_posts, n_terms)))
    return model.fit._replace(outcomes=outcomes)
