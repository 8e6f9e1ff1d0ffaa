"""Event logs on Dask. This is imported only when a Dask frame or series is passed."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import tokenize
from numpy.typing import ArrayLike

from skherd._base.groups import distinct_rows
from skherd._base.parts import Parts
from skherd._base.typing import Array, ColumnSpec
from skherd._dask.frames import POSITION, side_by_side, with_positions
from skherd._dask.groups import UNJOINED, group_keys, map_groups, whole_groups
from skherd._dask.parts import DaskParts, open_workspace
from skherd._dask.source import open_dask
from skherd._tables.labels import read_labels
from skherd._tables.sample import Sample
from skherd._tables.table import Table, is_dask
from skherd._tables.terms import refuse_ids
from skherd.herding.inputs import CountedChoices, read_counted, warn_of_stray_columns
from skherd.herding.logs import check_class_count, join_levels
from skherd.herding.threads import Threads, read_threads

MAX_DISTINCT = 10_000_000
_CHOICE, _OWN, _TOTAL, _WEIGHT = (
    f"skherd: {name}" for name in ("choice", "own", "total", "weight")
)


def require_group(has_group: bool) -> None:
    """Refuse a log that is one thread."""
    if not has_group:
        raise ValueError(
            "Without group, all rows are one thread, which cannot run on Dask. Pass the thread as "
            "group, or call .compute() on the frame."
        )


def find_classes(choices: dd.Series) -> Array:
    """Pass over the choices."""

    def outline(part: pd.Series) -> tuple[Array, int]:
        levels = read_labels(part, allow_blank=True).levels if len(part) else np.zeros(0)
        check_class_count(part.name, levels, 1)
        return levels, len(part)

    with open_workspace() as workspace:
        found = DaskParts[pd.Series](choices.to_delayed(), workspace).collect(outline)
    levels, sizes = zip(*found, strict=True)
    if not sum(sizes):
        raise ValueError("The table has no rows. Check the filter that made it.")
    classes = join_levels(choices.name, list(levels))
    check_class_count(choices.name, classes, max(sizes))
    if len(classes) > 100:
        refuse_ids(choices.name, classes, sum(sizes))
    return classes


def count_by_thread(
    count: Callable[[pd.DataFrame, pd.DataFrame], Array],
    X: dd.DataFrame,
    history: dd.DataFrame | None,
    group: list[int],
    roles: list[int | None],
    keep: list[int],
    names: Array,
) -> dd.DataFrame:
    """Lazily count within each thread. The lists hold positions, and ``names`` the output's."""
    used = list(dict.fromkeys(i for i in [*group, *roles] if i is not None))
    if history is not None and tokenize(history) == tokenize(X):
        history = None  # a table holds all of its own times
    earlier = None if history is None else history.iloc[:, used]
    kept = dict(zip(names[len(names) - len(keep) :], X.columns[keep], strict=True))
    columns, counted = list(X.columns[used]), list(names[: len(names) - len(keep)])
    if earlier is not None:
        earlier = earlier.rename(columns=dict(zip(earlier.columns, columns, strict=True)))
    return map_groups(count, X, columns, list(X.columns[group]), counted, kept, earlier)


def rows_of_groups(frame: dd.DataFrame, position: int, groups: pd.Series) -> Table:
    """Fetch the rows whose value in one column is among the given ones."""
    name, wanted = frame.columns[position], groups.drop_duplicates().tolist()

    def pick(part: pd.DataFrame) -> pd.DataFrame:
        # The first row shows how the columns are stored, even where no other is wanted.
        return part[part[name].isin(wanted).to_numpy() | (np.arange(len(part)) == 0)]

    return Table(frame.map_partitions(pick, enforce_metadata=False).compute())


