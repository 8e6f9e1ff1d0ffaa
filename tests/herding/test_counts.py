import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skherd import EarlierChoices, herding_test
from skherd.herding.counts import Log, count_agreeing, count_earlier

events = st.lists(
    st.tuples(st.sampled_from(["a", "b", "c", None]), st.integers(0, 2), st.integers(0, 6)),
    min_size=1,
    max_size=25,
)
windows = st.none() | st.integers(1, 6)


def as_log(rows):
    return pd.DataFrame(rows, columns=["choice", "group", "time"])


def brute_force(rows, window, history=()):
    counts = np.zeros((len(rows), 4))
    for i, (_, group, time) in enumerate(rows):
        earlier = [
            (c, t) for c, g, t in [*history, *rows] if g == group and t < time and c is not None
        ]
        room = np.inf if window is None else window
        for moment in sorted({t for _, t in earlier}, reverse=True):
            tie = [c for c, t in earlier if t == moment]
            for choice in tie:
                counts[i, "abcd".index(choice)] += min(1, room / len(tie))
            room = max(room - len(tie), 0)
    return counts[:, :3]


def counter(**params):
    return EarlierChoices(
        "choice", **{"time": "time", "group": "group", "classes": list("abc")} | params
    )


@given(events, windows)
def test_counts_equal_a_loop(rows, window):
    assert_allclose(
        counter(window=window).fit_transform(as_log(rows)), brute_force(rows, window), atol=1e-12
    )


@given(events, windows)
def test_without_time_row_order_is_time_and_each_table_stands_alone(rows, window):
    rows = [(choice, group, i) for i, (choice, group, _) in enumerate(rows)]
    fitted = counter(time=None, window=window).fit(as_log(rows[::-1]))
    assert_allclose(fitted.transform(as_log(rows)), brute_force(rows, window))


@given(events, windows, st.data())
def test_a_person_does_not_see_their_own_events(rows, window, data):
    person = np.array([data.draw(st.integers(0, 2)) for _ in rows])
    # One's own choices turn into a fourth class, which takes up room and is not counted.
    expected = np.array(
        [
            brute_force(
                [
                    ("d" if c and p == me else c, g, t)
                    for (c, g, t), p in zip(rows, person, strict=True)
                ],
                window,
            )[i]
            for i, me in enumerate(person)
        ]
    )
    choice = np.array([-1 if row[0] is None else "abc".index(row[0]) for row in rows])
    log = Log(choice, *np.array([row[1:] for row in rows]).T, person)
    assert_allclose(count_earlier(log, 3, window).T, expected, atol=1e-12)
    chosen = np.lexsort([log.time, log.group])
    if len(chosen := chosen[choice[chosen] >= 0]):
        alike, seen = count_agreeing(log.take(chosen), window)
        assert_allclose(alike, expected[chosen, choice[chosen]], atol=1e-12)
        assert_allclose(seen, expected[chosen].sum(axis=1), atol=1e-12)
        assert_array_equal(seen == 0, expected[chosen].sum(axis=1) == 0)


@given(events, events, windows)
def test_transform_counts_fitted_events_except_at_moments_it_holds(old, new, window):
    held = {row[1:] for row in new}
    history = [row for row in old if row[1:] not in held]
    counts = counter(window=window).fit(as_log(old)).transform(as_log(new))
    assert_allclose(counts, brute_force(new, window, history), atol=1e-12)


@pytest.mark.filterwarnings("ignore:No event has an earlier one")
@given(events.filter(lambda rows: any(row[0] for row in rows)), windows, st.booleans())
def test_the_test_statistic_equals_its_definition(rows, window, by_period):
    baseline = as_log(rows)["time"] // 3 if by_period else as_log(rows)["group"]
    # One thread shares no trend with another, so nothing is taken out of its choices.
    rows = [(choice, 0, time) for choice, _, time in rows]
    log, counts = as_log(rows), brute_force(rows, window)
    expected = 0.0
    for i, choice in enumerate(row[0] for row in rows):
        if choice is not None and counts[i].sum() > 0:
            alike = log["choice"][baseline == baseline[i]].dropna()
            expected += (
                counts[i, "abc".index(choice)] / counts[i].sum() / (alike == choice).mean() - 1
            )
    result = herding_test(
        log["choice"],
        group=log["group"],
        time=log["time"],
        baseline=baseline,
        window=window,
        n_resamples=1,
    )
    assert result.statistic == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("window", [None, 70])
def test_many_classes_equal_a_loop(window):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"choice": rng.integers(30, size=600), "time": rng.permutation(600) // 4})
    gap = log["time"].to_numpy()[:, None] - log["time"].to_numpy()
    seen = (gap > 0) * np.clip(((window or np.inf) - 4 * (gap - 1)) / 4, 0, 1)
    expected = seen @ pd.get_dummies(log["choice"]).to_numpy()
    assert_allclose(
        EarlierChoices("choice", time="time", window=window).fit_transform(log), expected
    )
    informed, rates = (
        seen.any(axis=1),
        log["choice"].map(log["choice"].value_counts(normalize=True)),
    )
    shares = expected[log.index, log["choice"]][informed] / seen.sum(axis=1)[informed]
    result = herding_test(log["choice"], time=log["time"], window=window, n_resamples=1)
    assert result.statistic == pytest.approx((shares / rates[informed] - 1).sum())


def test_a_blank_choice_asks_about_the_next_event():
    fitted = counter().fit(as_log([("a", 0, 1), ("b", 0, 2), ("a", 0, 3), ("c", 1, 1)]))
    assert_array_equal(
        fitted.transform(as_log([(None, 0, 9), (None, 7, 9)])), [[2, 1, 0], [0, 0, 0]]
    )


def test_kept_columns_and_the_index_come_through(log):
    log = log.set_axis(log.index[::-1] // 2)
    seen = EarlierChoices("choice", group="thread", keep=["question"]).fit_transform(log)
    assert seen.columns.tolist() == ["option_0", "option_1", "option_2", "question"]
    pd.testing.assert_series_equal(seen["question"], log["question"])


def test_nanosecond_times_stay_apart():
    time = pd.Timestamp("2026-01-01") + pd.to_timedelta([2, 1, 0], unit="ns")
    counts = counter().fit_transform(pd.DataFrame({"choice": "a", "group": 0, "time": time}))
    assert counts["a"].tolist() == [2, 1, 0]
