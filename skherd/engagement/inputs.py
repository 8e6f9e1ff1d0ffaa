"""Finding and reading the second stage's columns."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from skherd._clusters import Clusters
from skherd._columns.labels import read_labels
from skherd._columns.sample import Sample
from skherd._columns.table import Table
from skherd._columns.terms import Term
from skherd._core.design import Columns, Design, build_design
from skherd._typing import Array
from skherd.engagement.content import Content, read_content
from skherd.engagement.controls import Controls
from skherd.engagement.pages import Pages
from skherd.engagement.reach_effect import ReachProblem
from skherd.engagement.text import Texts
from skherd.reach import inputs as reach
from skherd.reach.regressor import EdgeRankRegressor, roles_of


class Roles(NamedTuple):
    """The positions of each role's columns, the first stage's among them."""

    first: reach.FirstStageRoles
    impressions: list[int]
    content: list[int]
    controls: list[int]
    cluster: list[int]
    text: list[int]

    def positions(self) -> list[int]:
        """List every column that has a role."""
        return [*self.first.positions(), *(i for role in self[1:] for i in role)]


def unwrap(first_stage: Any) -> EdgeRankRegressor | None:
    """Return the regressor itself, whether or not it is frozen."""
    stage = first_stage.estimator if isinstance(first_stage, FrozenEstimator) else first_stage
    if stage is not None and not isinstance(stage, EdgeRankRegressor):
        raise TypeError(
            "first_stage must be an EdgeRankRegressor, or a FrozenEstimator of one, not "
            f"{stage!r:.80}."
        )
    return stage


def fits_first_stage(stage: EdgeRankRegressor | None, exposure: str) -> bool:
    """Tell whether an exposure uses the first stage's predictions."""
    return exposure == "predicted" or (exposure == "auto" and stage is not None)


def find_roles(table: Table, stage: EdgeRankRegressor | None, specs: dict[str, Any]) -> Roles:
    """Find the columns, and refuse those that the two stages may not share."""
    named = stage is not None and any(getattr(stage, role) is not None for role in reach.ROLES)
    if fits_first_stage(stage, specs["exposure"]) and not named:
        raise ValueError(
            "Predicted exposure needs a first_stage with named roles, such as "
            "EdgeRankRegressor(page='page', post_type='type'). Pass one, or use "
            "exposure='observed'."
        )
    first = (
        roles_of(stage, table)
        if stage is not None and named
        else reach.FirstStageRoles([], None, None, None, [], None)
    )
    impressions = table.select(specs["impressions"], "impressions")
    if not impressions:
        raise ValueError("impressions must name the columns of impressions, one for each bin.")
    if specs["post"] is not None:
        first = first._replace(post=table.select_one(specs["post"], "post"))
    cluster = table.select(specs["cluster"], "cluster")
    if len(cluster) > 2:
        raise ValueError(f"cluster must name one column or two, not {specs['cluster']!r}.")
    controls = table.select(specs["controls"], "controls")

    taken = {i: "an id" for i in (first.post, *cluster) if i is not None}
    taken |= dict.fromkeys(controls, "a control")
    taken |= dict.fromkeys(first.positions(), "in the first stage")
    _refuse_overlap(table, impressions, "impressions", taken)
    taken |= dict.fromkeys(impressions, "impressions")
    text = [] if (i := table.select_one(specs["text"], "text")) is None else [i]
    taken |= dict.fromkeys(text, "the text")
    if specs["content"] is None:
        content = [i for i in range(len(table.names)) if i not in taken and not text]
    else:
        content = table.select(specs["content"], "content")
        _refuse_overlap(table, content, "content", taken)
    return Roles(first, impressions, content, controls, cluster, text)


def _refuse_overlap(table: Table, positions: list[int], role: str, taken: dict[int, str]) -> None:
    for i in positions:
        if i in taken:
            raise ValueError(
                f"Column {table.names[i]!r} is {taken[i]}, so it cannot also be {role}. "
                "Give it one role."
            )


