"""Refusing Meta's ``Results`` as an outcome where it counts different things for different ads."""

import re

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.special import comb

from skherd._base.typing import Array
from skherd._tables.table import Table

_ENGLISH_NAMES = ("result type", "result indicator")
_AMOUNT = re.compile(r"\D{0,4}\d[\d.,:'\s]*\D{0,4}")
_COINCIDENCE = 1000


def refuse_mixed_results(table: Table, outcomes: list[int], keys: list[int]) -> None:
    """Refuse an outcome for which another column lists several types."""
    dtypes = nw.from_native(table.data).schema.dtypes() if outcomes else []
    numeric = [i for i, dtype in enumerate(dtypes) if dtype.is_numeric()]
    for position, dtype in enumerate(dtypes):
        if position in keys or dtype not in (nw.String, nw.Categorical, nw.Enum):
            continue
        types = table.column(position)
        is_filled = (types.notna() & (types != "")).to_numpy(bool)
        for outcome in set(_described(table, position, types, is_filled, numeric)) & set(outcomes):
            found = types[is_filled & _is_positive(table, outcome)].unique().tolist()
            if len(found) > 1 and not all(_AMOUNT.fullmatch(str(label)) for label in found):
                raise ValueError(
                    f"Column {table.names[outcome]!r} counts different things in different rows: "
                    f"{types.name!r} has {found!r:.200}. Use an outcome with one meaning, such as "
                    "link clicks, or keep only the ads with one type of result."
                )


def _described(
    table: Table, position: int, types: pd.Series, is_filled: Array, numeric: list[int]
) -> list[int]:
    """Find the counts whose type a column of text gives, if it gives any."""
    names = [str(name).strip().casefold() for name in table.names]
    if names[position] in _ENGLISH_NAMES and "results" in names:
        return [names.index("results")]
    if is_filled.any() and not is_filled.all():
        # In any language, the type is blank just where there are no results.
        is_telling = comb(len(is_filled), np.count_nonzero(is_filled)) > _COINCIDENCE
        for other in sorted(numeric, key=lambda i: abs(i - position)):
            is_near = abs(other - position) == 1
            if (is_near or is_telling) and np.array_equal(_is_positive(table, other), is_filled):
                return [other]
    # The indicator follows its counts, and its values are never translated.
    first = types.iloc[int(is_filled.argmax())]
    return [position - 1] if str(first).startswith("actions:") else []


def _is_positive(table: Table, position: int) -> Array:
    return table.column(position).to_numpy(float, na_value=0) > 0
