"""The events that `EarlierChoices` remembers, and how they come before those of a new table."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.groups import combine
from skherd._base.typing import Array
from skherd._tables.labels import Labels, locate
from skherd.herding.counts import Log


class LogColumns(NamedTuple):
    """The positions of the columns that have a role."""

    choice: int
    time: int | None
    group: list[int]
    person: int | None
    keep: list[int]


class LabelledLog(NamedTuple):
    """Events with the labels of their groups and persons, and the kind of ``clock`` they are on."""

    choice: Array
    time: Array | None
    clock: str
    groups: list[Labels]
    persons: Labels | None

    def encoded(self) -> Log:
        """Return the events with one code for each combination of group columns."""
        keys = [part.codes for part in self.groups or [Labels.single(len(self.choice))]]
        group = combine(*keys) if keys[1:] else keys[0]
        return Log(self.choice, group, self.time, self.persons and self.persons.codes)


def after_history(
    new: LabelledLog, old: LabelledLog, columns: LogColumns, names: list[str]
) -> LabelledLog:
    """Put before a log the remembered events of its groups, at times that it does not hold."""
    assert columns.time is not None and old.time is not None and new.time is not None
    if new.clock != old.clock:
        raise ValueError(
            f"Column {names[columns.time]!r} holds {new.clock}, but in fit it held {old.clock}. "
            "Store both alike."
        )
    keys = zip(columns.group, old.groups, new.groups, strict=True)
    groups = [_joined(names[position], ours, theirs) for position, ours, theirs in keys]
    persons = None
    if columns.person is not None and old.persons and new.persons:
        persons = _joined(names[columns.person], old.persons, new.persons)
    choice, time = np.append(old.choice, new.choice), np.append(old.time, new.time)

    rows = np.arange(len(choice))
    for part in groups:
        rows = rows[part.codes[rows] < len(part.levels)]
    moments = combine(pd.factorize(time[rows])[0], *(part.codes[rows] for part in groups))
    is_new = rows >= len(old.choice)
    rows = rows[is_new | ~np.isin(moments, moments[is_new])]
    groups = [part._replace(codes=part.codes[rows]) for part in groups]
    persons = persons and persons._replace(codes=persons.codes[rows])
    return LabelledLog(choice[rows], time[rows], new.clock, groups, persons)


def _joined(name: str, old: Labels, new: Labels) -> Labels:
    """Put old labels before new ones. Those that the new lack share a code beyond all of theirs."""
    recoded = np.full(max(old.codes.max() + 1, len(old.levels)) + 1, new.codes.max() + 1)
    if len(old.levels):
        recoded[locate(name, new.levels, old.levels)] = np.arange(len(new.levels))
    return Labels(np.append(recoded[old.codes], new.codes), new.levels)
