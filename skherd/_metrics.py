"""The score of both feed estimators."""

from typing import Any

import numpy as np
from scipy.special import xlogy

from skherd._columns.numbers import outcome_columns, read_tallies, read_weights, take_rows
from skherd._columns.table import Table
from skherd._typing import Array


def mean_poisson_d2(
    table: Table, y: Any, expected: Array, names: list[Any], sample_weight: Any
) -> float:
    """Average Poisson D squared over the columns of ``y``, matched by name where names agree."""
    columns, _ = outcome_columns(y, table)
    if len(columns) != len(names):
        raise ValueError(f"y has {len(columns)} columns, but fit saw {len(names)}: {names!r:.200}.")
    if {column.name for column in columns} == set(names):
        columns.sort(key=lambda column: names.index(column.name))
    rows, weights = read_weights(sample_weight, table.n_rows)
    expected = expected if rows is None else expected[:, rows]
    weights = np.ones(expected.shape[1]) if weights is None else weights
    observed = (read_tallies(take_rows(column, rows)).astype(float) for column in columns)
    return float(
        np.mean([_poisson_d2(*pair, weights) for pair in zip(observed, expected, strict=True)])
    )


def _poisson_d2(observed: Array, expected: Array, weights: Array) -> float:
    total = weights @ observed
    saturated = weights @ (observed * np.log(np.maximum(observed, 1e-300)))
    fitted = weights @ (observed * np.log(np.maximum(expected, 1e-12)) - expected)
    null = saturated - xlogy(total, total / weights.sum())
    deviance = saturated - total - fitted
    if null <= 1e-12 * total:
        # Nothing to explain, as on an all-zero fold: 0 for a perfect answer, and down to -1.
        return float(np.expm1(-deviance / weights.sum()))
    return float(1 - deviance / null)
