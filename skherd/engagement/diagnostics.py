"""Signs that a column means something other than it was taken to."""

import re
from collections.abc import Hashable, Iterator

import numpy as np

from skherd._base.checks import warn
from skherd._base.groups import distinct_rows
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.system import arbitrary_direction
from skherd._tables.clusters import Clusters, are_correlated, find_unnamed_posts
from skherd._tables.labels import read_labels
from skherd._tables.table import Table
from skherd.engagement.content import Content
from skherd.engagement.model import EngagementPart
from skherd.engagement.rows import EncodedRows

PartFit = tuple[EngagementPart, Array]


def warn_of_excess(parts: Parts[EncodedRows]) -> None:
    """Warn if more than 1% of rows have more engagement than impressions."""

    def find(part: EncodedRows) -> tuple[float, dict[Hashable, tuple[float, float, float]]]:
        total, found = part.exposure.total, {}
        weights = np.ones(len(total)) if part.weights is None else part.weights
        for name, counts in part.counts.items():
            if len(rows := np.flatnonzero(counts > total)):
                found[name] = weights[rows].sum(), counts[rows[0]], total[rows[0]]
        return weights.sum(), found

    sizes, by_part = zip(*parts.collect(find), strict=True)
    for name in dict.fromkeys(name for found in by_part for name in found):
        cases = [found[name] for found in by_part if name in found]
        if (share := sum(case[0] for case in cases) / sum(sizes)) > 0.01:
            warn(
                f"Column {name!r} exceeds the impressions in {share:.1%} of rows, such as "
                f"{cases[0][1]:g} against {cases[0][2]:.3g}. Each such row counts that many "
                "trials. Check that both cover the same days, and that neither is a running total."
            )


def why_rows_depend(
    table: Table, used: list[int], content: Content, outcomes: list[PartFit]
) -> str | None:
    """Say why rows cannot count as independent, if a column without a role shows that."""
    models = [part.model for part, _ in outcomes]
    answers = [part for m in models for part in (m.counts, m.counts / m.trials)]
    terms = [term.values for term in content.terms]
    if content.wide is not None:
        terms.append(content.wide @ arbitrary_direction(content.wide.shape[1]))
    return find_unnamed_posts(table, used, terms, answers, list(_residuals(outcomes)))


def warn_of_ids(
    table: Table, content: Content, outcomes: list[PartFit], clusters: Clusters
) -> None:
    """Warn of integers that got a slope, but look or behave like labels."""
    own = content.terms[: len(content.terms) - content.spec.n_controls]
    for position, (name, values, levels) in zip(content.spec.dense, own, strict=False):
        column = table.column(position)
        if levels is not None or column.dtype.kind not in "iu" or np.ptp(values) < 2:
            continue
        codes, found = read_labels(column)
        if len(found) > 2 and (
            _look_like_ids(name, found, np.bincount(codes))
            or _stray_from_line(codes, outcomes, clusters)
        ):
            warn(
                f"Column {name!r}, with values such as {found[:3].tolist()}, looks like an id but "
                "gets one slope. If its values are labels, use astype('category') for an effect "
                "each, or give it as post=. If they are amounts, astype(float) says so."
            )


def _look_like_ids(name: str, levels: Array, counts: Array) -> bool:
    """Ids are named so, or lie close together far from zero, or are dealt out in turn."""
    words, span = re.split(r"[\W_]+", name.lower()), int(levels[-1]) - int(levels[0])
    is_dealt = span == len(levels) - 1 and counts.max() <= 2 * counts.min()
    return words[-1] == "id" or bool(levels[0] >= max(100, 2 * span) or is_dealt)


def _stray_from_line(levels: Array, outcomes: list[PartFit], clusters: Clusters) -> bool:
    cells, rows = distinct_rows(clusters.codes, [levels])
    by_cell = (np.bincount(cells, residual) for residual in _residuals(outcomes))
    return any(are_correlated(sums, levels[rows]) for sums in by_cell)


def _residuals(outcomes: list[PartFit]) -> Iterator[Array]:
    for part, rate in outcomes:
        yield np.sqrt(part.weigh(np.ones(len(rate)))) * part.model.pearson_residuals(rate)
