"""Lazy results for each row that depend on the other rows of its group."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from skherd._base.typing import Array
from skherd._dask.frames import POSITION, ROW_BITS, TARGET, group_keys, with_positions

# Dask joins Parquet files when it reads only some of their columns, which changes the partitions.
UNJOINED = {"optimization.tune.active": False}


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
    groups' rows in ``context``. Only the groups that span partitions are shuffled, and their
    results are shuffled back.
    """
    frame = frame[list(dict.fromkeys([*used, *kept.values()]))]
    empty = dd.dispatch.make_meta(frame)

    def apply(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.sort_values(POSITION)
        is_own = rows[POSITION].to_numpy() >= 0
        own = rows[is_own]
        values = function(own, rows[~is_own]) if len(own) else np.empty((0, len(columns)))
        position = own[POSITION].to_numpy()
        extra = {POSITION: position, TARGET: position >> ROW_BITS}
        return pd.DataFrame(values, columns=columns).assign(**extra)

    def keys(parked: pd.Series) -> pd.Series:
        return group_keys(parked.item().load(), together).drop_duplicates()

    def leaving(parked: pd.Series, spanning: pd.Series) -> pd.DataFrame:
        part = parked.item().load()[[*used, POSITION]]
        key = group_keys(part, together)
        target = (key.to_numpy() >> 33).astype(np.int32)
        return part.assign(**{TARGET: target})[key.isin(spanning.index).to_numpy()]

    def assemble(part: pd.DataFrame, values: Array) -> pd.DataFrame:
        result = pd.DataFrame(values, part.index, columns, copy=False)
        for name, column in kept.items():
            result[name] = part[column].array
        return result

    def finish(parked: pd.Series, returned: pd.DataFrame) -> pd.DataFrame:
        part = parked.item().load()
        values, stays = np.empty((len(part), len(columns))), np.ones(len(part), dtype=bool)
        moved = returned[POSITION].to_numpy() % (1 << ROW_BITS)
        values[moved], stays[moved] = returned[columns].to_numpy(), False
        values[stays] = apply(part[stays])[columns].to_numpy()
        return assemble(part, values)

    own = every = _park(with_positions(frame))
    if context is not None:
        others = _park(context.assign(**{POSITION: np.int64(-1)}))
        every = dd.concat([own.clear_divisions(), others.clear_divisions()])
    settings = {"align_dataframes": False, "enforce_metadata": False}
    counts = every.map_partitions(keys, meta=(None, np.uint64)).value_counts(
        sort=False, split_out=1
    )
    meta = empty[used].assign(**{POSITION: np.int64(0), TARGET: np.int32(0)})
    moved = every.map_partitions(leaving, counts[counts > 1], meta=meta, **settings)
    results = moved.shuffle(TARGET, ignore_index=True).map_partitions(apply, meta=apply(meta))
    homes = [*range(own.npartitions), own.npartitions]
    returned = results.set_index(TARGET, divisions=homes).clear_divisions()
    meta = assemble(empty, np.empty((0, len(columns))))
    return own.map_partitions(finish, returned, meta=meta, **settings)


def _park(frame: dd.DataFrame) -> dd.Series:
    """Put each partition on disk, where it can wait for a shuffle without taking memory."""
    folder = dask.config.get("temporary-directory")
    parked = frame.map_partitions(
        lambda part: pd.Series([_Parked(pickle.dumps(part), folder)]), meta=(None, object)
    )
    # Optimising now gives these tasks a read of their own. One that they shared with other
    # columns of the frame would stay in memory until the shuffle is over.
    with dask.config.set(UNJOINED):
        return parked.optimize()


class _Parked:
    """A pickled partition, in a file that lasts as long as this object and travels with it."""

    def __init__(self, content: bytes, folder: str | None) -> None:
        with tempfile.NamedTemporaryFile(prefix="skherd-", dir=folder, delete=False) as file:
            self.path, self.folder = Path(file.name), folder
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            file.write(content)

    def load(self) -> pd.DataFrame:
        """Read the partition."""
        return pickle.loads(self.path.read_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parked, (self.path.read_bytes(), self.folder)