@dataclass(frozen=True)
class _DistinctRows:
    """Rows that differ in choice, own count, total or covariates, with their weights.

    ``counted`` keeps no rows of its own. Adding merges the rows.
    """

    rows: pd.DataFrame | None = None
    counted: CountedChoices | None = None
    n_rows: int = 0

    def __add__(self, other: "_DistinctRows") -> "_DistinctRows":
        if self.counted is None or other.counted is None:
            return other if self.counted is None else self
        unclaimed = self.counted.unclaimed + other.counted.unclaimed
        rows = _merge(pd.concat([self.rows, other.rows]))
        return _DistinctRows(
            rows, self.counted._replace(unclaimed=unclaimed), self.n_rows + other.n_rows
        )


def distinct_events(
    X: dd.DataFrame, y: Any, sample_weight: Any, covariates: ColumnSpec, classes: ArrayLike | None
) -> tuple[CountedChoices, Table, list[int], Array]:
    """Pass over the counts. Return the distinct events, their covariates and their weights.

    The likelihood depends on nothing else, and they are usually few enough for memory.
    """
    # Dask may join the files of y and not those of X, which would no longer line up.
    with dask.config.set(UNJOINED), open_dask(X, y, sample_weight) as source:
        positions, names = source.header.select(covariates, "covariates"), source.header.names
        is_named = all(isinstance(n, str) for i, n in enumerate(names) if i not in positions)
        if classes is None and not is_named:
            raise ValueError("The count columns are not named after classes. Pass classes=.")
        found = source.partitions().sum(partial(_read_distinct, positions, classes))
    if found.rows is None or found.counted is None:
        raise ValueError("The table has no rows that have weight. Check the filter that made it.")
    # Partitions know only their own categories, and joining those gives plain values.
    rows = found.rows.astype(
        {names[i]: "category" for i in positions if X.dtypes.iloc[i] == "category"}
    )
    choice, own, totals, weights = (rows[c].to_numpy() for c in (_CHOICE, _OWN, _TOTAL, _WEIGHT))
    counted = found.counted._replace(choice=choice, own=own, totals=totals)
    warn_of_stray_columns(counted, found.n_rows)
    return counted, Table(rows, names), positions, weights


def _read_distinct(
    covariates: list[int], classes: ArrayLike | None, sample: Sample | None
) -> _DistinctRows:
    if sample is None:
        return _DistinctRows()
    counted, table = read_counted(sample, covariates, classes, is_part=True), sample.table
    columns = {_CHOICE: counted.choice, _OWN: counted.own, _TOTAL: counted.totals}
    columns |= {table.names[i]: table.column(i).array for i in covariates}
    rows = _merge(pd.DataFrame(columns | {_WEIGHT: sample.all_weights()}, copy=False))
    none = np.zeros(0)
    return _DistinctRows(rows, counted._replace(choice=none, own=none, totals=none), table.n_rows)


def _merge(rows: pd.DataFrame) -> pd.DataFrame:
    keys = (pd.factorize(rows[name])[0] + 1 for name in rows.columns.drop([_CHOICE, _WEIGHT]))
    codes, examples = distinct_rows(rows[_CHOICE].to_numpy(np.intp), keys)
    if len(examples) > MAX_DISTINCT:
        raise ValueError(
            f"More than {MAX_DISTINCT:,} rows differ in their counts or covariates, which is the "
            "limit on Dask. Round numeric covariates, leave out the thread, count within a "
            "window, or fit a sample of whole threads."
        )
    return rows.take(examples).assign(**{_WEIGHT: np.bincount(codes, rows[_WEIGHT])})


@contextmanager
def open_dask_threads(columns: dict[str, Any], numeric: bool) -> Iterator[Parts[Threads]]:
    """Bring each thread's rows together, and store them encoded."""
    given = {role: v for role, v in columns.items() if not isinstance(v, Integral | None)}
    require_group("group" in given)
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
        role: group_keys(rows[list(names[role])]).to_numpy(np.int64)
        for role in names.keys() & {"baseline", "person"}
    }
    if "person" in keys:  # a blank is like no other row
        is_blank = read_labels(columns["person"], allow_blank=True).codes < 0
        strangers = ~pd.util.hash_array(rows[POSITION].to_numpy()).view(np.int64)
        keys["person"] = np.where(is_blank, strangers, keys["person"])
    return read_threads(columns, numeric, keys)