def read_first_stage(sample: Sample, roles: Roles, is_fitted: bool) -> reach.FirstStageColumns:
    """Encode the first stage's columns: all of them, or those that the second stage needs."""
    used = roles.first if is_fitted else roles.first._replace(audience=[], covariates=[])
    return reach.read_columns(sample.table, used, sample.weights)


def read_clusters(
    sample: Sample, roles: Roles, first: reach.FirstStageColumns, texts: Texts | None
) -> tuple[Clusters, Clusters]:
    """Return the clusters of the first stage and of the second."""
    default = first.clusters(sample)
    if sample.groups is not None:
        return default, Clusters.of(sample.groups, "cluster")
    if not roles.cluster:
        return default, default if texts is None else texts.join(default)
    codes, *crossed = (read_labels(sample.table.column(i)).codes for i in roles.cluster)
    return default, Clusters.of(codes, "cluster")._replace(crossed=next(iter(crossed), None))


class Terms(NamedTuple):
    """The encoded content and controls. ``stacked`` holds the dense content."""

    content: Content
    stacked: Columns
    controls: Controls
    first_stage: Controls
    pages: Pages | None
    vectorizer: BaseEstimator | None

    def design(self, n_intercepts: int, controls: list[Term]) -> Design:
        """Lay out the content with some controls."""
        sparse, order = self.content.sparse_part, self.content.spec.order
        return build_design(n_intercepts, self.stacked, sparse, controls, order)

    def reach_problem(self, observed: Array) -> ReachProblem:
        """Set up the regression of observed on expected total impressions."""
        own, others = self.first_stage.terms, self.controls.terms
        design = self.design(1, [*(others | own).values(), Term("reach", observed, None)])
        return ReachProblem(design, list(own.values()), self.first_stage.specs(), observed)


def read_terms(
    sample: Sample,
    roles: Roles,
    first: reach.FirstStageColumns,
    counts: dict[Any, Array],
    clusters: Clusters,
    texts: Texts | None,
    specs: dict[str, Any],
) -> Terms:
    """Encode the content and the controls."""
    table, weights, page = sample.table, sample.weights, roles.first.page
    first_stage = Controls.of_first_stage(table, first)
    by_page = specs["within_page"] or page in roles.controls
    controls = first_stage.only(["post_type", "post_age", *["page"] * by_page])
    pages = None
    if page in controls.terms and page not in roles.controls:
        post = None if roles.first.post is None else read_labels(table.column(roles.first.post))
        pages = Pages(list(controls.terms).index(page), post and post.codes)
    controls = controls.plus(table, roles.controls, weights)
    content = read_content(
        table,
        roles.content,
        specs["interactions"],
        specs["reference"],
        weights,
        controls=controls.terms,
        default_reference=partial(_first_that_serves, list(counts.values()), clusters),
        has_ridge=specs["alpha"] != 0 and texts is None,
    )
    _refuse_the_answer(content, counts)
    vectorizer = None
    if texts is not None:
        vectorizer, features = texts.fit_features(specs["vectorizer"], table.names[roles.text[0]])
        content = content.with_text(roles.text[0], features)
    stacked = Columns.of(content.dense_columns(), table.n_rows)
    return Terms(content, stacked, controls, first_stage, pages, vectorizer)


def _first_that_serves(outcomes: list[Array], clusters: Clusters, levels: Array) -> int:
    """Pick the first level that has engagement and, if any such does, several clusters."""
    n_engaged = np.sum([np.bincount(levels, counts) > 0 for counts in outcomes], axis=0)
    return int(np.argmax(2 * n_engaged + clusters.spanned_by(levels)))


def _refuse_the_answer(content: Content, outcomes: dict[Any, Array]) -> None:
    for name, values, levels in content.terms:
        for outcome, counts in outcomes.items():
            if (
                levels is None
                and np.array_equal(values[:100], counts[:100])
                and np.array_equal(values, counts)
                and counts.any()
            ):
                raise ValueError(
                    f"Column {name!r} equals the outcome {outcome!r}. Drop it from X, or name "
                    "the content."
                )
