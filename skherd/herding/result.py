"""What a fit of the herding classifier leaves, and how earlier formats become it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.arrays import blocks
from skherd._base.typing import Array
from skherd._tables.numbers import read_counts
from skherd._tables.table import Table
from skherd._tables.terms import match_term
from skherd.herding.logs import check_room
from skherd.herding.model import blocks_of_events, probability, softmax
from skherd.herding.pairing import own_and_total

_MAX_CHANCES = 2**24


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
        return match_term(table.column(self.position), self.levels, allow_new=True).values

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
        check_room(table.n_rows, len(self.counts), "Predict fewer rows at a time.")
        counts = np.empty((len(self.counts), table.n_rows))
        for row, position in zip(counts, self.counts, strict=True):
            row[:] = read_counts(table.column(position))
        return counts

    def base_rates(self, table: Table) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of rows with their ``(n_classes, n_rows)`` base rates, to spare memory."""
        n_classes = len(self.counts)
        columns = [(part, part.read(table), part.matrix(n_classes)) for part in self.covariates]
        for rows in blocks_of_events(table.n_rows, n_classes):
            logits = self.intercept[:, None]
            for part, values, effects in columns:
                if part.levels is None:
                    logits = logits + np.outer(part.effects, values[rows])
                else:
                    logits = logits + effects[values[rows]].toarray().T
            n_rows = len(range(table.n_rows)[rows])
            yield rows, np.broadcast_to(softmax(logits), (n_classes, n_rows))

    def chances(self, table: Table) -> Array:
        """Return a table's ``(n_rows, n_classes)`` chances, which take the counts' place."""
        chances = self.read_counts(table)
        for rows, rates in self.base_rates(table):
            counts = chances[:, rows]
            counts[:] = probability(self.model, rates, self.strength, counts, counts.sum(axis=0))
        return chances.T

    def chance_of(self, table: Table, choice: Array) -> Array:
        """Return the chance of each row's choice, where -1 is a class that the fit never saw."""
        blockwise = self.base_rates(table)
        own = [rates[choice[rows], np.arange(rates.shape[1])] for rows, rates in blockwise]
        base = np.where(choice < 0, self.unseen_rate, np.concatenate(own))
        counts, totals = own_and_total(table, self.counts, choice)
        return probability(self.model, base, self.strength, counts, totals)

    def likeliest(self, table: Table) -> Array:
        """Return each row's most likely class, without holding all chances at once."""
        parts = blocks(table.n_rows, _MAX_CHANCES // len(self.counts))
        rows = np.arange(table.n_rows)
        views = [table.take(rows[part]) for part in parts] if parts[1:] else [table]
        return np.concatenate([self.chances(view).argmax(axis=1) for view in views])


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
    kept = {key: old[key] for key in ("model", "counts", "strength", "unseen_rate")}
    result = HerdingFit(intercept=intercept, covariates=covariates, **kept)
    names = [f"{term}:{k}" for term in old["effects"] for k in saved["classes_"][1:]]
    return saved | {"result_": result, "_intervals_": HerdingIntervals(old["summary"], names)}
