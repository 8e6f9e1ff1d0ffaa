import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from skherd import herding_test, measure_herding
from tests.studies.thread_worlds import simulate

permute = partial(herding_test, n_resamples=19, random_state=0)


def measure(log, **more):
    return measure_herding(log["choice"], **{"group": log["thread"], "time": log["time"]} | more)


def is_near(table, truth):
    return (table["coef"] - truth).abs() < 3.5 * table["std_err"]


def figures(function, choices, **roles):
    result = function(choices, **roles)
    return result if function is measure_herding else [result.statistic, result.null_std]


both = pytest.mark.parametrize("function", [measure_herding, permute], ids=["measure", "test"])


@pytest.fixture(scope="module")
def threads():
    return simulate(0, 0.3, n_threads=60, length=(3, 30), n_classes=3, people="crowd", tie=2)


def test_at_most_equals_a_loop_over_pairs_of_threads():
    log = simulate(0, 0.3, n_threads=12, length=7, n_classes=3, per_question=4)
    y = pd.get_dummies(log["choice"]).to_numpy(float).reshape(12, 7, 3)
    question, sums = log["question"].to_numpy()[::7], np.zeros((12, 2))
    for a, i in product(range(12), range(1, 7)):
        peers = np.flatnonzero(question == question[a])
        said = np.mean([y[a, i] - y[b, i] for b in peers], axis=0)
        seen = np.mean([y[a, :i].mean(axis=0) - y[b, :i].mean(axis=0) for b in peers], axis=0)
        sums[a] += i * (seen @ said), i * (seen @ seen)
    products = np.outer(sums.sum(axis=0), sums.sum(axis=0)) + sums.T @ sums  # Beale's ratio
    table = measure(log, baseline=log["question"])
    assert table.loc["at_most", "coef"] == pytest.approx(products[0, 1] / products[1, 1])


def test_at_least_equals_forward_deviations_in_one_thread():
    y = simulate(0, 0.4, n_threads=1, length=400, window=3)["choice"].to_numpy() - 1
    seen = np.array([y[max(i - 3, 0) : i].mean() for i in range(1, 400)])
    sums = np.zeros(2)
    for i in range(1, 399):
        running, n_later = y[:i].mean(), 399 - i
        z = seen[i - 1] - running + 5 / (5 + i) * (running - 0.5)
        z *= n_later / (n_later + 2 * min(i, 3))
        sums += z * np.array([y[i] - y[i + 1 :].mean(), seen[i - 1] - seen[i:].mean()])
    assert measure_herding(y, window=3).loc["at_least", "coef"] == pytest.approx(sums[0] / sums[1])


def test_tastes_pass_for_copying_only_in_the_upper_row():
    table = measure(simulate(0, 0, n_threads=2000, n_classes=3))
    assert is_near(table, 0).tolist() == [True, False]
    assert table.loc["at_least", "std_err"] < 0.02


def test_by_gives_each_level_as_if_alone_and_their_difference():
    logs = {"hidden": simulate(0, 0, n_threads=1000), "shown": simulate(1, 0.5, n_threads=1000)}
    log = pd.concat(logs, names=["counts"]).reset_index()
    table = measure(log, group=log[["counts", "thread"]], by=log["counts"])
    assert table.index.names == ["counts", "term"]
    for level, alone in logs.items():
        assert_allclose(table.loc[level].iloc[:, :4], measure(alone).iloc[:, :4], atol=0.003)
    least = table.xs("at_least", level="term")
    assert least.index.tolist() == ["hidden", "shown", "shown - hidden"]
    assert is_near(least, [0, 0.5, 0.5]).all()
    half_width = (least["ci_high"] - least["ci_low"]).to_numpy() / 2
    assert half_width[2] == pytest.approx(np.hypot(*half_width[:2]), rel=0.05)


@pytest.mark.parametrize("world", [{"calendar": 1}, {"calendar": 1.5, "n_classes": 5}])
@pytest.mark.parametrize("copying", [0, 0.3])
def test_a_calendar_trend_stays_out_of_the_upper_row(copying, world):
    log = simulate(0, copying, n_threads=2000, per_question=40, **world)
    undated = measure(log, baseline=log["question"], time=None)
    assert undated.loc["at_most", "ci_low"] > copying + 0.05
    most = measure(log, baseline=log["question"]).loc["at_most"]
    assert most["coef"] == pytest.approx(copying, abs=0.05)


def test_a_calendar_trend_does_not_inflate_the_upper_rows_error():
    world = {"n_threads": 200, "per_question": 200, "calendar": 1.5}
    rows = pd.concat(measure(simulate(seed, 0.3, **world))[1:] for seed in range(100))
    assert rows["std_err"].mean() == pytest.approx(rows["coef"].std(), rel=3 / np.sqrt(2 * 100))


