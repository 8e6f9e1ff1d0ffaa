"""Working on a Dask frame's partitions."""

from collections.abc import Callable, Hashable, Sequence
from math import ceil

import dask.dataframe as dd
import numpy as np
import pandas as pd

from skherd._base.typing import Array
from skherd._dask.parts import DaskParts, Workspace

POSITION = "skherd: position"
TARGET = "skherd: target"
ROW_BITS = 32


def side_by_side(columns: dict[str, dd.DataFrame | dd.Series]) -> dd.DataFrame:
    """Join the arguments of a call by position, as in memory. A series gets its argument's name."""
    (first, leader), names = next(iter(columns.items())), list(columns)
    for name, values in columns.items():
        if getattr(values, "npartitions", None) != leader.npartitions:
            raise ValueError(
                f"{first} is on Dask, so {name} must be too, in the same partitions. Take both "
                "from one Dask frame."
            )

    def join(*parts: pd.DataFrame | pd.Series) -> pd.DataFrame:
        frames = []
        for name, part in zip(names, parts, strict=True):
            if len(part) != len(parts[0]):
                raise ValueError(f"{name} and {first} have different rows. Filter both alike.")
            frame = part.to_frame(name) if isinstance(part, pd.Series) else part
            frames.append(frame.set_axis(parts[0].index))
        return pd.concat(frames, axis=1)

    meta = join(*map(dd.dispatch.make_meta, columns.values()))
    return dd.map_partitions(
        join, *columns.values(), meta=meta, align_dataframes=False, enforce_metadata=False
    )


def rows_where(frame: dd.DataFrame, test: Callable[[pd.DataFrame], pd.Series]) -> dd.DataFrame:
    """Filter by position. Dask's own filter joins by index if the frame has several sources."""
    meta = dd.dispatch.make_meta(frame)
    return frame.map_partitions(lambda part: part[test(part)], meta=meta, enforce_metadata=False)


def with_positions(frame: dd.DataFrame) -> dd.DataFrame:
    """Add the column `POSITION`, which rises with the rows, so that their order can be restored."""

    def number(part: pd.DataFrame, partition_info: dict[str, int] | None = None) -> pd.DataFrame:
        first = (partition_info or {}).get("number", 0) << ROW_BITS
        return part.assign(**{POSITION: first + np.arange(len(part))})

    meta = number(dd.dispatch.make_meta(frame))
    return frame.map_partitions(number, meta=meta, enforce_metadata=False)


def whole_groups(
    frame: dd.DataFrame, together: Sequence[Hashable], workspace: Workspace
) -> DaskParts[pd.DataFrame]:
    """Split a frame into parts, none empty, so that rows which agree in ``together`` share one.

    Only the groups that span partitions are shuffled.
    """
    columns = list(together)

    narrow = DaskParts[pd.DataFrame](frame[columns or frame.columns[:1]].to_delayed(), workspace)
    sizes = narrow.collect(lambda part: group_keys(part, columns).value_counts(sort=False))
    every = pd.concat(sizes).index
    spanning = every[every.duplicated()].unique() if columns else every[:0]
    n_moved = [int(own[own.index.isin(spanning)].sum()) for own in sizes]
    n_parts = ceil(sum(n_moved) / max(np.mean([own.sum() for own in sizes]), 1))

    def with_targets(part: pd.DataFrame) -> pd.DataFrame:
        key = group_keys(part, columns)
        targets = np.where(key.isin(spanning), (key.to_numpy() >> 33).astype(np.int32), -1)
        return part.assign(**{TARGET: targets})

    marked = frame.map_partitions(with_targets, enforce_metadata=False) if n_parts else frame
    staying = rows_where(marked, lambda part: part[TARGET] < 0) if n_parts else frame
    tasks = staying.to_delayed()
    tasks = [tasks[i] for i, own in enumerate(sizes) if own.sum() > n_moved[i]]
    if n_parts:
        moved = rows_where(marked, lambda part: part[TARGET] >= 0)
        moved = moved.shuffle(TARGET, npartitions=n_parts)
        kept = DaskParts[pd.DataFrame](moved.to_delayed(), workspace).keep()
        tasks += [task for task, size in zip(kept.items, kept.collect(len), strict=True) if size]
    if not tasks:
        raise ValueError("The table has no rows. Check the filter that made it.")
    return DaskParts(tasks, workspace)


def group_keys(part: pd.DataFrame, columns: list[Hashable]) -> pd.Series:
    """Hash each row's labels, alike in every partition."""
    if not (columns and len(part)):
        return pd.Series(np.zeros(len(part), np.uint64))
    # Partitions may store one label as different kinds of number, which would hash apart.
    hashed = pd.util.hash_pandas_object(part[columns].apply(_as_one_kind), index=False)
    return hashed.reset_index(drop=True)


def map_rows(
    function: Callable[[pd.DataFrame], Array | pd.DataFrame],
    frame: dd.DataFrame,
    columns: pd.Index | None,
) -> dd.DataFrame | dd.Series:
    """Lazily compute numbers for each row: a frame with the given columns, or else a series."""
    width = 1 if columns is None else len(columns)

    def apply(part: pd.DataFrame) -> pd.DataFrame | pd.Series:
        values = np.reshape(function(part), (-1, width)) if len(part) else np.empty((0, width))
        if columns is None:
            return pd.Series(values[:, 0], part.index)
        return pd.DataFrame(values, part.index, columns)

    return frame.map_partitions(apply, meta=apply(dd.dispatch.make_meta(frame)))


def _as_one_kind(column: pd.Series) -> pd.Series:
    is_whole = column.dtype.kind == "f" and (column % 1 == 0).all()
    return column.astype(np.int64) if is_whole or column.dtype.kind in "iu" else column
