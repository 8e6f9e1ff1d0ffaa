"""Matching count columns to classes."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from skherd._base.arrays import blocks, ratio
from skherd._base.groups import is_sorted
from skherd._base.typing import Array
from skherd._tables.labels import Labels
from skherd._tables.numbers import read_counts
from skherd._tables.table import Table

_DECISIVE = 4.0  # standard errors


def own_and_total(table: Table, positions: Iterable[int], choice: Array) -> tuple[Array, Array]:
    """Return each row's count of its own choice, and of all choices, a column at a time."""
    own, totals = np.zeros(len(choice)), np.zeros(len(choice))
    for k, position in enumerate(positions):
        counts = read_counts(table.column(position))
        for rows in blocks(len(choice)):
            own[rows] += counts[rows] * (choice[rows] == k)
            totals[rows] += counts[rows]
    return own, totals


class _Reading(NamedTuple):
    """The classes, sorted as scikit-learn's scorers expect, and the column that counts each."""

    classes: Array
    order: Array


class Pairing:
    """Finds each class's column, also where y has been recoded.

    scikit-learn's ensembles pass on y as 0, 1, 2... in the sorted order of its labels. The columns'
    names do not say whether those were numbers or text, so the counts are asked where that matters.
    """

    def __init__(
        self, table: Table, positions: list[int], choices: Labels, given: Array | None
    ) -> None:
        self.table, self.positions, self.choices, self.given = table, positions, choices, given
        names = [table.names[i] for i in positions]
        is_named = all(isinstance(name, str) for name in names)
        self.names = np.array(names, dtype=object) if is_named else None

    def decide(self) -> _Reading:
        """Return the reading that fits, or refuse."""
        labels, n_columns = self.choices.levels, len(self.positions)
        spellings = self._spellings()
        plain = self._plain(spellings)
        if labels.dtype.kind not in "iu" or labels[0] < 0 or labels[-1] >= n_columns:
            return plain or self._refuse_mismatch()
        orders = [np.argsort(spelling, kind="stable") for spelling in spellings]
        if labels[-1] < n_columns - 1:
            # The labels that were recoded may have lacked a class. Its column would be empty.
            if plain is None:
                self._refuse_mismatch()
            is_empty = np.array([not read_counts(c).any() for c in self._columns()])
            orders = [order[np.argsort(is_empty[order], kind="stable")] for order in orders]
        recoded = [_Reading(np.arange(n_columns), order) for order in orders]
        readings = {tuple(self._used(r)): r for r in [*recoded, *([plain] if plain else [])]}
        if plain is not None and len(readings) == 1:
            return plain
        # EarlierChoices sorts its columns as their labels sort: 10 before 2 suggests text.
        is_as_text = self.given is None and is_sorted(spellings[0])
        usual = plain if plain and (is_sorted(plain.order) or not is_as_text) else None
        best = self._weigh(list(readings.values()), usual)
        if best is not plain:
            self._verify(best)
        return best

    def by_name(self) -> _Reading:
        """Return the reading in which y holds the columns' own labels, or refuse."""
        return self._plain(self._spellings()) or self._refuse_mismatch()

    def _spellings(self) -> list[Array]:
        """Return the labels that the columns may stand for."""
        if self.given is None:
            if self.names is None:
                return [] if len(self.choices.levels) != len(self.positions) else [self.choices[1]]
            numbers = _as_numbers(self.names)
            return [self.names] if numbers is None else [self.names, numbers]
        spelled = pd.Index([str(label) for label in self.given.tolist()])
        if len(spelled) != len(self.positions):
            self._refuse_mismatch()
        if self.names is None:
            return [self.given]
        if not spelled.isin(self.names).all():
            self._refuse_mismatch()
        return [self.given[spelled.get_indexer(self.names)]]

    def _plain(self, spellings: list[Array]) -> _Reading | None:
        """Return the reading in which y holds the columns' own labels, if it does."""
        labels = self.choices.levels
        if not spellings:
            self._refuse_mismatch()
        own = spellings[0 if labels.dtype.kind not in "iuf" else -1]
        if labels.dtype.kind not in "iufO" and own.dtype == object:
            texts = pd.Index(np.array([False, True]) if labels.dtype == bool else labels)
            found = pd.Index([str(x) for x in texts.to_numpy().tolist()]).get_indexer(own)
            own = texts.to_numpy()[found] if found.min() >= 0 else own
        if not set(labels.tolist()) <= set(own.tolist()):
            return None
        order = np.argsort(own, kind="stable")
        return _Reading(own[order], order)

    def _columns(self) -> Iterable[pd.Series]:
        return map(self.table.column, self.positions)

    def _used(self, reading: _Reading) -> Array:
        """Return the column of each label in y."""
        return reading.order[np.searchsorted(reading.classes, self.choices.levels)]

    def _lead(self, used: Array, other: Array) -> float:
        """Say by how many standard errors the choices agree more with some columns than others."""
        own, totals = own_and_total(self.table, self.positions, used[self.choices.codes])
        theirs = own_and_total(self.table, self.positions, other[self.choices.codes])[0]
        gaps = ratio(own - theirs, totals)
        return float(gaps.sum() / (np.linalg.norm(gaps) or 1))

    def _weigh(self, readings: list[_Reading], usual: _Reading | None) -> _Reading:
        """Return the reading that beats all others, or else the usual one if none beats it."""
        used = [self._used(reading) for reading in readings]
        leads = np.array([[self._lead(a, b) if a is not b else np.nan for b in used] for a in used])
        for reading, row in zip(readings, leads, strict=True):
            if not (row <= _DECISIVE).any() or (reading is usual and not (row < -_DECISIVE).any()):
                return reading
        self._refuse_ambiguity()

    def _verify(self, reading: _Reading) -> None:
        """Refuse codes that fit the columns far better in another order."""
        codes = self.choices.codes
        totals = own_and_total(self.table, self.positions, codes)[1]
        shares = [np.bincount(codes, ratio(read_counts(c), totals)) for c in self._columns()]
        used, best = self._used(reading), linear_sum_assignment(np.transpose(shares), True)[1]
        # The best of many orders leads a little by chance.
        chance = np.sqrt(2 * np.count_nonzero(best != used) * np.log(len(shares)))
        if self._lead(best, used) > np.hypot(_DECISIVE, chance):
            self._refuse_ambiguity()

    def _refuse_ambiguity(self) -> NoReturn:
        raise ValueError(
            f"y holds the codes {self.choices.levels.tolist()!r:.80}, and it is not clear which "
            f"of {self._describe_columns()} each stands for. Pass y with its own labels. Under an "
            "ensemble, which recodes them, pass classes= with the labels as they were."
        )

    def _refuse_mismatch(self) -> NoReturn:
        classes = self.choices.levels if self.given is None else self.given
        in_order = "pass classes= in the columns' order"
        cure = in_order if self.names is None else "name them so, or pass an array"
        raise ValueError(
            f"X has {self._describe_columns()}, which do not match the {len(classes)} classes "
            f"{classes.tolist()!r:.200}. Make one per class with EarlierChoices, or {cure}. List "
            "other columns in covariates. Under an ensemble, which recodes y, each fold needs the "
            "class that sorts last."
        )

    def _describe_columns(self) -> str:
        if self.names is None:
            return f"{len(self.positions)} count columns"
        return f"count columns {self.names.tolist()!r:.200}"


def _as_numbers(names: Array) -> Array | None:
    for kind in (int, float):
        with suppress(ValueError):
            numbers = np.array([kind(name) for name in names])
            return numbers if len(set(numbers)) == len(names) else None
    return None
