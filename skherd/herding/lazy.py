"""Event logs on Dask. This is imported only when a Dask frame or series is passed."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from skherd._columns.labels import read_labels
from skherd._columns.table import is_dask
from skherd._core.parts import Parts
from skherd._dask.frames import POSITION, side_by_side, whole_groups, with_positions
from skherd._dask.parts import open_workspace
from skherd._typing import Array
from skherd.herding.threads import Threads, read_threads

ONE_THREAD = (
    "Without group, all rows are one thread, which cannot run on Dask. Pass the thread as group, "
    "or call .compute() on the frame."
)


@contextmanager
def open_dask_threads(columns: dict[str, Any], numeric: bool) -> Iterator[Parts[Threads]]:
    """Bring each thread's rows together, and store them encoded."""
    given = {role: v for role, v in columns.items() if not isinstance(v, Integral | None)}
    if "group" not in given:
        raise ValueError(ONE_THREAD)
    series: dict[str, Any] = {}
    names = {}
    for role, values in given.items():
        if not is_dask(values):
            raise ValueError(
                f"choices is on Dask, so {role} must be too. Take both from one Dask frame."
            )
        own = [values[name] for name in values.columns] if values.ndim > 1 else [values]
        if len(own) != 1 and role not in ("group", "baseline"):
            raise ValueError(f"{role} must be one column, and it has {len(own)}.")
        slots = [f"{role}[{i}]" if i else role for i in range(len(own))]
        series |= dict(zip(slots, own, strict=True))
        names[role] = {slot: part.name or role for slot, part in zip(slots, own, strict=True)}
    frame = with_positions(side_by_side(series))
    with open_workspace() as workspace:
        parts = whole_groups(frame, list(names["group"]), workspace)
        yield parts.map(partial(_read_part, list(columns), names, numeric)).keep()


def _read_part(
    roles: list[str], names: dict[str, dict[str, Hashable]], numeric: bool, rows: pd.DataFrame
) -> Threads:
    if "time" not in names:
        rows = rows.sort_values(POSITION)
    columns: dict[str, Any] = dict.fromkeys(roles)
    for role, own in names.items():
        table = rows[list(own)].rename(columns=own)
        columns[role] = table if len(own) > 1 else table.iloc[:, 0]
    keys = {
        role: _keys(rows[list(names[role])], rows[POSITION].to_numpy())
        for role in names.keys() & {"baseline", "person"}
    }
    return read_threads(columns, numeric, keys)


def _keys(table: pd.DataFrame, position: Array) -> Array:
    """Hash each row's labels, alike in every part. A blank is like no other row."""
    keys = np.zeros(len(table), dtype=np.uint64)
    for _, column in table.items():
        codes, levels = read_labels(column, allow_blank=True)
        # One part may hold as whole numbers what another holds among fractions.
        is_number = levels.dtype.kind in "iuf"
        hashed = pd.util.hash_array(levels.astype(np.int64) if is_number else levels)
        if levels.dtype.kind == "f":
            hashed = np.where(levels % 1 == 0, hashed, pd.util.hash_array(levels.astype(float)))
        own = np.append(hashed, np.uint64(0)).take(codes)
        own[codes < 0] = ~pd.util.hash_array(position[codes < 0])
        keys = pd.util.hash_array(keys) ^ own
    return keys.view(np.int64)
