"""Encoding the second stage's content and controls, for the whole table and for its parts."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.design import Columns, Design, build_design
from skherd._tables.clusters import Clusters
from skherd._tables.labels import match_labels
from skherd._tables.references import LevelRows, default_reference
from skherd._tables.sample import Sample
from skherd._tables.table import Table
from skherd._tables.terms import Term
from skherd.engagement.content import Content, match_content, read_content
from skherd.engagement.controls import Controls
from skherd.engagement.inputs import Roles
from skherd.engagement.text import Texts
from skherd.reach.inputs import FirstStageColumns


class OutcomeRows(NamedTuple):
    """Some rows, with their counts and their clusters."""

    sample: Sample
    counts: dict[Hashable, Array]
    clusters: Clusters

    @classmethod
    def of(cls, sample: Sample, clusters: Clusters) -> "OutcomeRows":
        """Read the counts."""
        return cls(sample, {name: y.astype(float) for name, y in sample.counts().items()}, clusters)

    def in_part(self, part: Sample) -> "OutcomeRows":
        """Read a part's rows, with clusters of the same kind."""
        if part is self.sample:
            return self
        return OutcomeRows.of(part, self.clusters.in_part(part.table, part.weights))


class Terms(NamedTuple):
    """The encoded content and controls. ``stacked`` holds the dense content."""

    content: Content
    stacked: Columns
    controls: Controls
    first_stage: Controls
    vectorizer: BaseEstimator | None

    def in_part(self, table: Table) -> "Terms":
        """Encode a part's rows by the same levels."""
        content = match_content(table, self.content.spec, self.vectorizer)
        stacked = Columns.of(content.dense_columns(), table.n_rows, self.stacked)
        controls, first_stage = self.controls.in_part(table), self.first_stage.in_part(table)
        return Terms(content, stacked, controls, first_stage, self.vectorizer)

    def design(self, n_bins: int, like: Design | None = None) -> Design:
        """Lay out the terms of the engagement model."""
        return self._design(n_bins, list(self.controls.terms.values()), like)

    def reach_design(self, like: Design | None = None) -> Design:
        """Lay out those of the effects on reach, with a last slope that is yet to be filled in."""
        place = Term("reach", np.full(self.stacked.values.shape[1], 0.5), None)
        controls = self.controls.terms | self.first_stage.terms
        return self._design(1, [*controls.values(), place], like)

    def _design(self, n_intercepts: int, controls: list[Term], like: Design | None) -> Design:
        sparse, order = self.content.sparse_part, self.content.spec.order
        return build_design(n_intercepts, self.stacked, sparse, controls, order, like)


def read_terms(
    outline: OutcomeRows,
    parts: Parts[OutcomeRows],
    roles: Roles,
    first: FirstStageColumns,
    texts: Texts | None,
    specs: Mapping[str, Any],
) -> Terms:
    """Encode the content and the controls of the rows that show all their levels."""
    table, weights = outline.sample.table, outline.sample.weights
    first_stage = Controls.of_first_stage(table, first)
    by_page = specs["within_page"] or roles.first.page in roles.controls
    controls = first_stage.only(["post_type", "post_age", *["page"] * by_page])
    controls = controls.plus(table, roles.controls, weights)
    content = read_content(
        table,
        roles.content,
        specs["interactions"],
        specs["reference"],
        weights,
        controls=controls.terms,
        default_reference=partial(_default_reference, parts),
        has_ridge=specs["alpha"] != 0 and texts is None,
    )
    _refuse_the_answer(content, outline.counts)
    vectorizer = None
    if texts is not None:
        vectorizer, features = texts.fit_features(specs["vectorizer"], table.names[roles.text[0]])
        content = content.with_text(roles.text[0], features)
    stacked = Columns.of(content.dense_columns(), table.n_rows)
    return Terms(content, stacked, controls, first_stage, vectorizer)


def _default_reference(parts: Parts[OutcomeRows], position: int, levels: Array) -> int:
    def of_part(part: OutcomeRows) -> LevelRows:
        codes = match_labels(part.sample.table.column(position), levels)
        return LevelRows(codes, list(part.counts.values()), part.clusters)

    return default_reference(parts.map(of_part).keep(), len(levels))


def _refuse_the_answer(content: Content, outcomes: dict[Hashable, Array]) -> None:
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
