from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skherd import herding_test
from tests.studies.thread_worlds import simulate


def arguments(log, **params):
    return {
        "choices": log["choice"],
        "group": log["thread"],
        "time": log["time"],
        "random_state": 0,
    } | params


def test_p_value_approaches_that_of_all_permutations_within_baselines():
    first, second, baseline = list("aabc"), list("abb"), [0, 1, 0, 1, 0, 1, 0]

    def weave(one, other):
        return [one[0], other[0], one[1], other[1], one[2], other[2], one[3]]

    statistics = [
        herding_test(weave(one, other), baseline=baseline, n_resamples=1).statistic
        for one in sorted(set(permutations(first)))
        for other in sorted(set(permutations(second)))
    ]
    result = herding_test(
        weave(first, second), baseline=baseline, n_resamples=10_000, random_state=0
    )
    exact = np.mean(np.array(statistics) >= result.statistic - 1e-9)
    assert 0.05 < exact < 0.95
    assert result.pvalue == pytest.approx(exact, abs=0.0165)  # 3.3 standard errors
    assert set(result.null_distribution.round(9)) == set(np.round(statistics, 9))


def test_the_null_holds_the_statistic_of_every_order_within_threads():
    def statistic(y):
        return sum(y[:i].count(y[i]) / i / (y.count(y[i]) / len(y)) - 1 for i in range(1, len(y)))

    exact = [statistic(a) + statistic(b) for a in permutations("aabc") for b in permutations("bbc")]
    result = herding_test(list("aabcbbc"), group=[0] * 4 + [1] * 3, random_state=0)
    assert set(result.null_distribution.round(9)) == set(np.round(exact, 9))
    assert result.null_mean == pytest.approx(np.mean(exact), abs=0.1 * np.std(exact))
    assert result.null_std == pytest.approx(np.std(exact), rel=0.1)
    assert f"null_mean={result.null_mean:.4g}, null_std=" in repr(result)


def test_the_numeric_statistic_equals_its_definition():
    guesses = np.random.default_rng(0).lognormal(size=40)
    z = (guesses - guesses.mean()) / guesses.std()
    expected = sum(z[i] * z[max(i - 4, 0) : i].mean() for i in range(1, 40))
    result = herding_test(guesses, window=4, numeric=True, n_resamples=1)
    assert result.statistic == pytest.approx(expected)


@pytest.mark.parametrize("stars", [False, True])
def test_a_shared_trend_stays_out_of_both_statistics_in_a_large_log(stars):
    log = simulate(0, 0, n_threads=2000, trend=0.5, stars=stars, n_classes=5 if stars else 2)
    result = herding_test(**arguments(log, numeric=stars, n_resamples=99))
    assert abs(result.statistic - result.null_mean) < 3 * result.null_std
    assert abs(result.majority_z) < 3


@pytest.mark.parametrize(
    "world",
    [
        {"n_threads": 3000},
        {"n_threads": 500, "length": 100},
        {"n_threads": 500, "length": 100, "n_classes": 3},
        {"n_threads": 500, "length": 100, "n_classes": 5, "stars": True},
    ],
    ids=str,
)
def test_a_steep_trend_in_a_large_log_is_not_taken_for_copying(world):
    log = simulate(0, 0, trend=2, **world)
    result = herding_test(**arguments(log, numeric="stars" in world, n_resamples=39))
    assert -4 < (result.statistic - result.null_mean) / result.null_std < 3
    assert abs(result.majority_z) < 3


@pytest.mark.parametrize("world", [{"people": "crowd"}, {"trend": 1}, {"trend": -1}], ids=str)
def test_where_nobody_copies_the_statistic_has_the_nulls_mean_and_spread(world):
    """This sees a wrong size on far fewer logs than counting rejections does."""
    n_logs, results = 120, []
    for seed in range(n_logs):
        log = simulate(seed, 0, n_threads=100, **world)
        person = log["person"] if "people" in world else None
        roles = arguments(log, person=person, random_state=seed)
        results.append(herding_test(**roles, n_resamples=19))
    gaps = [result.statistic - result.null_mean for result in results]
    z = gaps / np.sqrt(np.mean([result.null_std**2 for result in results]) * 20 / 18)
    assert abs(z.mean()) < 3 / np.sqrt(n_logs)
    assert abs(z.std() - 1) < 3 / np.sqrt(2 * n_logs)


def test_one_seed_gives_one_result_for_any_n_jobs_and_row_order(log):
    periods = log.assign(period=log.index // 45)
    results = [
        herding_test(**arguments(frame, baseline=frame["period"], n_jobs=n_jobs, n_resamples=99))
        for frame, n_jobs in [
            (periods, 1),
            (periods, 2),
            (periods.sample(frac=1, random_state=0), 1),
        ]
    ]
    for result in results[1:]:
        assert_array_equal(result.null_distribution, results[0].null_distribution)


def test_a_unanimous_log_has_a_p_value_of_one():
    assert herding_test(["a"] * 30, n_resamples=19).pvalue == 1
