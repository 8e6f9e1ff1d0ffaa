"""Tastes as users meet them: their intervals, their bootstrap, and what cannot be told."""

import io

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skherd import HerdingClassifier, bootstrap
from skherd.datasets import make_threads
from tests.studies.thread_worlds import simulate
from tests.support import counted


def classify(log, covariates=None, model="local", window=None, person=None, classes=None, **params):
    log = log.astype({"thread": "category", "question": "category", "time": float})
    seen = counted(log, keep=covariates, window=window, person=person, classes=classes)
    return HerdingClassifier(model, covariates=covariates, **params).fit(seen, log["choice"])


@pytest.mark.parametrize(
    ("covariates", "world"),
    [
        ("thread", {"tastes": "Dirichlet", "n_classes": 5}),
        ("thread", {"n_threads": 60, "length": 400, "n_classes": 10}),
        ("question", {"per_question": 2, "n_classes": 3}),
        (["question", "thread"], {"per_question": 2, "n_classes": 3}),
        (["thread", "time"], {"trend": 1.0, "n_classes": 3}),
    ],
)
def test_the_chance_of_copying_is_found(covariates, world):
    # Beside a second covariate, one log's estimate has a standard deviation of about 0.03.
    seeds = range(1 if isinstance(covariates, str) else 6)
    fits = [
        classify(simulate(seed, 0.4, **{"n_threads": 800} | world), covariates) for seed in seeds
    ]
    assert np.mean([1 / (1 + fit.epsilon_.sum()) for fit in fits]) == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize(
    ("n_threads", "params"),
    [
        (1, {}),
        (1, {"person": "person"}),
        (20, {"covariates": "thread"}),
        (20, {"covariates": "thread", "epsilon": "shared"}),
    ],
)
def test_global_herding_within_single_threads_gets_the_whole_range(n_threads, params):
    log = simulate(0, 0.2, n_threads=n_threads, length=200, rule="global", people="crowd", tie=2)
    summary = classify(log, model="global", classes=[1, 2], **params).summary()
    assert (summary[["ci_low", "ci_high"]][:3] == [0, 1]).all(axis=None)


@pytest.mark.parametrize(("n_threads", "window"), [(30, None), (1, 5)])
def test_global_herding_shows_across_threads_and_through_a_window(n_threads, window):
    threads = make_threads(
        n_threads, 3000 // n_threads, model="global", window=window, random_state=0
    )
    row = classify(threads.frame, model="global", window=window).summary().iloc[0]
    assert 0 < row["ci_low"] < threads.history_weight < row["ci_high"] < 1


def test_without_history_the_weight_could_be_anything(log):
    summary = classify(log.assign(thread=log.index)).summary()
    assert summary.iloc[0][["ci_low", "ci_high"]].tolist() == [0, 1]
    rates = summary["coef"][1:]
    assert_allclose(summary["std_err"][1:], np.sqrt(rates * (1 - rates) / len(log)), rtol=1e-5)


def test_the_bootstrap_counts_a_level_drawn_twice_as_two():
    log = simulate(0, 0.4, n_threads=200, n_classes=5).astype({"thread": "category"})
    seen, model = counted(log, keep="thread"), HerdingClassifier(covariates="thread")
    result = bootstrap(model, seen, log["choice"], n_resamples=40, random_state=0)
    own, samples = (
        model.fit(seen, log["choice"]).summary().iloc[0],
        result.samples["history_weight"],
    )
    assert abs(samples.mean() - own["coef"]) < 0.6 * own["std_err"]
    assert samples.std() == pytest.approx(own["std_err"], rel=0.4)


def test_integer_ids_are_not_silently_a_slope():
    log = simulate(0, 0, per_question=20)
    seen = counted(log, keep=["question"])
    with pytest.warns(UserWarning, match=r"'question'.*astype\('category'\).*astype\(float\)"):
        HerdingClassifier(covariates="question").fit(seen, log["choice"])
    HerdingClassifier(covariates="question").fit(seen.astype(float), log["choice"])
    trending = simulate(0, 0.3, trend=2.0).astype({"time": int})
    HerdingClassifier(covariates="time").fit(counted(trending, keep="time"), trending["choice"])


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(2500, 503))).add_prefix("x").assign(a=1, b=1)


def test_collinearity_is_found_among_any_number_of_columns(wide):
    X = wide.assign(x502=wide["x0"] - wide["x1"])
    with pytest.raises(ValueError, match=r"'x502' is collinear with \['x0', 'x1'\]"):
        HerdingClassifier(covariates=slice(503)).fit(X, ["a", "b"] * 1250)


def test_errors_that_are_too_many_to_give_are_announced(wide):
    fitted = HerdingClassifier("random", covariates=slice(503)).fit(wide, ["a", "b"] * 1250)
    joblib.dump(fitted, saved := io.BytesIO())
    with pytest.warns(UserWarning, match="1,008 coefficients.*limit is 1,000. Drop covariates"):
        summary = joblib.load(io.BytesIO(saved.getvalue())).summary()
    assert summary["std_err"].isna().tolist() == [False] * 3 + [True] * 503


def test_base_rates_keep_their_errors_with_very_many_classes():
    y = np.arange(1200).repeat(2)
    summary = HerdingClassifier("random").fit(np.zeros((2400, 1200), bool), y).summary()
    assert_allclose(summary["std_err"][1:], np.sqrt(1199 / 1200**2 / 2400), rtol=1e-6)


@pytest.mark.parametrize("epsilon", ["per_class", "shared"])
def test_a_log_with_one_class_has_a_summary(log, epsilon):
    fitted = classify(log.assign(choice="a"), ["thread", "time"], epsilon=epsilon)
    assert fitted.summary()["coef"]["base_rate[a]"] == pytest.approx(1)


def test_a_category_without_effect_keeps_an_honest_error():
    log = simulate(0, 0, n_threads=60)
    both = pd.concat([log.assign(side="a"), log.assign(side="b", thread=log["thread"] + 60)])
    row = classify(both.reset_index(), ["thread", "side"], "random").summary().loc["side[b]:2"]
    shares = (log["choice"] == 2).groupby(log["thread"]).mean()
    between_threads = np.sqrt(2) * shares.sem() / (shares.mean() * (1 - shares.mean()))
    assert row["coef"] == pytest.approx(0, abs=1e-4)
    assert row["std_err"] == pytest.approx(between_threads, rel=0.2)


@pytest.mark.parametrize("copying", [0, 0.3])
def test_options_of_each_threads_own_do_not_pass_for_copying(copying):
    world = {"n_threads": 300, "n_classes": 3, "tastes": "none"}
    own = classify(simulate(0, copying, own_options=True, **world), "thread")
    alike = classify(simulate(0, copying, **world), "thread", epsilon="shared")
    assert own.history_weight_ == pytest.approx(copying, abs=0.06)
    assert_allclose(own.summary().iloc[0], alike.summary().iloc[0], atol=1e-4)


@pytest.mark.parametrize("covariates", ["thread", ["thread", "time"]])
def test_options_of_their_own_may_stand_beside_a_shared_one(covariates):
    log = simulate(0, 0, n_threads=200, n_classes=4, own_options=True, tastes="Dirichlet")
    log["choice"] = log["choice"].mask(log["choice"] % 100 == 4, 0)
    assert classify(log, covariates).history_weight_ < 0.08
