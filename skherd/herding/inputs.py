"""From the classifier's columns to the rows that it is fitted on."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype

from skherd._base.arrays import ratio
from skherd._base.checks import check_option, warn
from skherd._base.groups import is_constant_within, is_sorted, one_row_each
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters
from skherd._tables.labels import Labels, locate, plain_array, read_labels
from skherd._tables.numbers import read_counts, refuse
from skherd._tables.sample import Sample
from skherd._tables.terms import read_term
from skherd.herding.covariates import RateDesign, build_design, warn_of_ids
from skherd.herding.logs import MAX_CLASSES, read_classes
from skherd.herding.model import States, collapse
from skherd.herding.pairing import Pairing, own_and_total
from skherd.resampling.bootstrap import MIN_CLUSTERS


class CountedChoices(NamedTuple):
    """The classes, the columns' positions, and each row's choice, own count and total.

    ``unclaimed`` adds up, for each class that nobody chose, its share of each row's counts.
    """

    classes: Array
    positions: list[int]
    covariates: list[int]
    choice: Array
    own: Array
    totals: Array
    unclaimed: Array
    n_rows: int


def read_counted(
    sample: Sample, covariates: list[int], classes: ArrayLike | None, *, is_part: bool = False
) -> CountedChoices:
    """Read all columns but the covariates as counts, and y as the choice.

    A part of the rows is not asked whether y was recoded, since other parts might disagree.
    """
    table, y = sample.table, sample.only_y("choices")
    choices = _read_choices(y, np.inf if is_part else len(y))
    positions = [i for i in range(len(table.names)) if i not in covariates]
    for column in map(table.column, positions):
        if infer_dtype(column) in ("string", "categorical"):
            cure = "Pass the output of EarlierChoices, and list its kept columns in covariates."
            refuse(column, column.notna().to_numpy(), "labels where counts are needed", cure)
    given = None if classes is None else read_classes(classes)
    pairing = Pairing(table, positions, choices, given)
    known, order = pairing.by_name() if is_part else pairing.decide()
    positions = [positions[i] for i in order]
    chosen = locate(y.name, choices.levels, known)
    is_as_coded = len(chosen) == len(known) and is_sorted(chosen)
    choice = choices.codes if is_as_coded else chosen.take(choices.codes)
    own, totals = own_and_total(table, positions, choice)
    unclaimed = np.zeros(len(known))
    for k in np.setdiff1d(np.arange(len(known)), chosen) if given is None else ():
        unclaimed[k] = ratio(read_counts(table.column(positions[k])), totals).sum()
    return CountedChoices(known, positions, covariates, choice, own, totals, unclaimed, len(y))


def _read_choices(y: pd.Series, n_rows: float) -> Labels:
    codes, labels = read_labels(y, allow_blank=True)
    if codes.min() < 0:
        cure = "Count on the whole log, then fit on the rows that made a choice: y.notna()."
        cure += " On Dask, pass that as sample_weight."
        refuse(y, codes < 0, "a blank (NaN)", cure)
    is_plain_float = labels.dtype.kind == "f" and not isinstance(y.dtype, pd.CategoricalDtype)
    if len(labels) > (min(MAX_CLASSES, n_rows / 2) if is_plain_float else MAX_CLASSES):
        raise ValueError(
            f"Column {y.name!r} looks continuous, with values such as {labels[-1]!s:.60}. "
            f"It must hold the class chosen, one of at most {MAX_CLASSES:,}."
        )
    return Labels(codes, labels)


def _warn_of_stray_columns(counted: CountedChoices) -> None:
    """Warn of a column that is large although nobody chose it: it is probably no count."""
    n_rows = counted.n_rows
    for k in np.flatnonzero(counted.unclaimed > max(20, 0.1 * n_rows)):
        if k not in counted.choice:
            warn(
                f"Column {str(counted.classes[k])!r} is read as the counts of a class that nobody "
                f"chose, yet it holds {counted.unclaimed[k] / n_rows:.0%} of them. If it is no "
                "count, drop it or list it in covariates; if it is one, pass classes=."
            )


class TrainingRows(NamedTuple):
    """The training rows, encoded. ``counts`` and ``covariates`` are positions of columns."""

    states: States
    state_of_row: Array
    weights: Array | None
    groups: Clusters | None
    design: RateDesign
    counts: list[int]
    covariates: list[int]

    @classmethod
    def of(cls, model: str, counted: CountedChoices, sample: Sample) -> "TrainingRows":
        """Read the covariates, and merge identical events."""
        _warn_of_stray_columns(counted)
        table, weights, choice = sample.table, sample.weights, counted.choice
        terms = [read_term(table.column(i), weights, table.n_rows) for i in counted.covariates]
        own, totals = counted.own, counted.totals
        design, pattern = build_design(terms, choice, own, totals, weights, len(counted.classes))
        for term in terms:
            warn_of_ids(term, choice, weights)
        merged = collapse(model, choice, own, totals, pattern)
        return cls(*merged, weights, sample.groups, design, counted.positions, counted.covariates)

    @property
    def levels(self) -> Array:
        """Each row's level of the category that has tastes."""
        return self.design.levels[self.states.pattern][self.state_of_row]

    def clusters(self) -> Clusters:
        """Return what the bootstrap draws: the groups, or levels if there are enough, or rows."""
        if self.groups is not None:
            return self.groups
        if self.design.taste is not None and self.design.n_levels >= MIN_CLUSTERS:
            return Clusters.of(self.levels, "level")
        return Clusters.of_rows(len(self.state_of_row), self.weights)

    def copies(self, weights: Array) -> Array | None:
        """Count how often a resample drew each level, if it drew them whole.

        A level that is drawn twice is two levels, not one with twice the events.
        """
        if self.design.taste is None:
            return None
        draws, levels = weights / (1 if self.weights is None else self.weights), self.levels
        rows = one_row_each(levels)
        return draws[rows] if is_constant_within(draws.round(6), levels, rows) else None


def read_epsilon(epsilon: str | ArrayLike, given: ArrayLike | None, n_classes: int) -> str | Array:
    """Check epsilon. Numbers come in the order of the ``given`` classes, and are sorted by them."""
    if isinstance(epsilon, str):
        check_option("epsilon", epsilon, ["per_class", "shared"])
        return epsilon
    values = np.asarray(epsilon, dtype=float)
    if values.shape not in [(), (n_classes,)] or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(
            f"epsilon must be 'per_class', 'shared', a positive number or one for each of the "
            f"{n_classes} classes, not {epsilon!r}. For no herding, use model='random'."
        )
    order = slice(None) if given is None else np.argsort(plain_array(given))
    return np.full(n_classes, values)[order]
