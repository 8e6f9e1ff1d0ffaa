import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from skherd import count_arrivals

HOUR = pd.Timedelta(hours=1)
START = pd.Timestamp("2026-03-28 20:10", tz="Europe/Berlin")  # the clocks go forward that night
POSTED = pd.Series({"b": START, "a": START + 2 * HOUR, "silent": START + HOUR})
LOG = pd.DataFrame(
    {"thread": list("babba"), "time": START + pd.to_timedelta([3, 130, 3, 700, 2000], unit="min")}
)


def count(log=LOG, **options):
    options = {"posted": POSTED, "until": 48 * HOUR} | options
    return count_arrivals(log["time"], group=log["thread"], **options)


def totals(steps):
    return steps.groupby("thread")["arrivals"].sum().to_dict()


def ends(steps):
    return (steps["age"] + steps["width"]).groupby(steps["thread"]).max().to_dict()


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 900).map(lambda k: 300 * k)), max_size=25),
    st.integers(0, 250_000),
)
def test_steps_agree_with_a_loop_over_events(events, watched):
    posted = pd.Series(START + pd.to_timedelta([0, 4001, 90_002, 7], unit="s"))
    thread, seconds = np.array(events, dtype=int).reshape(-1, 2).T
    time = pd.DatetimeIndex(posted)[thread] + pd.to_timedelta(seconds, unit="s")
    steps = count_arrivals(time, group=thread, posted=posted, until=pd.Timedelta(seconds=watched))
    assert ends(steps) == pytest.approx(dict.fromkeys(range(4), watched / 3600))
    for name, rows in steps.groupby("thread"):
        left, earlier = sorted(seconds[thread == name]), []
        assert_allclose(rows["age"], rows["width"].cumsum() - rows["width"], atol=1e-9)
        for step in rows.itertuples():
            now = posted[name] + pd.Timedelta(seconds=round(3600 * step.age))
            assert (step.time, step.seen) == (now, len(earlier))
            assert step.clock == pytest.approx(now.hour + now.minute / 60 + now.second / 3600)
            recent = sum(age / step.age if step.age else 1 for age in earlier)
            assert step.recent == pytest.approx(recent)
            inside = [age for age in left if age <= round(3600 * (step.age + step.width))]
            assert step.arrivals == len(inside)
            left, earlier = left[len(inside) :], earlier + [step.age + step.width / 2] * len(inside)


def test_silent_threads_and_ties_are_ordinary():
    assert totals(count()) == {"a": 2, "b": 3, "silent": 0}


def test_ages_ignore_daylight_saving_and_the_clock_follows_it():
    steps = count().query("thread == 'b'").set_index("age")
    assert_allclose(steps.loc[[5, 6, 24], "clock"], np.array([1, 3, 21]) + 1 / 6)


def test_the_clock_is_that_of_the_events_zone():
    assert_frame_equal(count(posted=POSTED.dt.tz_convert("UTC")), count())
    tokyo = count(LOG.assign(time=LOG["time"].dt.tz_convert("Asia/Tokyo")))
    assert tokyo.query("thread == 'b'")["clock"].iloc[0] == pytest.approx(4 + 1 / 6)


TABLE = POSTED.rename_axis("id").reset_index()


@pytest.mark.parametrize(
    "options",
    [
        {"log": LOG[::-1]},
        {"log": pl.from_pandas(LOG)},
        {"log": LOG.convert_dtypes(dtype_backend="pyarrow")},
        {"log": LOG.astype({"thread": "category", "time": object})},
        {"log": LOG.assign(time=LOG["time"].dt.as_unit("s"))},
        {"posted": POSTED.to_dict()},
        {"posted": TABLE},
        {"posted": pl.from_pandas(TABLE.rename(columns=str))},
        {"until": datetime.timedelta(days=2)},
        {"until": np.timedelta64(2, "D")},
    ],
)
def test_storage_does_not_matter(options):
    assert_frame_equal(count(**options), count())


def test_starts_may_be_a_column_of_the_log():
    expected = count(posted=POSTED.drop("silent"))
    assert_frame_equal(count(posted=LOG["thread"].map(POSTED)), expected)
    numbered = LOG.assign(thread=[1, 0, 1, 1, 0])  # ids that are also the column's row numbers
    found = count(numbered, posted=LOG["thread"].map(POSTED))
    assert_frame_equal(found.drop(columns="thread"), expected.drop(columns="thread"))


def test_a_first_event_that_gives_the_start_has_a_step_of_its_own():
    steps = count(posted=None)
    assert totals(steps) == {"a": 2, "b": 3}
    assert totals(steps.query("width == 0")) == {"a": 1, "b": 2}


def test_until_is_an_age_a_time_or_the_earlier_of_both():
    assert ends(count(until=None)) == pytest.approx({"a": 94 / 3, "b": 100 / 3, "silent": 97 / 3})
    assert ends(count(until=START + 1.5 * HOUR)) == {"b": 1.5, "silent": 0.5}
    assert ends(count(until=(2 * HOUR, START + 2.5 * HOUR))) == {"a": 0.5, "b": 2, "silent": 1.5}
    assert ends(count(until=0 * HOUR)) == {"a": 0, "b": 0, "silent": 0}


