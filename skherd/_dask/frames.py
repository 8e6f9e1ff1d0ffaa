"""Working on a Dask frame's partitions."""

from collections.abc import Callable

import dask.dataframe as dd
import numpy as np
import pandas as pd

from skherd._base.typing import Array

POSITION = "skherd: position"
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
    return frame.map_partitions(
        lambda part: part[test(part).to_numpy()], meta=meta, enforce_metadata=False
    )


def with_positions(frame: dd.DataFrame) -> dd.DataFrame:
    """Add the column `POSITION`, which rises with the rows, so that their order can be restored."""

    def number(part: pd.DataFrame, partition_info: dict[str, int] | None = None) -> pd.DataFrame:
        first = (partition_info or {}).get("number", 0) << ROW_BITS
        return part.assign(**{POSITION: first + np.arange(len(part))})

    meta = number(dd.dispatch.make_meta(frame))
    return frame.map_partitions(number, meta=meta, enforce_metadata=False)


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


def with_categories(rows: pd.DataFrame, frame: dd.DataFrame) -> pd.DataFrame:
    """Restore the categories of a frame, which joining rows of its partitions makes plain."""
    return rows.astype({name: "category" for name in rows if frame.dtypes.get(name) == "category"})
