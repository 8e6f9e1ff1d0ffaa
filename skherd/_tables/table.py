"""One view of pandas, polars, NumPy and sparse input, read a column at a time.

Nothing is cast as a whole, so 17-digit ids stay apart and columns without a role are never read.
"""

import copy
import difflib
from collections import Counter
from collections.abc import Hashable, Mapping
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from skherd._base.checks import warn
from skherd._base.typing import Array, ColumnSpec, DaskFrame, Matrix, Positions, TableLike


class Table:
    """The caller's table, or some of its rows. It is never written to.

    A part of a Dask frame holds only the columns that are needed, but goes by all their ``names``.
    """

    def __init__(self, data: TableLike, names: list[Any] | None = None) -> None:
        refuse_lazy(data, "The table")
        self.rows: Array | None = None
        if isinstance(data, pd.DataFrame):
            self.data, self.names = data, names or data.columns.tolist()
        elif nw.dependencies.is_into_dataframe(data):
            self.data = nw.from_native(data, eager_only=True)
            self.names = list(self.data.columns)
        else:
            self.data = _as_matrix(data)
            self.names = list(range(self.data.shape[1]))
        self.n_rows: int = self.data.shape[0]
        if self.n_rows == 0:
            raise ValueError("The table has no rows. Check the filter that made it.")
        if len(set(self.names)) < len(self.names):
            repeated = Counter(self.names).most_common(1)[0][0]
            raise ValueError(f"Two columns are called {repeated!r}. Rename or drop one.")

    @property
    def is_frame(self) -> bool:
        """Whether the table is a data frame, not a matrix."""
        return isinstance(self.data, pd.DataFrame | nw.DataFrame)

    @cached_property
    def stored_sparse(self) -> Array:
        """Mark the columns that are stored as sparse numbers."""
        if isinstance(self.data, pd.DataFrame):
            dtypes = map(self.data.dtypes.to_dict().get, self.names)
            return np.array([isinstance(t, pd.SparseDtype) and t.fill_value == 0 for t in dtypes])
        return np.full(len(self.names), sparse.issparse(self.data))

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        """Map each column's name to its position."""
        return {name: position for position, name in enumerate(self.names)}

    def take(self, rows: Array | None) -> "Table":
        """Return a view of the given rows; ``None`` keeps all."""
        if rows is None:
            return self
        view = copy.copy(self)
        view.rows, view.n_rows = rows if self.rows is None else self.rows[rows], len(rows)
        return view

    def with_columns(self, names: list[str]) -> "Table":
        """Return a data frame's columns in the given order, with blank ones where it has none."""
        if isinstance(self.data, pd.DataFrame):
            return Table(self.data.reindex(columns=names))
        blanks = {name: nw.lit(None, nw.Float64) for name in names if name not in self.positions}
        return Table(self.data.with_columns(**blanks).select(names).to_native())

    def select(self, spec: ColumnSpec, role: str) -> list[int]:
        """Find the columns that a role names, in any form that ``ColumnTransformer`` takes."""
        if spec is None:
            return []
        if callable(spec):
            spec = spec(nw.to_native(self.data, pass_through=True))
        if isinstance(spec, slice):
            return self._select_slice(spec, role)
        keys = list(spec) if np.iterable(spec) and not isinstance(spec, str) else [spec]
        if keys and all(isinstance(key, bool | np.bool_) for key in keys):
            if len(keys) != len(self.names):
                raise ValueError(f"The mask given as {role} needs one entry for each column.")
            return [position for position, is_chosen in enumerate(keys) if is_chosen]
        found = [self._find(key, role) for key in keys]
        if len(set(found)) < len(found):
            repeated = self.names[Counter(found).most_common(1)[0][0]]
            raise ValueError(f"{role} names column {repeated!r} twice. Name it once.")
        return found

    def select_one(self, spec: ColumnSpec, role: str) -> int | None:
        """Find the one column that a role names, if it names any."""
        found = self.select(spec, role)
        if spec is not None and len(found) != 1:
            raise ValueError(f"{role} must name one column, but {spec!r} names {len(found)}.")
        return found[0] if found else None

    def select_roles(self, roles: type[NamedTuple], specs: Mapping[str, ColumnSpec]) -> list[Any]:
        """Find the column of each field of ``roles``, or its columns if the field is a list."""
        return [
            (self.select if kind == list[int] else self.select_one)(specs[role], role)
            for role, kind in roles.__annotations__.items()
        ]

    def refuse_two_roles(self, positions: Positions) -> None:
        """Refuse a column that the roles name more than once."""
        for position, count in Counter(positions).items():
            if position is not None and count > 1:
                raise ValueError(f"Column {self.names[position]!r} has two roles. Give it one.")

    def column(self, position: int) -> pd.Series:
        """Return one column under its name."""
        if isinstance(self.data, pd.DataFrame):
            column = self.data[self.names[position]]
        elif isinstance(self.data, nw.DataFrame):
            column = _from_narwhals(self.data.get_column(self.names[position]))
        elif sparse.issparse(self.data):
            column = pd.Series(self.data[:, [position]].toarray()[:, 0], name=position)
        else:
            column = pd.Series(self.data[:, position], name=position, copy=False)
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        return column if self.rows is None else column.take(self.rows)

    def sparse_columns(self, positions: list[int]) -> sparse.csr_array:
        """Return numeric columns as a sparse matrix, without making sparse ones dense."""
        is_pandas = isinstance(self.data, pd.DataFrame)
        part = self.data.iloc[:, positions] if is_pandas else self.data[:, positions]
        if self.is_frame:
            part = part.sparse.to_coo() if self.stored_sparse[positions].all() else part.to_numpy()
        matrix = sparse.csr_array(part, dtype=float)
        return matrix if self.rows is None else matrix[self.rows]

    def _select_slice(self, spec: slice, role: str) -> list[int]:
        start, stop = spec.start, spec.stop
        start = self._find(start, role) if isinstance(start, str) else start
        stop = self._find(stop, role) + 1 if isinstance(stop, str) else stop
        return list(range(len(self.names))[start : stop : spec.step])

    def _find(self, key: object, role: str) -> int:
        width = len(self.names)
        if isinstance(key, Integral) and -width <= int(key) < width:
            return int(key) % width
        if isinstance(key, str) and key in self.positions:
            return self.positions[key]
        if not isinstance(key, str):
            cure = f"Give a column's name, or a position below {width}."
        elif not self.is_frame:
            cure = "X has no column names: pass a data frame, or give positions."
        else:
            names = {str(name).strip().casefold(): name for name in self.names[:2000]}
            close = difflib.get_close_matches(key.strip().casefold(), names, n=1)
            cure = f"Did you mean {names[close[0]]!r}?" if close else _list_columns(self.names)
        raise ValueError(f"{role} names column {key!r}, which is not in the table. {cure}")


