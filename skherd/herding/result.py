"""What a fit of the herding classifier leaves, and how earlier formats become it."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.saving import to_plain
from skherd._base.typing import Array
from skherd._tables.labels import match_labels
from skherd._tables.numbers import read_counts, read_numbers
from skherd._tables.table import Table
from skherd.herding.logs import check_room
from skherd.herding.model import odds_against, probability


class CovariateFit(NamedTuple):
    """What a column adds to the logits, per unit or for each of its ``levels``.

    The ``effects`` lie at ``cells`` numbered ``level * n_classes + class``. The rest are zero.
    """

    position: int
    levels: Array | None
    cells: Array
    effects: Array

    def read(self, table: Table) -> Array:
        """Return a table's numbers, or its levels' codes. A new level is -1."""
        column = table.column(self.position)
        return (
            read_numbers(column)
            if self.levels is None
            else match_labels(column, self.levels, allow_new=True)
        )

    def matrix(self, n_classes: int) -> sparse.csr_array:
        """Return a row of effects for each level, and a last row of zeros for a new one."""
        shape = (2 if self.levels is None else len(self.levels) + 1, n_classes)
        return sparse.csr_array((self.effects, np.divmod(self.cells, n_classes)), shape=shape)


class HerdingFit(NamedTuple):
    """A whole fit. ``counts`` holds the position of each class's column.

    ``unseen_rate`` is the base rate that a score gives to a class that the fit never saw.
    """

    model: str
    counts: list[int]
    strength: float
    intercept: Array
    covariates: list[CovariateFit]
    unseen_rate: float

    def read_counts(self, table: Table) -> Array:
        """Return a table's ``(n_classes, n_rows)`` counts."""
        return np.array([read_counts(table.column(i)) for i in self.counts], dtype=float)

    def base_rates(self, table: Table) -> Iterator[Array]:
        """Yield each class's base rates in turn, so that memory follows the rows."""
        n_classes, columns = len(self.counts), [part.read(table) for part in self.covariates]
        effects = [part.matrix(n_classes).tocsc() for part in self.covariates]

        def logits() -> Iterator[Array]:
            for k in range(n_classes):
                logit = self.intercept[k : k + 1]
                for part, values, matrix in zip(self.covariates, columns, effects, strict=True):
                    if part.levels is None:
                        logit = logit + part.effects[k] * values
                    else:
                        logit = logit + matrix[:, [k]].toarray().take(values)
                yield logit

        top = reduce(np.maximum, logits())
        total = sum(odds_against(logit, top) for logit in logits())
        return (odds_against(logit, top) / total for logit in logits())

    def each_chance(self, table: Table) -> Iterator[Array]:
        """Yield each class's chances in turn, and last those of a class that the fit never saw."""
        totals = np.zeros(table.n_rows)
        for position in self.counts:
            totals += read_counts(table.column(position))
        # The chance is linear in the base rate and in the count.
        per_rate = probability(self.model, np.ones(1), self.strength, np.zeros(1), totals)
        per_count = probability(self.model, np.zeros(1), self.strength, np.ones(1), totals)
        for position, rates in zip(self.counts, self.base_rates(table), strict=True):
            yield rates * per_rate + read_counts(table.column(position)) * per_count
        yield self.unseen_rate * per_rate

    def chances(self, table: Table) -> Array:
        """Return a table's ``(n_rows, n_classes)`` chances."""
        check_room(table.n_rows, len(self.counts), "Predict fewer rows at a time.")
        chances = np.empty((len(self.counts), table.n_rows))
        for row, values in zip(chances, self.each_chance(table), strict=False):
            row[:] = values
        return chances.T

    def likeliest(self, table: Table) -> Array:
        """Return each row's most likely class."""
        best, top = np.zeros(table.n_rows, np.intp), np.zeros(table.n_rows)
        for k, chances in zip(range(len(self.counts)), self.each_chance(table), strict=False):
            np.maximum(best, k * (chances > top), out=best)
            np.maximum(top, chances, out=top)
        return best


class HerdingIntervals(NamedTuple):
    """The summary's columns: for the history weight, the base rates, then the named ``effects``.

    ``warning`` says why some are missing.
    """

    columns: Array
    effects: list[str]
    warning: str | None = None


def from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a model saved in format 1, as they are saved now."""
    saved = dict(saved)
    old = saved.pop("_state_")
    intercept, rest, covariates = old["coef"][0], old["coef"][1:], []
    for (position, levels), (mean, scale) in zip(old["covariates"], old["scales"], strict=True):
        rows, rest = np.split(rest, [1 if levels is None else len(levels)])
        intercept = intercept - mean * rows[0] / scale
        effects = rows.ravel() / scale
        covariates.append(CovariateFit(position, levels, np.arange(rows.size), effects))
    result = HerdingFit(
        old["model"], old["counts"], old["strength"], intercept, covariates, old["unseen_rate"]
    )
    names = [f"{term}:{k}" for term in old["effects"] for k in saved["classes_"][1:]]
    intervals = HerdingIntervals(old["summary"], names)
    return saved | {"result_": to_plain(result), "_intervals_": to_plain(intervals)}