def test_threads_that_outlast_the_log_get_a_warning():
    posted = pd.Series(START + np.arange(60) * HOUR)
    log = pd.DataFrame({"thread": np.arange(60).repeat(4)})
    log["time"] = log["thread"].map(posted) + np.tile([0.1, 5, 20, 40], 60) * HOUR
    count(log, posted=posted)
    taken = START + 60 * HOUR
    with pytest.warns(UserWarning, match="count as silent"):
        count(log[log["time"] < taken], posted=posted)
    count(log[log["time"] < taken], posted=posted, until=(48 * HOUR, taken))


def test_snapshots_keep_their_own_steps():
    steps = count(counts=[4, 1, 2, 0, 7])
    assert_allclose(steps["width"] * 60, [10, 1870, 3, 697, 0])
    assert steps[["seen", "arrivals"]].to_numpy().T.tolist() == [[0, 1, 0, 6, 0], [1, 7, 6, 0, 0]]
    assert ends(count(counts=[4, 1, 2, 0, 7], until=12 * HOUR))["a"] == pytest.approx(1 / 6)


def test_period_totals_cover_their_periods_and_gaps_are_silent():
    days = pd.PeriodIndex(["2026-01-01", "2026-01-02", "2026-01-04"], freq="D")
    steps = count_arrivals(days, counts=[2, 1, 3])
    assert steps[["age", "width", "arrivals"]].to_numpy().T.tolist() == [
        [0, 24, 48, 72],
        [24] * 4,
        [2, 1, 0, 3],
    ]
    assert count_arrivals(days, counts=[2, 1, 3], until=days[1])["arrivals"].tolist() == [2, 1]
    assert_frame_equal(count_arrivals(days.repeat([2, 1, 3])), steps)


def test_years_as_numbers():
    steps = count_arrivals([1991, 1992, 1993], counts=[5, 9, 4], posted=1990)
    assert steps[["time", "width", "seen"]].to_numpy().T.tolist() == [
        [1990, 1991, 1992],
        [1, 1, 1],
        [0, 5, 14],
    ]
    assert steps["clock"].isna().all()


@pytest.mark.parametrize(("unit", "hours"), [("h", 1), ("D", 24)])
def test_no_step_is_shorter_than_the_times_are_rounded_to(unit, hours):
    time = pd.Timestamp("2026-01-01") + pd.to_timedelta([0, 1, 1, 2, 9], unit=unit)
    assert_array_equal(count_arrivals(time)["width"][:4], [0, hours, hours, hours])


def test_running_totals_get_a_warning():
    time = START + np.arange(40) * HOUR
    with pytest.warns(UserWarning, match="running totals"):
        count_arrivals(time, counts=np.sqrt(100 * np.arange(40)).round())


MIXED = [datetime.datetime.fromisoformat(f"2026-03-29T0{k}:00+0{k}:00") for k in (1, 2, 2, 2, 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"posted": POSTED + 0.1 * HOUR}, r"'time' has an event before its thread's start.*row 0"),
        ({"log": LOG.astype({"time": str})}, "'time' has times stored as text"),
        ({"log": pl.from_pandas(LOG.astype({"time": str}))}, "'time' has times stored as text"),
        ({"posted": POSTED.astype(str)}, "'posted' has times stored as text"),
        ({"posted": "2026-03-28"}, "'posted' has times stored as text"),
        ({"log": LOG.assign(time=LOG["time"].shift())}, "'time' has a blank time"),
        ({"log": LOG.assign(thread=LOG["thread"].shift())}, "'thread' has a blank"),
        ({"log": LOG.assign(time=pd.Series(MIXED, dtype=object))}, "mixes time zones"),
        ({"posted": POSTED.dt.tz_localize(None)}, "without a zone.*tz_localize"),
        ({"posted": POSTED.drop("a")}, "no start for thread 'a'"),
        ({"posted": POSTED.reset_index(drop=True)}, "index it by thread"),
        ({"posted": pd.concat([POSTED, POSTED])}, "a thread twice"),
        ({"posted": TABLE.assign(title="")}, "needs two columns"),
        ({"until": 48}, "until must be an age such as"),
        ({"until": "48h"}, "until must be an age such as"),
        ({"until": -HOUR}, "cannot be negative"),
        ({"until": START - HOUR}, "before any thread began"),
        ({"until": START - HOUR, "counts": [1] * 5}, "before any thread began"),
        ({"counts": [1, -1, 1, 1, 1]}, "a negative count"),
        ({"log": LOG[:0], "posted": None}, "no events"),
    ],
)
def test_errors_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        count(**options)


@pytest.mark.parametrize("role", ["time", "group", "posted", "counts"])
def test_a_lazy_table_is_refused_with_its_cure(role):
    with pytest.raises(TypeError, match=rf"{role} is a polars LazyFrame. Call \.collect"):
        count_arrivals(**{"time": [1, 2]} | {role: pl.LazyFrame({"x": [1, 2]})})
