"""Finding and reading the second stage's columns."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from skherd._clusters import MANY_PAGES, Clusters
from skherd._columns.labels import read_labels
from skherd._columns.numbers import refuse
from skherd._columns.sample import Sample
from skherd._columns.table import Table
from skherd._columns.terms import Term, count_rows, refuse_ids, term_name
from skherd._typing import Array
from skherd.engagement.content import Content
from skherd.reach import inputs as reach
from skherd.reach.regressor import EdgeRankRegressor


class Roles(NamedTuple):
    """The positions of each role's columns, the first stage's among them."""

    first: reach.Roles
    impressions: list[int]
    content: list[int]
    controls: list[int]
    cluster: int | None


def unwrap(first_stage: Any) -> EdgeRankRegressor | None:
    """Return the regressor itself, whether or not it is frozen."""
    stage = first_stage.estimator if isinstance(first_stage, FrozenEstimator) else first_stage
    if stage is not None and not isinstance(stage, EdgeRankRegressor):
        raise TypeError(
            "first_stage must be an EdgeRankRegressor, or a FrozenEstimator of one, not "
            f"{stage!r:.80}."
        )
    return stage


def find_roles(table: Table, stage: EdgeRankRegressor | None, specs: dict[str, Any]) -> Roles:
    """Find the columns, and refuse those that the two stages may not share."""
    named = stage is not None and any(getattr(stage, role) is not None for role in reach.ROLES)
    if specs["exposure"] == "predicted" and not named:
        raise ValueError(
            "Predicted exposure needs a first_stage with named roles, such as "
            "EdgeRankRegressor(page='page', post_type='type'). Pass one, or use "
            "exposure='observed'."
        )
    first = (
        stage._roles(table)
        if stage is not None and named
        else reach.Roles([], None, None, None, [], None)
    )
    impressions = table.select(specs["impressions"], "impressions")
    if not impressions:
        raise ValueError("impressions must name the columns of impressions, one for each bin.")
    if specs["post"] is not None:
        first = first._replace(post=table.select_one(specs["post"], "post"))
    cluster = table.select_one(specs["cluster"], "cluster")
    controls = table.select(_resolve_page(specs["controls"], table, first.page), "controls")
    if not named and table.positions.get("page") in controls:
        first = first._replace(page=table.positions["page"])

    taken = {i: "an id" for i in (first.post, cluster) if i is not None} | dict.fromkeys(
        controls, "a control"
    )
    taken |= dict.fromkeys(first.positions(), "in the first stage")
    _refuse_overlap(table, impressions, "impressions", taken)
    taken |= dict.fromkeys(impressions, "impressions")
    if specs["content"] is None:
        content = [i for i in range(len(table.names)) if i not in taken]
    else:
        content = table.select(specs["content"], "content")
        _refuse_overlap(table, content, "content", taken)
    return Roles(first, impressions, content, controls, cluster)


def _resolve_page(controls: Any, table: Table, page: int | None) -> Any:
    """Let "page" stand for the first stage's page column, whatever that is called."""
    if page is None or "page" in table.positions or not isinstance(controls, str | list | tuple):
        return controls
    return [
        page if key == "page" else key
        for key in ([controls] if isinstance(controls, str) else controls)
    ]


def _refuse_overlap(table: Table, positions: list[int], role: str, taken: dict[int, str]) -> None:
    for i in positions:
        if i in taken:
            raise ValueError(
                f"Column {table.names[i]!r} is {taken[i]}, so it cannot also be {role}. "
                "Give it one role."
            )


def read_controls(
    table: Table, roles: Roles, first: reach.Columns, weights: Array | None
) -> dict[int, Term]:
    """Encode the fixed effects by position: type and age, a few pages, and those named."""
    always = [i for i in (roles.first.post_type, roles.first.post_age) if i is not None]
    controls = dict(zip(always, first.terms, strict=False))
    page, pages = roles.first.page, first.levels["pages"]
    if page is not None and (page in roles.controls or 1 < len(pages) < MANY_PAGES):
        controls[page] = Term(term_name(table.names[page]), first.page, pages)
    for position in roles.controls:
        if position not in controls:
            column = table.column(position)
            codes, levels = read_labels(column)
            if levels.dtype.kind == "f":
                refuse(
                    column,
                    (levels % 1 != 0)[codes],
                    "fractions",
                    "A control is a category. List a number in content.",
                )
            refuse_ids(column.name, levels, count_rows(table.n_rows, weights))
            controls[position] = Term(term_name(column.name), codes, levels)
    return controls


def read_first_stage(sample: Sample, roles: Roles, exposure: str) -> reach.Columns:
    """Encode the first stage's columns: all of them, or those that the second stage needs."""
    used = roles.first
    if exposure != "predicted":
        used = used._replace(audience=[], covariates=[])
    return reach.read_columns(sample.table, used, sample.weights)


def read_clusters(sample: Sample, roles: Roles, first: reach.Columns) -> tuple[Clusters, Clusters]:
    """Return the clusters of the first stage and of the second."""
    default, chosen = first.clusters(sample), sample.groups
    if chosen is None and roles.cluster is not None:
        chosen = read_labels(sample.table.column(roles.cluster)).codes
    return default, default if chosen is None else Clusters.of(chosen, "cluster")


def check_content(
    content: Content, outcomes: dict[Any, Array], alpha: float, is_implicit: bool
) -> None:
    """Refuse content that is the answer itself or too wide to fit, and warn of ids among it."""
    if content.sparse is not None and alpha == 0:
        raise ValueError(
            f"{content.sparse.shape[1]:,} sparse content columns need a ridge. Set alpha above "
            "zero, such as 10."
        )
    for name, values, levels in content.terms:
        if levels is not None:
            continue
        for outcome, counts in outcomes.items():
            if (
                counts.any()
                and np.array_equal(values[:100], counts[:100])
                and np.array_equal(values, counts)
            ):
                raise ValueError(
                    f"Column {name!r} equals the outcome {outcome!r}. Drop it from X, or name "
                    "the content."
                )
        words = re.split(r"[\W_]+", name.lower())
        if is_implicit and (words[-1] == "id" or words[0] == "unnamed"):
            warnings.warn(
                f"Column {name!r}, with values such as {values[0]}, looks like an id but enters as "
                "a number, since it has no other role. Name the content, or give it as post=.",
                stacklevel=2,
            )