def is_dask(data: object) -> TypeGuard[DaskFrame]:
    """Tell whether something is a Dask frame or series, without importing Dask."""
    return hasattr(data, "__dask_graph__") and hasattr(data, "map_partitions")


def refuse_lazy(data: object, name: str) -> None:
    """Refuse what would be loaded whole without a word."""
    if hasattr(data, "__dask_graph__"):
        raise TypeError(
            f"{name} is on Dask, and is needed in memory here. Call .compute() on it, or on a "
            "sample of whole pages or threads."
        )
    if nw.dependencies.is_polars_lazyframe(data):
        raise TypeError(
            f"{name} is a polars LazyFrame. Call .collect() on it, or if it is too large for "
            "that, read its files with dask.dataframe."
        )


def as_column(values: object, name: str, n_rows: int | None = None) -> pd.Series:
    """Read an argument that holds one value per row, such as ``y`` or ``groups``."""
    refuse_lazy(values, name)
    if isinstance(values, pd.Series):
        column = values
    elif nw.dependencies.is_into_series(values):
        column = _from_narwhals(nw.from_native(values, series_only=True))
    elif isinstance(values, list | tuple | pd.Index | pd.api.extensions.ExtensionArray):
        is_nested = len(values) > 0 and np.ndim(values[0]) > 0
        column = pd.Series(_flatten(values, name) if is_nested else values)
    else:
        column = pd.Series(_flatten(values, name), copy=False)
    _check_length(name, len(column), n_rows)
    return column if column.name not in (None, "") else pd.Series(column, name=name, copy=False)


def as_table(values: TableLike, name: str, n_rows: int) -> Table:
    """Read an argument that holds several values per row."""
    refuse_lazy(values, name)
    _check_length(name, (table := Table(values)).n_rows, n_rows)
    return table


def _check_length(name: str, length: int, n_rows: int | None) -> None:
    if n_rows is not None and length != n_rows:
        raise ValueError(f"{name} has {length} rows where {n_rows} are needed: one for each row.")


def check_same_order(arguments: dict[str, object]) -> None:
    """Object to pandas arguments whose indexes hold the same rows in different orders."""
    indexes = {k: v.index for k, v in arguments.items() if isinstance(v, pd.Series | pd.DataFrame)}
    for (first, ours), (name, theirs) in pairwise(indexes.items()):
        if len(ours) == len(theirs) and not ours.equals(theirs) and theirs.isin(ours).all():
            message = (
                f"{name} has the index of {first} in another order, and rows are matched by "
                f"position. Sort both alike, or pass {name}.to_numpy() if the order is right."
            )
            # A plain 0..n-1 may only mean that an index was reset.
            if not any(index.equals(pd.RangeIndex(len(index))) for index in (ours, theirs)):
                raise ValueError(message)
            warn(message)


def _flatten(values: object, name: str) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(f"{name} should be a 1d array with one value per row, not {values!r:.80}.")
    return array.reshape(-1)


def _as_matrix(data: TableLike) -> Matrix:
    if isinstance(data, list | tuple) and np.asarray(data).dtype.kind == "U":
        data = np.array(data, dtype=object)  # NumPy would turn the numbers into text too
    return check_array(data, dtype=None, accept_sparse="csc", ensure_all_finite=False)


def _from_narwhals(series: Any) -> pd.Series:
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        levels = [level for level in text.unique().to_list() if level]
        codes = text.fill_null("").replace_strict(
            {"": -1} | {level: code for code, level in enumerate(levels)}, return_dtype=nw.Int32
        )
        column = pd.Series(pd.Categorical.from_codes(codes.to_numpy(), levels), name=series.name)
        column.attrs["plain_text"] = series.dtype == nw.String
        return column
    if series.dtype.is_integer() and series.null_count():
        # to_numpy would go through floats, which merge long ids.
        masked = pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
        return pd.Series(masked, name=series.name)
    column = pd.Series(series.to_numpy(), name=series.name, copy=False)
    zone = getattr(series.dtype, "time_zone", None)
    return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else column


def _list_columns(names: list[Hashable]) -> str:
    if any(mark in str(names[0]) for mark in ";\t"):
        return f"Its first column is {names[0]!r:.80}: read the file with the right sep=."
    if sum(str(name).startswith("Unnamed: ") for name in names) * 2 >= len(names) - 1:
        return f"It has {names[:2]!r:.80}: perhaps skip the file's title rows with skiprows=."
    return f"Use one of {names[:12]}{' and more' if len(names) > 12 else ''}."
