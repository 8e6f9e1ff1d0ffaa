"""Bringing the rows of each group together. Only the groups that span partitions are shuffled."""

from collections.abc import Callable, Hashable
from itertools import compress
from math import ceil

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import make_meta
from pandas.util import hash_array

from skherd._base.typing import Array
from skherd._dask.frames import POSITION, ROW_BITS, rows_where, with_positions
from skherd._dask.joins import guard_joins
from skherd._dask.parts import DaskParts, Workspace
from skherd._dask.storage import StoredPart
from skherd._tables.labels import plain_array

_TARGET = "skherd: target"
# Dask joins Parquet files when it reads only some of their columns, which changes the partitions.
UNJOINED = {"optimization.tune.active": False}


def group_keys(labels: pd.DataFrame) -> pd.Series:
    """Hash each row's labels, alike in every partition."""
    keys = np.zeros(len(labels), np.uint64)
    for _, column in labels.items():
        codes, levels = column.factorize()
        levels = plain_array(levels)
        # One partition may hold as whole numbers what another holds among blanks or fractions.
        with np.errstate(invalid="ignore"):
            hashed = hash_array(levels.astype(np.int64) if levels.dtype.kind in "iuf" else levels)
            if levels.dtype.kind == "f":
                hashed = np.where(levels % 1 == 0, hashed, hash_array(levels.astype(float)))
        keys = hash_array(keys) ^ np.append(hashed, np.uint64(0)).take(codes)
    return pd.Series(keys)


def _shuffle_spanning(
    frame: dd.DataFrame | dd.Series,
    together: list[Hashable],
    spanning: pd.Series | dd.Series,
    meta: pd.DataFrame,
    n_parts: int | None = None,
    read: Callable[..., pd.DataFrame] = lambda part: part,
) -> dd.DataFrame:
    """Gather the groups whose keys index ``spanning``. ``read`` makes a partition like ``meta``."""

    def leaving(part: pd.DataFrame | pd.Series, spanning: pd.Series) -> pd.DataFrame:
        key = group_keys((rows := read(part))[together])
        target = (key.to_numpy() >> 33).astype(np.int32)
        return rows.assign(**{_TARGET: target})[key.isin(spanning.index).to_numpy()]

    meta = meta.assign(**{_TARGET: np.int32(0)})
    moved = frame.map_partitions(leaving, spanning, meta=meta, enforce_metadata=False)
    return moved.shuffle(_TARGET, npartitions=n_parts)


def whole_groups(
    frame: dd.DataFrame, together: list[Hashable], workspace: Workspace
) -> DaskParts[pd.DataFrame]:
    """Split a frame into parts, none empty, so that rows which agree in ``together`` share one."""
    narrow = DaskParts[pd.DataFrame](frame[together or frame.columns[:1]].to_delayed(), workspace)
    sizes = narrow.collect(lambda part: group_keys(part[together]).value_counts(sort=False))
    if not (n_rows := sum(own.sum() for own in sizes)):
        raise ValueError("The table has no rows. Check the filter that made it.")
    counts = pd.concat(sizes).index.value_counts(sort=False)
    spanning = counts[counts > 1] if together else counts[:0]
    n_staying, tasks = [own[~own.index.isin(spanning.index)].sum() for own in sizes], []
    if len(spanning):
        n_parts, meta = ceil(len(sizes) * (1 - sum(n_staying) / n_rows)), make_meta(frame)
        moved = _shuffle_spanning(frame, together, dd.from_pandas(spanning, 1), meta, n_parts)
        kept = DaskParts[pd.DataFrame](moved.to_delayed(), workspace).keep()
        tasks = list(compress(kept.items, kept.collect(len)))
        frame = rows_where(frame, lambda part: ~group_keys(part[together]).isin(spanning.index))
    return DaskParts([*compress(frame.to_delayed(), n_staying), *tasks], workspace)


def map_groups(
    function: Callable[[pd.DataFrame, pd.DataFrame], Array],
    frame: dd.DataFrame,
    used: list[Hashable],
    together: list[Hashable],
    columns: list[str],
    kept: dict[str, Hashable],
    context: dd.DataFrame | None = None,
) -> dd.DataFrame:
    """Return new ``columns`` of numbers and then the ``kept`` ones, in the frame's own partitions.

    The function gets the ``used`` columns of whole groups in their first order, and the same
    groups' rows in ``context``. The results of the shuffled groups are shuffled back.
    """
    frame = with_positions(frame[list(dict.fromkeys([*used, *kept.values()]))])

    def read(parked: pd.Series) -> pd.DataFrame:
        return parked.item().read()[[*used, POSITION]].reset_index(drop=True)

    def apply(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.sort_values(POSITION)
        others, own = rows[rows[POSITION] < 0], rows[rows[POSITION] >= 0]
        values = function(own, others) if len(own) else np.empty((0, len(columns)))
        position = own[POSITION].to_numpy()
        extra = {POSITION: position, _TARGET: position >> ROW_BITS}
        return pd.DataFrame(values, columns=columns).assign(**extra)

    def assemble(part: pd.DataFrame, values: Array) -> pd.DataFrame:
        result = pd.DataFrame(values, part.index.copy(deep=True), columns, copy=False)
        return result.assign(**{name: part[column].array.copy() for name, column in kept.items()})

    def finish(parked: pd.Series, returned: pd.DataFrame) -> pd.DataFrame:
        part = parked.item().read()
        values, stays = np.empty((len(part), len(columns))), np.ones(len(part), dtype=bool)
        moved = returned[POSITION].to_numpy() % (1 << ROW_BITS)
        values[moved], stays[moved] = returned[columns].to_numpy(), False
        values[stays] = apply(read(parked)[stays])[columns].to_numpy()
        return assemble(part, values)

    own = every = _park(frame)
    if context is not None:
        others = _park(context.assign(**{POSITION: np.int64(-1)}))
        every = dd.concat([own.clear_divisions(), others.clear_divisions()])
    counts = every.map_partitions(
        lambda parked: group_keys(read(parked)[together]).drop_duplicates(), meta=(None, np.uint64)
    ).value_counts(sort=False, split_out=1)
    meta = make_meta(frame)[[*used, POSITION]].reset_index(drop=True)
    moved = _shuffle_spanning(every, together, counts[counts > 1], meta, read=read)
    homes = list(range(own.npartitions + 1))
    returned = moved.map_partitions(apply, meta=apply(meta)).set_index(_TARGET, divisions=homes)
    meta = assemble(make_meta(frame), np.empty((0, len(columns))))
    result = own.map_partitions(
        finish, returned.clear_divisions(), meta=meta, enforce_metadata=False
    )
    labels = own.map_partitions(
        lambda parked: pd.Series(parked.item().read().index), meta=pd.Series(meta.index)
    )
    return guard_joins(result, labels)


def _park(frame: dd.DataFrame) -> dd.Series:
    """Put each partition on disk, where it can wait for a shuffle without taking memory."""
    folder = dask.config.get("temporary-directory")
    parked = frame.map_partitions(
        lambda part: pd.Series([StoredPart(part, folder)]), meta=(None, object)
    )
    # Optimising now gives these tasks a read of their own. One that they shared with other
    # columns of the frame would stay in memory until the shuffle is over.
    with dask.config.set(UNJOINED):
        return parked.optimize()
