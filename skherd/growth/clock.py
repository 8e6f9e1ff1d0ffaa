"""Times, ages and the hour of the day."""

import datetime
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.typing import Array
from skherd._tables.numbers import read_times

Moment = float | datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
Until = Moment | tuple[Moment, Moment]

_HOUR = 3_600_000_000_000


class Clock(NamedTuple):
    """What a column of times is measured on.

    Times are held as ticks: nanoseconds, or plain numbers as they came. Ages are in hours, or in
    the numbers' own unit.
    """

    kind: str
    zone: datetime.tzinfo | None

    @property
    def ticks_per_unit(self) -> int:
        """The ticks in one unit of age."""
        return 1 if self.kind == "numbers" else _HOUR

    @property
    def has_days(self) -> bool:
        """Whether the times tell the hour of the day."""
        return self.kind.startswith("datetimes")

    def read(self, column: pd.Series) -> Array:
        """Return the ticks of other times, which must be of the same kind."""
        ticks, kind = _ticks(column)
        if kind != self.kind:
            cure = "Give both a zone with tz_localize" if "zone" in kind else "Store both alike"
            raise ValueError(
                f"{column.name!r} holds {kind}, but the times are {self.kind}. {cure}."
            )
        return ticks

    def to_ticks(self, ages: Array) -> Array:
        """Return the length of some ages in ticks."""
        return ages if self.kind == "numbers" else np.rint(ages * _HOUR).astype(np.int64)

    def times(self, ticks: Array) -> Array | pd.DatetimeIndex:
        """Turn ticks back into times."""
        if not self.has_days:
            return ticks if self.kind == "numbers" else ticks.view("timedelta64[ns]")
        times = pd.DatetimeIndex(ticks.view("datetime64[ns]"), copy=False)
        return times if self.zone is None else times.tz_localize("UTC").tz_convert(self.zone)

    def hour_of_day(self, ticks: Array) -> Array:
        """Return what a clock on the wall shows, in hours, or NaN where there is none."""
        if not self.has_days:
            return np.full(len(ticks), np.nan)
        return pd.DatetimeIndex(self.times(ticks)).tz_localize(None).asi8 % (24 * _HOUR) / _HOUR

    def limits(self, until: Until, starts: Array) -> Array:
        """Return the age, in ticks, that each thread has at ``until``. A period counts whole."""
        if isinstance(until, tuple):
            return np.min([self.limits(part, starts) for part in until], axis=0)
        is_age = isinstance(until, datetime.timedelta | np.timedelta64)
        is_number = isinstance(until, Real) and not is_age
        if isinstance(until, str) or is_number != (self.kind == "numbers"):
            wanted = "an age such as pd.Timedelta(hours=48), or a time such as pd.Timestamp(...)"
            wanted = "an age in their unit" if self.kind == "numbers" else wanted
            raise ValueError(
                f"The times are {self.kind}, so until must be {wanted}, not {until!r}."
            )
        column = pd.Series([until + 1 if isinstance(until, pd.Period) else until], name="until")
        if not (is_age or is_number):
            return self.read(column)[0] - starts
        if (age := _ticks(column)[0][0]) < 0:
            raise ValueError(f"until is an age, which cannot be negative, and it is {until!r}.")
        return np.full(len(starts), age)


def read_clock(column: pd.Series) -> tuple[Array, Clock]:
    """Return a column's ticks, and what they are measured on."""
    ticks, kind = _ticks(column)
    if column.dtype == object and len({str(getattr(time, "tzinfo", "")) for time in column}) > 1:
        raise ValueError(
            f"Column {column.name!r} mixes time zones or offsets, so it has no one clock. Choose "
            "the readers' zone: pd.to_datetime(..., utc=True).dt.tz_convert('Europe/Vilnius')."
        )
    return ticks, Clock(kind, getattr(column.iloc[0], "tzinfo", None))


def _ticks(column: pd.Series) -> tuple[Array, str]:
    ticks, kind = read_times(column)
    return (ticks.astype(float, copy=False) if kind == "numbers" else ticks), kind