@pytest.mark.parametrize("world", [{}, {"n_classes": 3}, {"n_classes": 5, "stars": True}], ids=str)
def test_a_steep_start_of_long_threads_stays_out_of_the_lower_row(world):
    log = simulate(0, 0.3, n_threads=1000, length=100, trend=2, **world)
    least = measure(log, numeric="stars" in world).loc["at_least"]
    assert least["coef"] == pytest.approx(0.3, abs=3.5 * least["std_err"])


def test_people_who_repeat_themselves_are_not_copying():
    log = simulate(0, 0, n_threads=1000, per_question=1000, people="crowd")
    assert (measure(log)["ci_low"] > 0.1).all()
    assert is_near(measure(log, person=log["person"]), 0).all()


def test_what_the_data_cannot_give():
    pairs = measure(simulate(0, 0.3, length=2))
    assert pairs.loc["at_least"].isna().all()
    assert pairs.loc["at_most", "ci_high"] < 1
    alone = measure_herding(list("aabaabba"))
    assert alone[["ci_low", "ci_high"]].to_numpy().tolist() == [[0, 1], [0, 1]]
    assert alone.loc["at_most", "coef"] == 1
    for numeric in (False, True):
        same = measure_herding([0.1] * 60, group=np.arange(60) % 3, numeric=numeric)
        assert_allclose(same["coef"], [np.nan, 1])


@both
def test_lone_events_warn_at_the_callers_line(function):
    with pytest.warns(UserWarning, match="Pass the thread as group") as caught:
        function(list("abab"), group=range(4))
    assert caught[0].filename == __file__


@both
@pytest.mark.parametrize("numeric", [False, True])
def test_row_order_blanks_and_polars_change_nothing(function, threads, numeric):
    def run(log):
        roles = {"group": log["thread"], "time": log["time"], "person": log["person"]}
        return figures(function, log["choice"], window=5, numeric=numeric, **roles)

    blanks = threads[::7].assign(choice=np.nan)
    for log in threads.sample(frac=1, random_state=0), pd.concat([blanks, threads]):
        assert_allclose(run(log), run(threads), rtol=1e-6)
    assert_allclose(run(pl.DataFrame(threads.to_dict("list"))), run(threads))


@both
def test_numbers_have_no_unit(function, threads):
    run = partial(figures, function, group=threads["thread"], numeric=True)
    assert_allclose(run(1e6 + 40 * threads["choice"]), run(threads["choice"]), rtol=1e-5)


@both
def test_half_stars_are_labels_like_any_other(function, threads):
    run, stars = partial(figures, function, group=threads["thread"]), 3 + threads["choice"] / 2
    for choices in stars, stars.astype("category"), stars.astype(str):
        assert_allclose(run(choices), run(threads["choice"]))


@both
def test_a_group_may_be_several_columns(function, threads):
    key = pd.DataFrame({"forum": threads["thread"] // 7, "topic": threads["thread"] % 7})
    run = partial(figures, function, threads["choice"])
    assert_allclose(run(group=key), run(group=threads["thread"]))


@both
def test_long_integer_times_held_as_objects_stay_apart(function, threads):
    run = partial(figures, function, threads["choice"], group=threads["thread"])
    time = threads["time"].astype(int)
    assert_allclose(run(time=time.astype(object) + 1_800_000_000_000_000_001), run(time=time))


@both
def test_a_nan_in_an_arrow_column_is_a_blank(function, threads):
    pa = pytest.importorskip("pyarrow")
    choices = threads["choice"].mask(threads.index % 5 == 0)
    arrow = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(choices.to_numpy())))
    run = partial(figures, function, group=threads["thread"])
    assert_allclose(run(arrow), run(choices))


@both
def test_memory_follows_the_events(function):
    rng = np.random.default_rng(0)
    thread = np.sort(np.r_[np.arange(50_000), rng.integers(50_000, size=50_000)])
    choices = thread % 2500 * 4 + rng.integers(4, size=len(thread))
    tracemalloc.start()
    function(choices, group=thread, time=rng.random(len(thread)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * len(thread)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"window": 0}, "window"),
        ({"numeric": "yes"}, "numeric"),
        ({"numeric": True}, "choices"),
        ({"by": [1, 2]}, "by"),
        ({"by": [1, 2, None, 1]}, "by"),
        ({"person": [1, 2]}, "person"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        measure_herding(list("abab"), **arguments)


@both
def test_guesses_passed_as_labels_ask_for_numeric(function):
    with pytest.raises(ValueError, match="numeric=True"):
        function(np.random.default_rng(0).normal(size=500))


def test_the_callers_data_stay_as_they_were(threads):
    log = threads.copy()
    measure(log, person=log["person"], by=log["thread"] % 2, numeric=True)
    assert_frame_equal(log, threads)
