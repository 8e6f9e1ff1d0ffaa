"""Reading the classifier's columns, and matching counts to classes."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.exceptions import DataConversionWarning

from skherd._columns.labels import match_labels, read_labels
from skherd._columns.numbers import read_counts, refuse
from skherd._columns.sample import Sample
from skherd._groups import blocks, ratio
from skherd._typing import Array
from skherd.herding.logs import MAX_CLASSES, read_classes


class Counted(NamedTuple):
    """The classes with their columns' positions, and each row's choice, own count and total."""

    classes: Array
    positions: list[int]
    choice: Array
    own: Array
    totals: Array


def read_counted(sample: Sample, covariates: list[int], classes: Any) -> Counted:
    """Read all columns but the covariates as counts, and y as the choice."""
    table, y = sample.table, choice_column(sample)
    choice, labels = read_labels(y, allow_blank=True)
    if choice.min() < 0:
        cure = "Count on the whole log, then fit on the rows that made a choice: y.notna()."
        refuse(y, choice < 0, "a blank (NaN)", cure)
    if labels.dtype.kind == "f" or len(labels) > MAX_CLASSES:
        raise ValueError(
            f"Column {y.name!r} looks continuous, with values such as {labels[-1]!s:.60}. "
            f"It must hold the class chosen, one of at most {MAX_CLASSES:,}."
        )
    positions = [i for i in range(len(table.names)) if i not in covariates]
    for column in map(table.column, positions):
        if infer_dtype(column) in ("string", "categorical"):
            cure = "Pass the output of EarlierChoices, and list its kept columns in covariates."
            refuse(column, column.notna().to_numpy(), "labels where counts are needed", cure)
    names = [table.names[i] for i in positions]
    named = names if all(isinstance(name, str) for name in names) else None
    known = _find_classes(named, len(names), labels) if classes is None else read_classes(classes)
    positions = [positions[i] for i in _order_columns(named, len(names), known)]
    order = np.argsort(known)  # scikit-learn's scorers take classes_ to be sorted
    known, positions = known[order], [positions[i] for i in order]
    if not np.array_equal(labels, known):
        choice = match_labels(y, known)
    counts = [read_counts(table.column(position)) for position in positions]
    counted = Counted(known, positions, choice, *own_and_total(counts, choice))
    if classes is None and len(labels) < len(known):
        _warn_of_stray_columns(counts, counted)
    return counted


def choice_column(sample: Sample) -> pd.Series:
    """Return y, which must be one column."""
    if len(sample.y) > 1:
        raise ValueError(f"y should be a 1d array of choices, and it has {len(sample.y)} columns.")
    if not sample.is_flat:
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    return sample.y[0]


def own_and_total(counts: list[Array], choice: Array) -> tuple[Array, Array]:
    """Return each row's count of its own choice, and of all choices."""
    own, totals = np.zeros(len(choice)), np.zeros(len(choice))
    for rows in blocks(len(choice)):
        for k, column in enumerate(counts):
            own[rows] += column[rows] * (choice[rows] == k)
            totals[rows] += column[rows]
    return own, totals


def _find_classes(names: list[Any] | None, n_columns: int, labels: Array) -> Array:
    """Infer the classes: from the columns' names where there are any, else from the labels."""
    if names is None:
        return labels
    spelled = {str(label): label for label in labels.tolist()}
    try:
        classes = [spelled[n] if n in spelled else _parse(n, labels.dtype.kind) for n in names]
    except (ValueError, KeyError):
        raise _mismatch(names, n_columns, labels) from None
    return np.unique(np.array([*classes, *labels], dtype=labels.dtype))


def _parse(name: str, kind: str) -> Any:
    if kind == "b":
        return {"False": False, "True": True}[name]
    return int(name) if kind in "iu" else float(name) if kind == "f" else name


def _order_columns(names: list[Any] | None, n_columns: int, classes: Array) -> list[int]:
    """Return the position of each class among the count columns."""
    wanted = [str(label) for label in classes.tolist()]
    if n_columns != len(classes) or (names is not None and set(names) != set(wanted)):
        raise _mismatch(names, n_columns, classes)
    return list(range(n_columns)) if names is None else [names.index(name) for name in wanted]


def _mismatch(names: list[Any] | None, n_columns: int, classes: Array) -> ValueError:
    columns = f"{n_columns} count columns" if names is None else f"count columns {names!r:.200}"
    cure = (
        "pass classes= in the columns' order" if names is None else "name them so, or pass an array"
    )
    return ValueError(
        f"X has {columns}, which do not match the {len(classes)} classes "
        f"{classes.tolist()!r:.200}. Make one per class with EarlierChoices, or {cure}. List "
        "other columns in covariates."
    )


def _warn_of_stray_columns(counts: list[Array], counted: Counted) -> None:
    """Warn of a column that is large although nobody chose it: it is probably no count."""
    chosen = np.bincount(counted.choice, minlength=len(counts))
    for k in np.flatnonzero(chosen == 0):
        shares = ratio(counts[k], counted.totals)
        if shares.sum() > 20 and shares.mean() > 0.1:
            warnings.warn(
                f"Column {str(counted.classes[k])!r} is read as the counts of a class that nobody "
                f"chose, yet it reaches {counts[k].max():g}. If it is no count, drop it or list it "
                "in covariates; if it is one, pass classes=.",
                stacklevel=2,
            )
