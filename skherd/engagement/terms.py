"""Encoding the second stage's content and controls, for the whole table and for its parts."""

from collections.abc import Hashable
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.design import Columns, Design, build_design
from skherd._tables.clusters import Clusters
from skherd._tables.labels import match_labels
from skherd._tables.sample import Sample
from skherd._tables.terms import LevelRows, Term, default_reference
from skherd.engagement.content import Content, read_content
from skherd.engagement.controls import Controls, read_control
from skherd.engagement.inputs import Roles, Specs

Designs: TypeAlias = tuple[Design, Design | None]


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
    """Some rows' encoded content and controls, and their terms in the first stage."""

    content: Content
    controls: Controls
    first_stage: Controls

    def designs(self, n_rows: int, n_bins: int, has_reach: bool, like: Designs | None) -> Designs:
        """Lay out the engagement model's terms, and perhaps those of the effects on reach."""
        content, (whole, whole_on_reach) = self.content, like or (None, None)
        stacked = Columns.of(content.dense_columns(), n_rows, whole and whole.dense[0])
        matrix, order, controls = content.sparse_part, content.spec.order, self.controls
        design = build_design(n_bins, stacked, matrix, list(controls.values()), order, whole)
        if not has_reach:
            return design, None
        place = Term("reach", np.full(n_rows, 0.5), None)  # of a slope that is yet to be filled in
        on_reach = [*(controls | self.first_stage).values(), place]
        return design, build_design(1, stacked, matrix, on_reach, order, whole_on_reach)


def read_terms(
    outline: OutcomeRows, parts: Parts[OutcomeRows], roles: Roles, first: Controls, specs: Specs
) -> Terms:
    """Encode the rows that show all the levels, given the ``first`` stage's terms."""
    table, weights, page = outline.sample.table, outline.sample.weights, roles.first.page
    held = {roles.first.post_type, roles.first.post_age}
    held |= {page} if specs["within_page"] or page in roles.controls else set()
    controls = {i: term for i, term in first.items() if i in held}
    controls |= {i: read_control(table.column(i), weights) for i in roles.controls if i not in held}
    default = partial(_default_reference, parts)
    content = read_content(outline.sample, roles, controls, default, specs)
    _refuse_the_answer(content, outline.counts)
    return Terms(content, controls, first)


def _default_reference(parts: Parts[OutcomeRows], position: int, levels: Array) -> int:
    def of_part(part: OutcomeRows) -> LevelRows:
        codes = match_labels(part.sample.table.column(position), levels)
        return LevelRows(codes, list(part.counts.values()), part.clusters)

    return default_reference(parts.map(of_part).keep(), len(levels))


def _refuse_the_answer(content: Content, outcomes: dict[Hashable, Array]) -> None:
    for (name, values, levels), (outcome, counts) in product(content.terms, outcomes.items()):
        is_suspect = levels is None and np.array_equal(values[:100], counts[:100])
        if is_suspect and np.array_equal(values, counts) and counts.any():
            cure = "Drop it from X, or name the content."
            raise ValueError(f"Column {name!r} equals the outcome {outcome!r}. {cure}")
