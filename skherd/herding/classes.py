"""Matching count columns to classes."""

import warnings
from typing import Any

import numpy as np

from skherd._columns.labels import Labels
from skherd._groups import ratio
from skherd._typing import Array


def find_classes(names: list[Any] | None, n_columns: int, labels: Array) -> Array:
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


def order_columns(names: list[Any] | None, n_columns: int, classes: Array) -> list[int]:
    """Return the position of each class among the count columns."""
    wanted = [str(label) for label in classes.tolist()]
    if n_columns != len(classes) or (names is not None and set(names) != set(wanted)):
        raise _mismatch(names, n_columns, classes)
    return list(range(n_columns)) if names is None else [names.index(name) for name in wanted]


def _mismatch(names: list[Any] | None, n_columns: int, classes: Array) -> ValueError:
    columns = f"{n_columns} count columns" if names is None else f"count columns {names!r:.200}"
    cure = "pass classes= in the columns' order" if names is None else "name each after its class"
    return ValueError(
        f"X has {columns}, which do not match the {len(classes)} classes {classes.tolist()!r:.200}. "
        f"Make one per class with EarlierChoices, or {cure}. List other columns in covariates."
    )


def warn_of_stray_columns(counts: list[Array], totals: Array, choices: Labels) -> None:
    """Warn of a column that is large although nobody chose it: it is probably no count."""
    chosen = np.bincount(choices.codes, minlength=len(counts))
    for k in np.flatnonzero(chosen == 0):
        shares = ratio(counts[k], totals)
        if shares.sum() > 20 and shares.mean() > 0.1:
            warnings.warn(
                f"Column {str(choices.levels[k])!r} is read as the counts of a class that nobody "
                f"chose, yet it reaches {counts[k].max():g}. If it is no count, drop it or list it "
                "in covariates; if it is one, pass classes=.",
                stacklevel=2,
            )
