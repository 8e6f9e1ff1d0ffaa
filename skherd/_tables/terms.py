"""Columns that enter a model as numbers or as categories, and the checks on them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.arrays import inverse_root
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters
from skherd._tables.labels import Labels, check_level_count, match_labels, read_ages, read_labels
from skherd._tables.numbers import holds_numbers, read_numbers, refuse, refuse_disguised_text

MAX_LEVELS = 1000
_ID_CURE = "If it is an id or free text, leave it out; otherwise merge its rare values."


class Term(NamedTuple):
    """A column of numbers (no levels) or of category codes. The first level is the reference."""

    name: str
    values: Array
    levels: Array | None

    def names(self, first: int = 1) -> list[str]:
        """Name the number, or each level from the ``first`` on."""
        return [self.name] if self.levels is None else level_names(self.name, self.levels[first:])

    def columns(self, first: int = 1) -> Iterator[Array]:
        """Yield the numbers, or the indicator of each of those levels."""
        if self.levels is None:
            yield self.values
        else:
            yield from (self.values == level for level in range(first, len(self.levels)))

    def times(self, effects: Array) -> Array:
        """Return what a slope, or each level's effect, adds to each row. A new level adds zero."""
        if self.levels is None:
            return effects * self.values
        return np.append(effects, 0).take(self.values)

    def with_reference(self, level: int) -> "Term":
        """Move one level to the front."""
        if self.levels is None or level == 0:
            return self
        order = np.r_[level, :level, level + 1 : len(self.levels)]
        return Term(self.name, np.argsort(order).take(self.values), self.levels[order])

    def take(self, rows: Array) -> "Term":
        """Keep the given rows."""
        return self._replace(values=self.values.take(rows))


def term_name(name: Hashable) -> str:
    """Name a column as scikit-learn does where it has only a position."""
    return name if isinstance(name, str) else f"x{name}"


def level_names(name: str, levels: Array) -> list[str]:
    """Name the indicator of each level."""
    return [f"{name}[{level}]" for level in levels.tolist()]


def read_term(column: pd.Series, weights: Array | None, max_levels: int = MAX_LEVELS) -> Term:
    """Read numbers as numbers, and strings and categoricals as categories."""
    name = term_name(column.name)
    if holds_numbers(column):
        values = read_numbers(column)
        if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.max() > 10**14:
            refuse(column, values > 10**14, "what looks like an id", "Leave it out, or rescale it.")
        return Term(name, values, None)
    if column.dtype.kind in "mM" or pd.api.types.infer_dtype(column) in ("date", "datetime"):
        cure = "Make a number of it, such as days since the start."
        refuse(column, np.ones(len(column), dtype=bool), "times", cure)
    labels = read_labels(column)
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.attrs.get("plain_text"):
        refuse_disguised_text(column, labels.levels)
    return as_category(column, labels, weights, max_levels)


def as_category(
    column: pd.Series, labels: Labels, weights: Array | None, most: float, cure: str = _ID_CURE
) -> Term:
    """Make a term of at most so many labels. One for nearly every row marks an id."""
    limit = min(most, max(20, 0.9 * count_rows(len(column), weights)))
    check_level_count(column.name, labels.levels, limit, cure)
    return Term(term_name(column.name), *labels)


def count_rows(n_rows: int, weights: Array | None) -> float:
    """Count the rows, with their repeats."""
    return n_rows if weights is None else max(n_rows, weights.sum())


def match_term(
    column: pd.Series, levels: Array | None, *, allow_new: bool = False, is_age: bool = False
) -> Term:
    """Read a column as ``fit`` read it. An age counts as the oldest known one that it reached."""
    if levels is None:
        values = read_numbers(column)
    elif is_age:
        (codes, ages), order = read_ages(column), np.argsort(levels)
        values = order[np.searchsorted(levels[order][1:], ages, side="right")].take(codes)
    else:
        values = match_labels(column, levels, allow_new=allow_new)
    return Term(term_name(column.name), values, levels)


def dependent_columns(gram: Array, scale: Array) -> dict[int, list[int]]:
    """Find each column that earlier ones explain, and which earlier ones do.

    ``gram`` holds cross-products, and ``scale`` each column's sum of squares before anything
    was partialled out of it.
    """
    unit = inverse_root(scale)
    gram = gram * np.outer(unit, unit)
    factor = np.zeros_like(gram)
    kept: list[int] = []
    dependent = {}
    for j in range(len(gram)):
        rest = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > 1e-10:
            factor[j:, j] = rest / np.sqrt(rest[0])
            kept.append(j)
        else:
            loadings = np.linalg.solve(factor[np.ix_(kept, kept)].T, factor[j, kept])
            dependent[j] = [kept[i] for i in np.flatnonzero(np.abs(loadings) > 1e-4)]
    return dependent


def describe_dependence(term: str, others: Sequence[str], absorbed: object) -> str:
    """Say why a term's effect cannot be told from the rest."""
    if others:
        return f"Term {term!r} is collinear with {list(others)[:6]}"
    return f"Term {term!r} is constant" + ("" if absorbed is None else f" within each {absorbed!r}")


def refuse_repeats(names: list[str], gram: Array) -> None:
    """Refuse covariates that repeat one another, given their centred cross-products."""
    for j, others in dependent_columns(gram, gram.diagonal()).items():
        reason = describe_dependence(names[j], [names[i] for i in others], None)
        raise ValueError(f"{reason}. Drop one of them from covariates.")


class LevelRows(NamedTuple):
    """Each row's level, its counts of each outcome or bin, and its cluster."""

    codes: Array
    counts: Iterable[Array]
    clusters: Clusters


def default_reference(parts: Parts[LevelRows], n_levels: int) -> int:
    """Pick the first level that has events on more than one cluster, in every outcome with any.

    Failing that, take the one that has in most outcomes, and then the one with events in most.
    """
    n_outcomes = np.count_nonzero(parts.sum(lambda own: [y.any() for y in own.counts]))
    merits = []
    for level in range(n_levels):
        n_clusters = np.array(parts.sum(partial(_count_clusters, level)))
        merits.append((np.count_nonzero(n_clusters > 1), np.count_nonzero(n_clusters)))
        if merits[-1][0] == n_outcomes:
            break
    return merits.index(max(merits))


def _count_clusters(level: int, part: LevelRows) -> list[int]:
    rows = np.flatnonzero(part.codes == level)
    return [part.clusters.count_up_to_two(rows[y.take(rows) > 0]) for y in part.counts]
