"""Finding and reading the second stage's columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from sklearn.frozen import FrozenEstimator

from skherd._tables.clusters import Clusters
from skherd._tables.sample import Sample
from skherd._tables.source import Source
from skherd._tables.table import Table
from skherd.engagement.text import Texts
from skherd.reach import inputs as reach
from skherd.reach.regressor import EdgeRankRegressor, roles_of

Specs: TypeAlias = Mapping[str, Any]  # the estimator's parameters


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

    def outline(self, source: Source) -> Sample:
        """Return rows that show all the levels of the terms."""
        first = self.first
        labels = [first.page, first.post_type, first.post_age, *self.controls]
        others = [*first.audience, *self.impressions, first.post, *self.cluster]
        return source.outline(labels, [*self.content, *first.covariates], others)


def unwrap(first_stage: object) -> EdgeRankRegressor | None:
    """Return the regressor itself, whether or not it is frozen."""
    stage = first_stage.estimator if isinstance(first_stage, FrozenEstimator) else first_stage
    if stage is not None and not isinstance(stage, EdgeRankRegressor):
        raise TypeError(
            "first_stage must be an EdgeRankRegressor, or a FrozenEstimator of one, not "
            f"{stage!r:.80}."
        )
    return stage


def find_roles(table: Table, stage: EdgeRankRegressor | None, specs: Specs, is_used: bool) -> Roles:
    """Find the columns, and refuse those that the two stages may not share."""
    named = stage is not None and any(getattr(stage, role) is not None for role in reach.ROLES)
    if is_used and not named:
        raise ValueError(
            "Predicted exposure needs a first_stage with named roles, such as "
            "EdgeRankRegressor(page='page', post_type='type'). Pass one, or use "
            "exposure='observed'."
        )
    no_roles = reach.FirstStageRoles([], None, None, None, [], None)
    first = roles_of(stage, table) if stage is not None and named else no_roles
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


def read_clusters(
    sample: Sample, roles: Roles, first: reach.FirstStageColumns, texts: Texts | None
) -> tuple[Clusters, Clusters]:
    """Return the clusters of the first stage and of the second."""
    default = first.clusters(sample)
    if sample.groups is not None:
        return default, sample.groups
    if not roles.cluster:
        return default, default if texts is None else texts.join(default)
    first_way, *crossed = (Clusters.of_column(sample.table, i, "cluster") for i in roles.cluster)
    return default, first_way._replace(crossed=crossed[0].codes if crossed else None)
