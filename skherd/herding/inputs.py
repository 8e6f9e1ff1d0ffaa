"""Reading the classifier's columns."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype
from sklearn.exceptions import DataConversionWarning

from skherd._columns.labels import Labels, locate, read_labels
from skherd._columns.numbers import read_counts, refuse
from skherd._columns.sample import Sample
from skherd._columns.table import Table
from skherd._groups import ratio
from skherd._typing import Array
from skherd.herding.logs import MAX_CLASSES, read_classes
from skherd.herding.pairing import Pairing, own_and_total


class CountedChoices(NamedTuple):
    """The classes with their columns' positions, and each row's choice, own count and total."""

    classes: Array
    positions: list[int]
    choice: Array
    own: Array
    totals: Array


def read_counted(
    sample: Sample, covariates: list[int], classes: ArrayLike | None
) -> CountedChoices:
    """Read all columns but the covariates as counts, and y as the choice."""
    table, y = sample.table, choice_column(sample)
    choices = _read_choices(y)
    positions = [i for i in range(len(table.names)) if i not in covariates]
    for column in map(table.column, positions):
        if infer_dtype(column) in ("string", "categorical"):
            cure = "Pass the output of EarlierChoices, and list its kept columns in covariates."
            refuse(column, column.notna().to_numpy(), "labels where counts are needed", cure)
    given = None if classes is None else read_classes(classes)
    known, order = Pairing(table, positions, choices, given).decide()
    positions = [positions[i] for i in order]
    choice = locate(y.name, choices.levels, known).take(choices.codes)
    counted = CountedChoices(known, positions, choice, *own_and_total(table, positions, choice))
    if classes is None:
        _warn_of_stray_columns(table, counted)
    return counted


def choice_column(sample: Sample) -> pd.Series:
    """Return y, which must be one column."""
    if len(sample.y) > 1:
        raise ValueError(f"y should be a 1d array of choices, and it has {len(sample.y)} columns.")
    if not sample.is_flat:
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    return sample.y[0]


def _read_choices(y: pd.Series) -> Labels:
    codes, labels = read_labels(y, allow_blank=True)
    if codes.min() < 0:
        cure = "Count on the whole log, then fit on the rows that made a choice: y.notna()."
        refuse(y, codes < 0, "a blank (NaN)", cure)
    is_plain_float = labels.dtype.kind == "f" and not isinstance(y.dtype, pd.CategoricalDtype)
    if len(labels) > (min(MAX_CLASSES, len(y) / 2) if is_plain_float else MAX_CLASSES):
        raise ValueError(
            f"Column {y.name!r} looks continuous, with values such as {labels[-1]!s:.60}. "
            f"It must hold the class chosen, one of at most {MAX_CLASSES:,}."
        )
    return Labels(codes, labels)


def _warn_of_stray_columns(table: Table, counted: CountedChoices) -> None:
    """Warn of a column that is large although nobody chose it: it is probably no count."""
    chosen = np.bincount(counted.choice, minlength=len(counted.classes))
    for k in np.flatnonzero(chosen == 0):
        counts = read_counts(table.column(counted.positions[k]))
        shares = ratio(counts, counted.totals)
        if shares.sum() > 20 and shares.mean() > 0.1:
            warnings.warn(
                f"Column {str(counted.classes[k])!r} is read as the counts of a class that nobody "
                f"chose, yet it reaches {counts.max():g}. If it is no count, drop it or list it "
                "in covariates; if it is one, pass classes=.",
                stacklevel=2,
            )
