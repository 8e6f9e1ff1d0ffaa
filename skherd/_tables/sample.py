"""The arguments of ``fit`` and ``score``, lined up and without the rows that have no weight."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from skherd._base.checks import warn
from skherd._base.typing import Array, TableLike
from skherd._tables.clusters import Clusters
from skherd._tables.labels import read_labels
from skherd._tables.numbers import read_counts, read_tallies
from skherd._tables.table import Table, as_column, as_table, check_same_order, refuse_lazy


class Sample(NamedTuple):
    """``is_flat`` says that y was one-dimensional. No weights means that all are one."""

    table: Table
    y: list[pd.Series]
    is_flat: bool
    weights: Array | None
    groups: Clusters | None

    def counts(self) -> dict[Hashable, Array]:
        """Read each column of y as counts."""
        return {column.name: read_tallies(column) for column in self.y}

    def only_y(self, meaning: str) -> pd.Series:
        """Return y, which must be one column. ``meaning`` says what it holds."""
        if len(self.y) > 1:
            raise ValueError(f"y should be a 1d array of {meaning}, not {len(self.y)} columns.")
        if not self.is_flat:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warn(message, DataConversionWarning)
        return self.y[0]

    def all_weights(self) -> Array:
        """Return a weight for each row."""
        return np.ones(self.table.n_rows) if self.weights is None else self.weights


def read_sample(
    table: Table, y: TableLike | None, sample_weight: object, groups: object = None
) -> Sample:
    """Line up y, the weights and the bootstrap's groups with the table."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    refuse_lazy(y, "y")
    check_same_order({"X": table.data, "y": y, "sample_weight": sample_weight, "groups": groups})
    rows, weights = _read_weights(sample_weight, table.n_rows)

    def with_weight(values: object, name: str) -> pd.Series:
        column = as_column(values, name, table.n_rows)
        return column if rows is None else column.take(rows)

    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if is_flat := len(shape) < 2:
        columns = [with_weight(y, "y")]
    else:
        outcomes = as_table(y, "y", table.n_rows)
        columns = [outcomes.take(rows).column(i) for i in range(len(outcomes.names))]
    codes = None if groups is None else read_labels(with_weight(groups, "groups")).codes
    clusters = None if codes is None else Clusters.of(codes, "cluster")
    return Sample(table.take(rows), columns, is_flat, weights, clusters)


def _read_weights(sample_weight: object, n_rows: int) -> tuple[Array | None, Array | None]:
    """Return the rows that have weight, and their weights. ``None`` means all, and all one."""
    if sample_weight is None:
        return None, None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = read_counts(as_column(sample_weight, "sample_weight", n_rows)).astype(float)
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a non-zero weight.")
    rows = None if weights.all() else np.flatnonzero(weights)
    return rows, weights if rows is None else weights[rows]
