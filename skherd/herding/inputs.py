"""Reading the classifier's columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype

from skherd._base.checks import warn
from skherd._base.groups import is_sorted, ratio
from skherd._base.typing import Array
from skherd._tables.labels import Labels, locate, read_labels
from skherd._tables.numbers import read_counts, refuse
from skherd._tables.sample import Sample
from skherd.herding.logs import MAX_CLASSES, read_classes
from skherd.herding.pairing import Pairing, own_and_total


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


def warn_of_stray_columns(counted: CountedChoices) -> None:
    """Warn of a column that is large although nobody chose it: it is probably no count."""
    n_rows = counted.n_rows
    for k in np.flatnonzero(counted.unclaimed > max(20, 0.1 * n_rows)):
        if k not in counted.choice:
            warn(
                f"Column {str(counted.classes[k])!r} is read as the counts of a class that nobody "
                f"chose, yet it holds {counted.unclaimed[k] / n_rows:.0%} of them. If it is no "
                "count, drop it or list it in covariates; if it is one, pass classes=."
            )
