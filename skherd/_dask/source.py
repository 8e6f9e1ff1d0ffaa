"""The arguments of ``fit``, when they are on Dask."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from skherd._base.parts import Result
from skherd._base.typing import Positions
from skherd._dask.frames import rows_where, side_by_side, with_categories
from skherd._dask.groups import UNJOINED, whole_groups
from skherd._dask.parts import DaskParts, Workspace
from skherd._tables.numbers import holds_numbers
from skherd._tables.sample import Sample, read_sample
from skherd._tables.source import Source
from skherd._tables.table import Table

_FIRST_ROWS = 200
_MAX_FRACTIONS = 2000  # enough to show that a column of fractions is no category


def header_of(X: object) -> Table:
    """Return made-up rows under a frame's columns, in which to find roles."""
    if not isinstance(X, dd.DataFrame):
        raise TypeError("X must be a Dask frame, not a series or an array. Call .to_frame().")
    return Table(dd.dispatch.meta_nonempty(dd.dispatch.make_meta(X)))


class DaskSource(Source):
    """Reads only the columns that are asked for, a partition at a time.

    Outlines and parts are kept with the columns that they hold, and serve again if those suffice.
    """

    is_lazy = True

    def __init__(self, X: dd.DataFrame, y: object, weights: object, workspace: Workspace) -> None:
        if not (isinstance(y, dd.DataFrame | dd.Series) and isinstance(weights, dd.Series | None)):
            raise ValueError(
                "X is on Dask, so y must be too, as must any weights. Take all from one Dask "
                "frame, or call .compute() on X."
            )
        self.X, self.workspace, self.n_rows = X, workspace, 0
        self.header = header_of(X)
        self.is_flat = isinstance(y, dd.Series)
        names = [y.name or "y"] if isinstance(y, dd.Series) else list(y.columns)
        self.outcomes: dict[Hashable, Hashable] = {f"y[{i}]": name for i, name in enumerate(names)}
        y = y.to_frame() if isinstance(y, dd.Series) else y
        self.others = {"y": y.rename(columns=dict(zip(y.columns, self.outcomes, strict=True)))}
        if weights is not None:
            self.others["sample_weight"] = weights
        self.outlines: list[tuple[list[set[Hashable]], pd.DataFrame]] = []
        self.splits: dict[tuple[int, ...], tuple[list[Hashable], DaskParts[pd.DataFrame]]] = {}

    def outline(self, labels: Positions, terms: Positions = (), others: Positions = ()) -> Sample:
        """Pass over the data. The rows' weights add up to the number of all rows."""
        shown, ranged, held = map(self._names, (labels, terms, others))
        held += [name for name in self.outcomes if name in self.header.positions]
        wanted = [{*shown}, {*shown, *ranged}, {*shown, *ranged, *held}]
        serving = (rows for known, rows in self.outlines if all(map(set.issubset, wanted, known)))
        if (rows := next(serving, None)) is None:
            rows, self.n_rows = self._outline(shown, ranged, held)
            self.outlines.append((wanted, rows))
        return self._reader()(rows.assign(sample_weight=self.n_rows / max(len(rows), 1)))

    def parts(self, columns: Positions, together: Sequence[int] = ()) -> DaskParts[Sample]:
        """Shuffle the rows as far as is needed."""
        names, known = self._names([*columns, *together]), self.splits.get(tuple(together))
        if known is None or not {*names} <= {*known[0]}:
            names = [*names, *(name for name in self.outcomes if name in self.header.positions)]
            parts = whole_groups(self._frame(names), self._names(together), self.workspace)
            known = self.splits[tuple(together)] = names, parts
        return known[1].map(self._reader())

    def sum_partitions(self, function: Callable[[Sample], Result]) -> Result | None:
        """Add up something of each partition that has rows, with all columns and no shuffle."""
        # Dask may join the files of y and not those of X, which would no longer line up.
        with dask.config.set(UNJOINED):
            read, frame = self._reader(), self._frame(self.header.names)
            parts = DaskParts[pd.DataFrame](frame.to_delayed(), self.workspace)
        return parts.sum(lambda rows: function(read(rows)) if len(rows) else None)

    def with_outcomes(self, positions: list[int]) -> Source:
        """Return the same rows, with some of their columns as y. It shares all that was found."""
        other = copy.copy(self)
        other.is_flat, other.outcomes = False, {name: name for name in self._names(positions)}
        return other

    def require_memory(self, feature: str, cure: str) -> None:
        """Refuse the feature."""
        raise ValueError(f"{feature} cannot run on Dask. {cure}, or call .compute() on the frame.")

    def _outline(
        self, labels: list[Hashable], terms: list[Hashable], others: list[Hashable]
    ) -> tuple[pd.DataFrame, int]:
        frame, pick = self._frame(labels + terms + others), partial(_telling_rows, labels, terms)
        parts = DaskParts[pd.DataFrame](frame.to_delayed(), self.workspace)
        found = parts.collect(lambda part: (pick(part), len(part)))
        rows = pd.concat([rows for rows, size in found if size] or [found[0][0]])
        return pick(with_categories(rows, frame)), sum(size for _, size in found)

    def _reader(self) -> Callable[[pd.DataFrame], Sample]:
        """Return a function that goes to the workers without this source."""
        columns, outcomes, is_flat = self.header.names, self.outcomes, self.is_flat

        def read(rows: pd.DataFrame) -> Sample:
            y = pd.DataFrame({name: rows[column] for column, name in outcomes.items()}, copy=False)
            y = y.iloc[:, 0] if is_flat else y
            return read_sample(Table(rows, columns), y, rows.get("sample_weight"))

        return read

    def _names(self, positions: Positions) -> list[Hashable]:
        return [self.header.names[i] for i in dict.fromkeys(positions) if i is not None]

    def _frame(self, names: list[Hashable]) -> dd.DataFrame:
        frame = side_by_side({"X": self.X[list(dict.fromkeys(names))]} | self.others)
        if "sample_weight" in self.others:
            frame = rows_where(frame, lambda part: part["sample_weight"] != 0)
        return frame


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
