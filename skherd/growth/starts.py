"""When each thread began."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._base.groups import is_constant_within, one_row_each
from skherd._base.typing import Array
from skherd._tables.labels import Labels, read_labels
from skherd._tables.numbers import refuse
from skherd._tables.table import Table, as_column, refuse_lazy
from skherd.growth.clock import Clock, Moment, read_clock

Posted = Mapping[Hashable, Moment] | ArrayLike | Moment | None


class Starts(NamedTuple):
    """The threads in sorted order, when they began, and each event's position among them."""

    names: Array
    ticks: Array
    thread_of_event: Array
    clock: Clock


def read_starts(
    posted: Posted, time: pd.Series, group: Labels | None, ticks: Array, clock: Clock | None
) -> Starts:
    """Read `count_arrivals`' ``posted``. A log without events has no clock, and takes its one."""
    codes, names = group or Labels.single(len(time))
    if posted is None:
        if clock is None:
            raise ValueError("There are no events. If the threads are silent, list them as posted.")
        first = np.full(len(names), ticks.max())
        np.minimum.at(first, codes, ticks)
        return Starts(names, first, codes, clock)
    keys, column = _keys_and_times(posted)
    starts, clock = read_clock(column) if clock is None else (clock.read(column), clock)
    if keys is None and len(starts) == 1:
        return Starts(names, starts.repeat(len(names)), codes, clock)
    is_beside_log = len(starts) == len(time) and (keys is None or column.index.equals(time.index))
    # With one event in each thread, keys that name all the threads are no row numbers.
    if is_beside_log and (keys is None or len(names) < len(time) or not {*names} <= {*keys}):
        rows = one_row_each(codes)
        if is_constant_within(starts, codes, rows):
            return Starts(names, starts[rows], codes, clock)
    keys = pd.Series(range(len(starts)), name="posted") if keys is None else keys
    if keys.duplicated().any():
        refuse(keys, keys.duplicated().to_numpy(), "a thread twice", "Give each thread one start.")
    listed = read_labels(keys)
    if group is None and len(keys) > 1:
        raise ValueError(f"posted lists {len(keys):,} threads. Pass each event's thread as group.")
    found = pd.Index(listed.levels).get_indexer(names) if group else np.zeros(1, dtype=int)
    if (found < 0).any():
        raise ValueError(
            f"posted has no start for thread {names[found < 0].tolist()[0]!r} "
            f"({(found < 0).sum():,} of {len(names):,} threads). Its keys are such as "
            f"{listed.levels[:1].tolist()[0]!r}: index it by thread, or drop those events."
        )
    return Starts(listed.levels, starts[np.argsort(listed.codes)], found.take(codes), clock)


def _keys_and_times(posted: Posted) -> tuple[pd.Series | None, pd.Series]:
    refuse_lazy(posted, "posted")
    if isinstance(posted, Mapping):
        posted = pd.Series(posted)
    if isinstance(posted, pd.Series):
        return pd.Series(posted.index, name="posted"), as_column(posted, "posted")
    if len(getattr(posted, "shape", ())) < 2:
        return None, as_column(posted if np.ndim(np.asarray(posted)) else [posted], "posted")
    table = Table(posted)
    if len(table.names) != 2:
        raise ValueError(
            f"As a table, posted needs two columns, the thread and its start, not {table.names}."
        )
    return table.column(0), table.column(1)
