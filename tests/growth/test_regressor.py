import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skherd import BassRegressor, bootstrap, count_arrivals
from skherd.datasets import make_arrivals
from tests.studies.growth import steps_of
from tests.studies.test_small_versions import noise
from tests.support import covers

HOUR = pd.Timedelta(hours=1)
FADING = {"model": "fading", "innovation": 0.03, "imitation": 1.0}


@pytest.fixture(scope="module")
def data():
    return make_arrivals(40, random_state=0)


@pytest.fixture(scope="module")
def steps(data):
    return steps_of(data)


@pytest.fixture(scope="module", params=["classic", "fading"])
def model(request, steps):
    return fit(steps, request.param)


def fit(steps, *args, sample_weight=None, **params):
    return BassRegressor(*args, **params).fit(steps, steps["arrivals"], sample_weight)


def test_predictions_add_up_and_the_score_is_the_mean_log_likelihood(model, steps):
    assert model.converged_
    assert model.predict(steps).sum() == pytest.approx(steps["arrivals"].sum(), rel=0.01)
    assert model.score(steps, steps["arrivals"]) * len(steps) == pytest.approx(
        model.log_likelihood_
    )


def test_the_arrivals_in_x_are_not_read(model, steps, data):
    without = clone(model).fit(steps.drop(columns="arrivals"), steps["arrivals"])
    assert_frame_equal(without.summary(), model.summary())
    assert_allclose(model.predict(steps.assign(arrivals=0)), model.predict(steps))
    assert len(without.forecast(steps_of(data, 47 * HOUR), data.until)) == 40


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pd.DataFrame.to_numpy, lambda s: s.sample(frac=1, random_state=0)],
    ids=["polars", "numpy", "shuffled"],
)
def test_storage_and_order_do_not_matter(model, steps, data, convert):
    X, early = convert(steps), steps_of(data, 40 * HOUR)[:100]
    other = clone(model).fit(X, X[:, -1] if isinstance(X, np.ndarray) else X["arrivals"])
    assert_frame_equal(other.summary(), model.summary(), rtol=1e-5)
    assert_frame_equal(
        *(model.forecast(s, data.until, random_state=0) for s in (early, convert(early)))
    )


def test_weights_are_repeats(model, steps):
    weights = np.random.default_rng(0).integers(3, size=len(steps))
    repeated = fit(steps.loc[steps.index.repeat(weights)], model.model)
    weighted = fit(steps, model.model, sample_weight=weights)
    assert_frame_equal(weighted.summary(), repeated.summary(), rtol=1e-6)


