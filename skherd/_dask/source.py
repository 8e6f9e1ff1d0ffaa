"""The arguments of ``fit``, when they are on Dask."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd

from skherd._columns.numbers import holds_numbers
from skherd._columns.sample import Sample, read_sample
from skherd._columns.source import Source
from skherd._columns.table import Table
from skherd._dask.frames import side_by_side, whole_groups
from skherd._dask.parts import DaskParts, Workspace, open_workspace

_FIRST_ROWS = 200
_MAX_FRACTIONS = 2000  # enough to show that a column of fractions is no category


@contextmanager
def open_dask(X: object, y: object, sample_weight: object) -> Iterator[Source]:
    """Make a source, and clear away what it stored."""
    if not isinstance(X, dd.DataFrame):
        raise TypeError("X must be a Dask frame, not a series or an array. Call .to_frame().")
    if not (
        isinstance(y, dd.DataFrame | dd.Series) and isinstance(sample_weight, dd.Series | None)
    ):
        raise ValueError(
            "X is on Dask, so y must be too, as must any weights. Take all from one Dask frame."
        )
    with open_workspace() as workspace:
        yield DaskSource(X, y, sample_weight, workspace)


class DaskSource(Source):
    """Reads only the columns that are asked for, a partition at a time."""

    def __init__(
        self,
        X: dd.DataFrame,
        y: dd.DataFrame | dd.Series,
        weights: dd.Series | None,
        workspace: Workspace,
    ) -> None:
        self.X, self.weights, self.workspace, self.n_rows = X, weights, workspace, 0
        self.header = Table(dd.dispatch.meta_nonempty(dd.dispatch.make_meta(X)))
        is_flat = isinstance(y, dd.Series)
        names = [y.name or "y"] if is_flat else list(y.columns)
        self.others = {f"y[{i}]": y if is_flat else y[name] for i, name in enumerate(names)}
        if weights is not None:
            self.others["sample_weight"] = weights
        self.to_sample = partial(_to_sample, self.header.names, names, is_flat)

    def outline(
        self,
        labels: Iterable[int | None],
        terms: Iterable[int] = (),
        others: Iterable[int | None] = (),
    ) -> Sample:
        """Pass over the data. The rows' weights add up to the number of all rows."""
        names, numbers = self._names(labels), self._names(terms)
        frame, pick = (
            self._frame(names + numbers + self._names(others)),
            partial(_telling_rows, names, numbers),
        )
        found = DaskParts[pd.DataFrame](frame.to_delayed(), self.workspace).collect(
            lambda part: (pick(part), len(part))
        )
        self.n_rows = sum(size for _, size in found)
        rows = pd.concat([rows for rows, size in found if size] or [found[0][0]])
        # Partitions know only their own categories, and joining those gives plain values.
        categories = [name for name, dtype in frame.dtypes.items() if dtype == "category"]
        rows = pick(rows.astype(dict.fromkeys(categories, "category")))
        return self.to_sample(rows.assign(sample_weight=self.n_rows / max(len(rows), 1)))

    def parts(
        self, columns: Iterable[int | None], together: Sequence[int] = ()
    ) -> DaskParts[Sample]:
        """Shuffle the rows as far as is needed."""
        frame = self._frame(self._names([*columns, *together]))
        return whole_groups(frame, self._names(together), self.workspace).map(self.to_sample)

    def with_outcomes(self, positions: list[int]) -> Source:
        """Return the same rows, with some of their columns as y."""
        return DaskSource(self.X, self.X[self._names(positions)], self.weights, self.workspace)

    def require_memory(self, feature: str, cure: str) -> None:
        """Refuse the feature."""
        raise ValueError(f"{feature} cannot run on Dask. {cure}, or call .compute() on the frame.")

    def _names(self, positions: Iterable[int | None]) -> list[Hashable]:
        return [self.header.names[i] for i in dict.fromkeys(positions) if i is not None]

    def _frame(self, names: list[Hashable]) -> dd.DataFrame:
        frame = side_by_side({"X": self.X[list(dict.fromkeys(names))]} | self.others)
        if "sample_weight" in self.others:
            frame = frame[frame["sample_weight"] != 0]
        return frame


def _to_sample(
    columns: list[Hashable], outcomes: list[Hashable], is_flat: bool, rows: pd.DataFrame
) -> Sample:
    y = rows[[f"y[{i}]" for i in range(len(outcomes))]].set_axis(outcomes, axis=1)
    weights = rows.get("sample_weight")
    return read_sample(Table(rows, columns), y[outcomes[0]] if is_flat else y, weights)


def _telling_rows(
    labels: list[Hashable], terms: list[Hashable], part: pd.DataFrame
) -> pd.DataFrame:
    """Pick the first rows, each level's first row, and each number's extremes."""
    is_picked = np.arange(len(part)) < _FIRST_ROWS
    for name in labels + terms if len(part) else []:
        column = part[name].reset_index(drop=True)
        if holds_numbers(column) and column.notna().any():
            is_picked[[column.idxmin(), column.idxmax()]] = True
        if name in labels or not holds_numbers(column):
            firsts = column.drop_duplicates()
            if column.dtype.kind == "f":
                is_fraction = (firsts % 1 != 0).fillna(False)
                firsts = firsts[~is_fraction | (is_fraction.cumsum() <= _MAX_FRACTIONS)]
            is_picked[firsts.index] = True
    return part[is_picked]
