"""Counts and kept columns as a frame of either library, without a cast of the whole."""

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.stable.v2.typing import IntoDataFrame

from skherd._base.typing import Array
from skherd._tables.table import Table


def assemble(
    table: Table, counts: Array, keep: list[int], names: list[str], library: str
) -> IntoDataFrame | Array:
    """Return counts and kept columns in a library; by "default", in the table's own."""
    counted, kept = names[: len(counts)], dict(zip(names[len(counts) :], keep, strict=True))
    is_pandas = isinstance(table.data, pd.DataFrame)
    if library == "default" and not table.is_frame:
        parts = [table.column(position).to_numpy() for position in keep]
        parts = [part.astype(object) if part.dtype.kind != "f" else part for part in parts]
        return np.column_stack([counts.T, *parts]) if parts else counts.T
    if library == "pandas" or (library == "default" and is_pandas):
        index = table.data.index if is_pandas else None
        frame = pd.DataFrame(counts.T, index=index, columns=counted, copy=False)
        for name, position in kept.items():
            column = table.column(position)
            column = column.astype(object) if column.attrs.get("plain_text") else column
            frame[name] = column.array.copy()
        return frame
    own = table.data.implementation if isinstance(table.data, nw.DataFrame) else None
    backend = own if library == "default" else nw.Implementation.POLARS
    assert backend is not None
    columns = [
        table.data.get_column(name) if backend is own else _to_polars(name, table.column(i))
        for name, i in kept.items()
    ]
    frame = nw.from_dict(dict(zip(counted, counts, strict=True)), backend=backend)
    return frame.with_columns(*columns).to_native()


def _to_polars(name: str, column: pd.Series) -> nw.Series:
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return nw.new_series(name, column.to_numpy(), backend="polars")
    # Categories in polars are text.
    cells = column.astype(str) if is_category else column
    values = cells.astype(object).where(column.notna(), None).tolist()
    return nw.new_series(name, values, nw.Categorical() if is_category else None, backend="polars")