@pytest.mark.parametrize("n_rows", [29, None])
def test_saved_models_are_plain_and_open_whole(model, steps, tmp_path, n_rows):
    steps = steps[:n_rows].assign(kind=lambda s: np.where(s.index % 2, "a", "b"))
    fitted = fit(steps, model.model, covariates="kind")
    joblib.dump(fitted, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model")
    assert_frame_equal(loaded.summary(), fitted.summary())
    assert_frame_equal(loaded.cycle_, fitted.cycle_)
    assert_frame_equal(*(m.forecast(steps[:9], 9 * HOUR, random_state=0) for m in (loaded, fitted)))
    assert (pickle.dumps(fitted).count(b"skherd"), pickle.dumps(fitted).count(b"pandas")) == (1, 0)


def test_a_search_in_a_pipeline_finds_the_cycle(steps):
    pipeline = make_pipeline(FunctionTransformer(), BassRegressor("classic"))
    search = GridSearchCV(pipeline, {"bassregressor__cycle": [0, 1, 2]}, cv=GroupKFold(2))
    search.fit(steps, steps["arrivals"], groups=steps["thread"])
    assert search.cv_results_["rank_test_score"].tolist() == [3, 2, 1]


def test_the_bootstrap_agrees_with_the_summary(model, steps):
    result = bootstrap(model, steps, steps["arrivals"], n_resamples=40, random_state=0)
    assert (result.n_clusters, result.n_failed) == (40, 0)
    ratios = result.summary()["std_err"] / model.summary()["std_err"]
    assert_allclose(ratios if model.model == "classic" else ratios[-4:], 1, atol=0.35)


@pytest.mark.parametrize("law", ["classic", "fading"])
def test_the_bootstrap_keeps_rates_within_their_bounds(law):
    steps = steps_of(make_arrivals(8, imitation=0, innovation=0.02, hours=12, random_state=0))
    result = bootstrap(BassRegressor(law), steps, steps["arrivals"], n_resamples=30, random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The error of .'market'. is infinite")
        summary = result.summary()
    rates, waves = summary[:-4], summary[-4:]
    assert not np.allclose(rates["ci_low"] + rates["ci_high"], 2 * rates["coef"])  # as t would be
    assert (rates["ci_low"] >= 0).all()
    assert covers(rates, rates["coef"]).all()
    assert_allclose(waves["ci_low"] + waves["ci_high"], 2 * waves["coef"])
    if law == "classic":
        assert (rates["coef"] < 2 * rates["std_err"]).any()  # so a t interval would pass zero
        assert rates.loc["market", "ci_low"] >= (steps["seen"] + steps["arrivals"]).max()


@pytest.mark.parametrize("n_threads", [25, 110])
def test_the_first_hour_does_not_pass_for_half_of_a_market(n_threads):
    def holds_the_mean(seed):
        data = make_arrivals(n_threads, random_state=seed)
        early = steps_of(data, HOUR)
        found = fit(early, "classic").forecast(early[:7], data.until, random_state=seed)
        return covers(found, len(data.frame) / n_threads)

    assert np.mean([holds_the_mean(seed) for seed in range(6)]) > 0.9 - noise(0.9, 6)


@pytest.mark.parametrize("law", ["classic", "fading"])
def test_a_seed_gives_one_forecast_whichever_way_eigenvectors_point(law):
    data = make_arrivals(20, random_state=0)
    model, early = fit(steps_of(data), law), steps_of(data, HOUR)[:7]
    expected = model.forecast(early, data.until, random_state=0)
    model.result_.uncertainty.root[:, ::2] *= -1
    assert_allclose(model.forecast(early, data.until, random_state=0), expected)


def test_covariates_multiply_the_rate():
    slow = steps_of(make_arrivals(30, random_state=0))
    fast = steps_of(make_arrivals(30, innovation=0.015, imitation=0.12, random_state=1))
    steps = pd.concat([slow.assign(kind="a"), fast.assign(kind="b", thread=fast["thread"] + 30)])
    steps["noise"] = 1000 * np.cos(steps["thread"])
    model = fit(steps, "classic", covariates=["kind", "noise"])
    effects = model.summary().loc[["kind[b]", "noise"]]
    assert covers(effects, [np.log(1.5), 0]).all()
    assert (effects["std_err"] < [0.05, 5e-5]).all()
    a, new, b = (model.predict(steps[:5].assign(kind=kind)) for kind in ["a", "new", "b"])
    assert_allclose(new, np.sqrt(a * b), rtol=1e-3)


def test_a_covariate_that_rests_on_one_thread_has_no_finite_error(steps):
    summary = fit(steps.assign(x=steps["thread"] == 3), "classic", covariates="x").summary()
    assert np.isinf(summary["std_err"]).tolist() == [False] * 7 + [True]


def test_differing_appeal_looks_like_imitation_so_it_has_no_p_value():
    def gain_from_a_busy_past(spread):
        world = FADING | {"imitation": 0, "appeal_spread": spread}
        steps = steps_of(make_arrivals(200, hours=8, random_state=0, **world))
        model, late = fit(steps), steps.query("age == 6")
        assert model.summary()["p_value"][:-4].isna().all()
        quiet, busy = (model.predict(late.assign(seen=n, recent=n / 2)).sum() for n in (10, 40))
        return busy / quiet

    assert gain_from_a_busy_past(0) < 1.4
    assert gain_from_a_busy_past(0.7) > 2


def test_the_classic_fit_converges_where_p_and_q_trade_off():
    assert fit(
        steps_of(make_arrivals(100, imitation=0, appeal_spread=0.7, random_state=0)), "classic"
    ).converged_


def test_a_full_market_is_found_exactly():
    steps = steps_of(make_arrivals(50, market=20, innovation=0.1, random_state=0))
    model = fit(steps, "classic")
    assert model.converged_
    assert model.summary().loc["market", ["coef", "ci_low"]].tolist() == pytest.approx(
        [20, 20], 1e-4
    )
    with pytest.warns(UserWarning, match="outgrown"):
        model.forecast(steps.assign(seen=30), 50 * HOUR)


def test_early_growth_leaves_the_market_open():
    data = make_arrivals(1, market=100_000, innovation=1e-4, hours=12, random_state=0)
    assert fit(steps_of(data), "classic").summary().loc["market", "ci_high"] == np.inf


def test_yearly_sales_give_bass_curve():
    p, q, m, years = 0.02, 0.4, 5e7, np.arange(16)
    fade = np.exp(-(p + q) * years)
    sales = np.diff(m * (1 - fade) / (1 + q / p * fade)).round()
    steps = count_arrivals(1990 + years[1:10], counts=sales[:9])
    with pytest.warns(UserWarning, match="no daily cycle"):
        model = fit(steps, "classic")
    assert_allclose([model.innovation_, model.imitation_, model.market_], [p, q, m], rtol=1e-3)
    assert covers(model.forecast(steps, 14, random_state=0), sales.sum()).all()
    with pytest.warns(UserWarning, match="read as an age"):
        model.forecast(steps, 2005)


@pytest.mark.parametrize(("hours", "horizon"), [(0, 10), (0.7, 4.5), (20, 48)])
def test_one_fit_serves_any_lead_and_horizon(hours, horizon, fading):
    new = make_arrivals(400, hours=horizon, random_state=1, **FADING)
    found = fading.forecast(steps_of(new, hours * HOUR), new.until, random_state=0)
    truth = new.frame["thread"].value_counts().reindex(found.index, fill_value=0)
    assert 0.86 < covers(found, truth).mean() < 0.98
    assert found["median"].sum() == pytest.approx(truth.sum(), rel=0.06)


@pytest.fixture(scope="module")
def fading():
    return fit(steps_of(make_arrivals(600, random_state=0, **FADING)))


def test_threads_of_different_ages_are_forecast_to_one_time(model, data):
    now = data.posted.iloc[20] + HOUR
    early = steps_of(data, (data.until, now)).query("thread >= 17")
    paths = model.simulate(early, now + 6 * HOUR, random_state=0)
    found = model.forecast(early, now + 6 * HOUR, level=0.5, random_state=0)
    by_thread = paths.groupby("thread")
    assert_allclose(by_thread.first()[0], found["seen"])
    assert_allclose(by_thread.last().quantile([0.25, 0.75], axis=1).T, found.iloc[:, 2:], atol=2)
    assert (by_thread.diff().dropna() >= 0).all(axis=None)
    ages = paths.index.to_frame(index=False).groupby("thread")["age"]
    assert_allclose(ages.max() - ages.min(), 6)


def test_forecasts_follow_the_clock_through_daylight_saving(steps):
    model = fit(steps, "classic")

    def by_morning(evening):
        posted = pd.Timestamp(evening, tz="Europe/Berlin")
        new = count_arrivals([], posted=posted, until=0 * HOUR)
        return model.simulate(new, 10 * HOUR, n_draws=5000, random_state=0).iloc[-1].mean()

    # Ten hours end at 10:00 in the night that is cut short, and at 9:00 in others.
    assert by_morning("2026-03-28 23:00") > 1.2 * by_morning("2026-03-21 23:00")


def test_nothing_more_comes_by_the_present(model, steps, data):
    found = model.forecast(steps, data.until)
    assert found.eq(data.frame["thread"].value_counts().sort_index(), axis=0).all(axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: fit(s, "bass"), "model must be one of"),
        (lambda s: fit(s, cycle=24), "not a period"),
        (lambda s: fit(s.drop(columns="recent")), "no column 'recent'.*count_arrivals"),
        (lambda s: fit(s.assign(arrivals=0)), "Nothing arrived"),
        (lambda s: fit(s.assign(x=1), covariates="x"), "'x' is constant"),
        (lambda s: fit(s.assign(x=s["thread"]), covariates=["x", "thread"]), "collinear"),
        (lambda s: fit(s, covariates="arrivals"), "what is to be predicted"),
        (lambda s: fit(s, "classic").forecast(s, HOUR), "already counted beyond"),
        (lambda s: fit(s, "classic").forecast(s, 72), "until must be an age such as"),
        (lambda s: fit(s, "classic").forecast(s, 72 * HOUR, level=90), "between 0 and 1"),
        (lambda s: fit(s, "classic").forecast(count_arrivals([0, 9.5]), 20), "fitted on datetimes"),
    ],
)
def test_errors_name_their_cause(steps, call, message):
    with pytest.raises(ValueError, match=message):
        call(steps)
