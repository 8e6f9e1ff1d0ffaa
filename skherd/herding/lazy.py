"""Event logs on Dask. This is imported only when a Dask frame or series is passed."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import tokenize
from numpy.typing import ArrayLike

from skherd._base.checks import check_limit
from skherd._base.groups import distinct_rows
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._dask.frames import POSITION, side_by_side, with_categories, with_positions
from skherd._dask.groups import group_keys, map_groups, whole_groups
from skherd._dask.parts import DaskParts, open_workspace
from skherd._dask.source import DaskSource
from skherd._tables.labels import read_labels
from skherd._tables.sample import Sample
from skherd._tables.source import Source
from skherd._tables.table import Table, is_dask
from skherd.herding.history import LogColumns
from skherd.herding.inputs import CountedChoices, read_counted
from skherd.herding.logs import check_classes, join_levels
from skherd.herding.threads import LogArguments, Threads, read_threads

MAX_DISTINCT = 10_000_000
_CHOICE, _OWN, _TOTAL, _WEIGHT = "skherd: y", "skherd: own", "skherd: total", "skherd: weight"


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
        check_classes(part.name, levels, 1)
        return levels, len(part)

    with open_workspace() as workspace:
        found = DaskParts[pd.Series](choices.to_delayed(), workspace).collect(outline)
    levels, sizes = zip(*found, strict=True)
    if not sum(sizes):
        raise ValueError("The table has no rows. Check the filter that made it.")
    classes = join_levels(choices.name, list(levels))
    check_classes(choices.name, classes, max(sizes), n_in_all=sum(sizes))
    return classes


def count_by_thread(
    count: Callable[[pd.DataFrame, pd.DataFrame], Array],
    X: dd.DataFrame,
    history: dd.DataFrame | None,
    roles: LogColumns,
    names: list[str],
) -> dd.DataFrame:
    """Lazily count within each thread. ``names`` are those of the output."""
    used = [i for i in dict.fromkeys([*roles.group, *roles[:2], roles.person]) if i is not None]
    columns, n_classes, earlier = list(X.columns[used]), len(names) - len(roles.keep), None
    if history is not None and tokenize(history) != tokenize(X):  # a table holds all its own times
        as_in_X = dict(zip(history.columns, X.columns, strict=True))
        earlier = history.iloc[:, used].rename(columns=as_in_X)
    kept = dict(zip(names[n_classes:], X.columns[roles.keep], strict=True))
    together = list(X.columns[roles.group])
    return map_groups(count, X, columns, together, names[:n_classes], kept, earlier)


def rows_of_groups(frame: dd.DataFrame, position: int, groups: pd.Series) -> Table:
    """Fetch the rows whose value in one column is among the given ones."""
    name, wanted = frame.columns[position], groups.drop_duplicates().tolist()

    def pick(part: pd.DataFrame) -> pd.DataFrame:
        # The first row shows how the columns are stored, even where no other is wanted.
        return part[part[name].isin(wanted).to_numpy() | (np.arange(len(part)) == 0)]

    return Table(frame.map_partitions(pick, enforce_metadata=False).compute())


@dataclass(frozen=True)
class _Distinct:
    """Rows that differ in choice, own count, total or covariates, with their weights.

    ``counted`` keeps no rows of its own. Adding merges the rows.
    """

    rows: pd.DataFrame
    counted: CountedChoices

    def __add__(self, other: "_Distinct") -> "_Distinct":
        ours, theirs = self.counted, other.counted
        unclaimed, n_rows = ours.unclaimed + theirs.unclaimed, ours.n_rows + theirs.n_rows
        rows = _merge(pd.concat([self.rows, other.rows]))
        return _Distinct(rows, ours._replace(unclaimed=unclaimed, n_rows=n_rows))


def distinct_events(
    source: Source, covariates: list[int], classes: ArrayLike | None
) -> tuple[CountedChoices, Sample]:
    """Pass over the counts. Return the distinct events, and their covariates with their weights.

    The likelihood depends on nothing else, and they are usually few enough for memory.
    """
    assert isinstance(source, DaskSource)
    names = source.header.names
    is_named = all(isinstance(n, str) for i, n in enumerate(names) if i not in covariates)
    if classes is None and not is_named:
        raise ValueError("The count columns are not named after classes. Pass classes=.")
    if (found := source.sum_partitions(partial(_read_distinct, covariates, classes))) is None:
        raise ValueError("The table has no rows that have weight. Check the filter that made it.")
    rows = with_categories(found.rows, source.X)
    choice, own, totals, weights = (rows[c].to_numpy() for c in (_CHOICE, _OWN, _TOTAL, _WEIGHT))
    counted = found.counted._replace(choice=choice, own=own, totals=totals)
    return counted, Sample(Table(rows, names), [], True, weights, None)


def _read_distinct(covariates: list[int], classes: ArrayLike | None, sample: Sample) -> _Distinct:
    counted, table = read_counted(sample, covariates, classes, is_part=True), sample.table
    columns = {_CHOICE: counted.choice, _OWN: counted.own, _TOTAL: counted.totals}
    columns |= {table.names[i]: table.column(i).array for i in covariates}
    rows = _merge(pd.DataFrame(columns | {_WEIGHT: sample.all_weights()}, copy=False))
    none = np.zeros(0)
    return _Distinct(rows, counted._replace(choice=none, own=none, totals=none))


def _merge(rows: pd.DataFrame) -> pd.DataFrame:
    keys = (pd.factorize(rows[name])[0] + 1 for name in rows.columns.drop([_CHOICE, _WEIGHT]))
    codes, examples = distinct_rows(rows[_CHOICE].to_numpy(np.intp), keys)
    what = "rows so far on Dask that differ in their counts or covariates"
    cure = "Round covariates, leave out the thread, use a window, or fit a sample of whole threads."
    check_limit(len(examples), MAX_DISTINCT, what, cure)
    return rows.take(examples).assign(**{_WEIGHT: np.bincount(codes, rows[_WEIGHT])})


@contextmanager
def open_dask_threads(given: LogArguments, numeric: bool) -> Iterator[Parts[Threads]]:
    """Bring each thread's rows together, and store them encoded."""
    require_group(not isinstance(given.group, Integral | None))
    series: dict[str, dd.DataFrame | dd.Series] = {}
    names: dict[str, dict[Hashable, Hashable]] = {}
    for role, values in given._asdict().items():
        if isinstance(values, Integral | None):
            continue
        if not is_dask(values):
            raise ValueError(
                f"choices is on Dask, so {role} must be too. Take both from one Dask frame."
            )
        own = [values[name] for name in values.columns] if values.ndim > 1 else [values]
        if len(own) != 1 and role not in ("group", "baseline"):
            raise ValueError(f"{role} must be one column, and it has {len(own)}.")
        slots = {f"{role}[{i}]" if i else role: part for i, part in enumerate(own)}
        series |= slots
        names[role] = {slot: part.name or role for slot, part in slots.items()}
    frame = with_positions(side_by_side(series))
    with open_workspace() as workspace:
        parts = whole_groups(frame, list(names["group"]), workspace)
        yield parts.map(partial(_read_part, names, numeric)).keep()


def _read_part(
    names: dict[str, dict[Hashable, Hashable]], numeric: bool, rows: pd.DataFrame
) -> Threads:
    rows = rows if "time" in names else rows.sort_values(POSITION)
    tables = {role: rows[list(own)].rename(columns=own) for role, own in names.items()}
    columns = {role: table.squeeze("columns") for role, table in tables.items()}
    shared = names.keys() & {"baseline", "person"}
    keys = {role: group_keys(tables[role]).to_numpy(np.int64) for role in shared}
    if "person" in keys:  # a blank is like no other row
        is_blank = read_labels(columns["person"], allow_blank=True).codes < 0
        strangers = ~pd.util.hash_array(rows[POSITION].to_numpy()).view(np.int64)
        keys["person"] = np.where(is_blank, strangers, keys["person"])
    return read_threads(LogArguments(**{"baseline": 0} | columns), numeric, keys)
