"""The arguments of `measure_herding`, as parts that hold whole threads."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from skherd._base.groups import ratio
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._tables.labels import Labels, locate, read_labels
from skherd._tables.table import as_column, is_dask
from skherd.herding.counts import Log, find_visible, sort_log
from skherd.herding.logs import LogArguments, check_choices, join_levels, read_log


class Threads(NamedTuple):
    """A sorted log of whole threads, without its blank choices, which ``n_rows`` still counts.

    Its choices and conditions are encoded by its own labels. ``baseline`` and ``person`` hold keys
    that mean the same in every part. ``names`` are those of the choices' and conditions' columns.
    """

    log: Log
    classes: Array
    conditions: Labels
    baseline: Array
    person: Array | None
    n_rows: int
    names: tuple[Hashable, Hashable]


def read_threads(given: LogArguments, numeric: bool, keys: dict[str, Array]) -> Threads:
    """Read columns in memory. ``keys`` replaces the codes of the baselines or the persons."""
    given = given._replace(baseline=0) if given.baseline is None else given
    log, classes, baselines, name = read_log(given, numeric=numeric, is_part=True)
    n_rows, persons = len(log.choice), keys.get("person", log.person)
    column = None if given.by is None else as_column(given.by, "by", n_rows)
    conditions = Labels.single(n_rows) if column is None else read_labels(column)
    rows = np.flatnonzero(log.choice >= 0) if log.choice.min() < 0 else None
    order, log = sort_log(log if rows is None else log.take(rows))
    if order is not None:
        rows = order if rows is None else rows.take(order)

    def in_order(values: Array) -> Array:
        return values if rows is None else values.take(rows)

    return Threads(
        log,
        classes,
        conditions._replace(codes=in_order(conditions.codes)),
        in_order(keys.get("baseline", baselines)),
        None if persons is None else in_order(persons),
        n_rows,
        (name, None if column is None else column.name),
    )


def open_threads(given: LogArguments, numeric: bool) -> AbstractContextManager[Parts[Threads]]:
    """Read the columns, for as long as they are needed."""
    if not is_dask(given.choices):
        return nullcontext(Parts([read_threads(given, numeric, {})]))
    from skherd.herding.lazy import open_dask_threads

    return open_dask_threads(given, numeric)


class Coding(NamedTuple):
    """The labels of the whole log. Of numbers, ``classes`` holds only the least and the greatest.

    ``origin`` is a guess at the taste, for two classes or for numbers.
    """

    classes: Array
    is_numeric: bool
    origin: float
    conditions: Array
    condition_name: Hashable

    @classmethod
    def of(cls, parts: Parts[Threads], numeric: bool) -> "Coding":
        """Pass over the data."""

        def outline(part: Threads) -> tuple[Array, Array, Array, tuple[Hashable, Hashable]]:
            classes, firsts = part.classes, np.zeros(0)
            if numeric and len(classes):
                firsts = classes.take(part.log.choice[find_visible(part.log, None).size == 0])
                classes = classes[[0, -1]]
            sums = np.array([part.n_rows, len(firsts), firsts.sum()])
            return classes, part.conditions.levels, sums, part.names

        classes, conditions, sums, names = zip(*parts.collect(outline), strict=True)
        (name, by), (n_rows, n_firsts, total), origin = names[0], np.sum(sums, axis=0), 0.5
        known = np.sort(np.concatenate(classes)) if numeric else join_levels(name, list(classes))
        check_choices(name, known, int(n_rows), numeric)
        if numeric:
            # A single thread has no other origin than its first number.
            known, origin = known[[0, -1]], ratio(total / n_firsts - known[0], np.ptp(known)).item()
        return cls(known, numeric, origin, join_levels(by, list(conditions)), by)

    def choice(self, part: Threads) -> Array:
        """Return each event's class, or its number on a scale from 0 to 1."""
        if self.is_numeric:
            return ratio(part.classes - self.classes[0], np.ptp(self.classes)).take(part.log.choice)
        return _recode(Labels(part.log.choice, part.classes), self.classes)

    def condition(self, part: Threads) -> Array:
        """Return each event's condition."""
        return _recode(part.conditions, self.conditions)


def _recode(labels: Labels, known: Array) -> Array:
    if len(labels.levels) == len(known):
        return labels.codes
    return locate(None, labels.levels, known).take(labels.codes)
