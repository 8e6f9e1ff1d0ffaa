import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

from skherd import EarlierChoices, HerdingClassifier, bootstrap
from skherd.datasets import make_threads
from tests.support import counted, engagement_model, reach_model


def run(model, X, y, **params):
    return bootstrap(
        model, X, y, **{"n_resamples": 12, "random_state": 0, "progress": False} | params
    )


def test_result_lines_up_with_the_estimators_own_summary(case):
    model, X, y = case
    result = run(model, X, y)
    assert not hasattr(model, "n_features_in_")
    own, summary = model.fit(X, y).summary(), result.summary()
    assert result.samples.shape == (12, len(summary))
    assert (
        own.columns.tolist()
        == summary.columns.tolist()
        == ["coef", "std_err", "ci_low", "ci_high", "p_value"]
    )
    pd.testing.assert_series_equal(summary["coef"], own["coef"].iloc[: len(summary)])


@pytest.mark.parametrize(
    ("backend", "n_jobs"), [("loky", 2), ("threading", 3), ("multiprocessing", 2)]
)
def test_one_seed_gives_the_same_samples_on_every_backend(case, backend, n_jobs):
    with parallel_config(backend=backend):
        samples = run(*case, n_jobs=n_jobs).samples
    pd.testing.assert_frame_equal(samples, run(*case).samples, check_exact=True)
    assert not samples.equals(run(*case, random_state=1).samples)


@pytest.mark.parametrize("by", ["page", "post"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"dispersion": "auto"},
        {"exposure": "predicted", "controls": None, "within_page": False},
        {"exposure": "observed"},
        {"first_stage__family": "poisson"},
    ],
)
def test_a_replicate_equals_refitting_both_stages_on_the_drawn_rows(feed, params, by):
    # A replicate keeps the knots and the bins' penalty. With two knots the spline is a line.
    frame, model = feed.frame, engagement_model(feed, bin_alpha=10, controls="page")
    model.set_params(first_stage__n_knots=2, **params)
    draws = np.random.default_rng(0).poisson(size=frame[by].max() + 1)[frame[by]]
    fitted = clone(model)
    plan = fitted._plan(fitted._fit_table(frame, frame["likes"], None, frame[by]))
    replicate, drawn = plan.refit(draws.astype(float)), frame.loc[frame.index.repeat(draws)]
    model.fit(drawn, drawn["likes"])
    assert_allclose(replicate.coef_, model.coef_, atol=2e-4)
    assert_allclose(replicate.predict(drawn), model.predict(drawn), rtol=2e-3)


def test_the_first_stage_is_refitted_unless_it_is_frozen(feed):
    frame, stage = feed.frame, reach_model(feed)
    frozen = FrozenEstimator(clone(stage).fit(frame, frame[feed.impressions]))
    spreads = [
        run(
            engagement_model(feed, first_stage=s),
            frame,
            frame["likes"],
            statistic=lambda m: m.first_stage_.r2_,
        ).samples.nunique()
        for s in (stage, frozen)
    ]
    assert [spread.tolist() for spread in spreads] == [[12] * 3, [1] * 3]


def test_default_groups_are_the_summarys_clusters(feed):
    frame, model = feed.frame, engagement_model(feed)
    assert run(model, frame, frame["likes"]).samples.equals(
        run(model, frame, frame["likes"], groups=frame["page"]).samples
    )
    few = frame[frame["page"] < 5]
    assert run(model, few, few["likes"]).n_clusters == few["post"].nunique()


@pytest.mark.parametrize("weighted", [False, True])
def test_the_error_of_a_share_is_the_binomial_one(weighted):
    X, y, weights = np.zeros((2, 2)), np.array(["a", "b"]), np.array([300, 100])
    data = (
        {"X": X, "y": y, "sample_weight": weights}
        if weighted
        else {"X": X.repeat(weights, 0), "y": y.repeat(weights)}
    )
    row = (
        run(HerdingClassifier("random"), **data, n_resamples=2000, confidence_level=0.9)
        .summary()
        .loc["base_rate[a]"]
    )
    error = np.sqrt(0.75 * 0.25 / 400)
    assert row["std_err"] == pytest.approx(error, rel=0.05)
    assert_allclose(
        row[["ci_low", "ci_high"]], 0.75 + error * np.array([-1.645, 1.645]), atol=0.004
    )


def test_statistics_stay_finite_and_in_range_without_herding():
    log = make_threads(20, 20, copying=0, random_state=0).frame
    result = run(HerdingClassifier(), counted(log), log["choice"], n_resamples=60)
    assert np.isfinite(result.samples).all(axis=None)
    assert result.summary().loc["history_weight", "ci_low"] == 0


def test_a_pipelines_earlier_steps_are_fitted_once(log, feed):
    pipeline = make_pipeline(
        EarlierChoices("choice", group="thread", time="time"), HerdingClassifier()
    )
    assert run(pipeline, log, log["choice"]).samples.equals(
        run(HerdingClassifier(), counted(log), log["choice"]).samples
    )
    scale = make_column_transformer(
        (StandardScaler(), ["humor"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), engagement_model(feed))
    result = run(
        pipeline,
        feed.frame,
        feed.frame["likes"],
        statistic=lambda p: {"total": p.predict(feed.frame).sum()},
    )
    assert result.samples["total"].mean() == pytest.approx(feed.frame["likes"].sum(), rel=0.2)


def test_failed_replicates_are_counted_and_reported(feed):
    frame = feed.frame.assign(likes=feed.frame["likes"] * (feed.frame["page"] == 3))
    with pytest.warns(FitFailedWarning, match=r"\d+ of 30 replicates failed.*0 in every row"):
        result = run(engagement_model(feed, content="humor"), frame, frame["likes"], n_resamples=30)
    assert 0 < result.n_failed < 30
    assert list(result.failures) == result.samples.index[result.samples["humor"].isna()].tolist()


def test_a_term_missing_from_a_replicate_costs_the_others_nothing(feed):
    frame = feed.frame.assign(rare=feed.frame["post"] == 3)
    result = run(engagement_model(feed, content=["humor", "rare"]), frame, frame["likes"])
    assert result.n_failed == 0
    assert result.samples["humor"].notna().all()
    assert result.samples["rare"].isna().any()


@pytest.mark.parametrize("rare_age", [0, 3])
def test_an_age_or_a_page_missing_from_a_replicate_is_ordinary(feed, rare_age):
    frame = feed.frame[(feed.frame["age"] != rare_age) | (feed.frame["page"] == 0)]
    result = run(engagement_model(feed, controls="page"), frame, frame["likes"])
    assert np.abs(result.samples - result.estimate).max(axis=None) < 0.5
    assert result.samples.notna().all(axis=None)
    samples = run(reach_model(feed, audience="fans_0"), frame, frame["shown_0"]).samples
    assert 0 < samples[f"age[{rare_age}]"].isna().sum() < 12
    assert samples["type[link]"].notna().all()


def blas_threads(_):
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_hold_blas_to_one_thread(log, backend):
    before = blas_threads(None)
    with parallel_config(backend=backend):
        result = run(
            HerdingClassifier(), counted(log), log["choice"], statistic=blas_threads, n_jobs=2
        )
    assert (result.samples == 1).all(axis=None)
    assert blas_threads(None) == before


def test_blas_gets_its_threads_back_when_the_first_of_two_callers_leaves_first(log):
    before = blas_threads(None)
    first_inside, second_inside, first_left = (threading.Event() for _ in range(3))

    def call(inside, wait_for):
        def statistic(_):
            if next(calls) > 0:  # the first call is on the original fit
                inside.set()
                assert wait_for.wait(60)
            return 0

        calls = itertools.count()
        run(HerdingClassifier(), counted(log), log["choice"], statistic=statistic, n_resamples=2)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(call, first_inside, second_inside)
        assert first_inside.wait(60)
        second = pool.submit(call, second_inside, first_left)
        first.result()
        first_left.set()
        second.result()
        assert blas_threads(None) == before


@pytest.mark.parametrize(("progress", "shown"), [("auto", False), (False, False), (True, True)])
def test_the_progress_bar_is_quiet_for_short_runs(log, capsys, progress, shown):
    run(HerdingClassifier(), counted(log), log["choice"], progress=progress, n_resamples=4)
    assert ("4/4" in capsys.readouterr().err) == shown


INTERRUPTED = """
import os, pathlib, signal, sys, time
import numpy as np
from skherd import HerdingClassifier, bootstrap

signal.signal(signal.SIGINT, signal.default_int_handler)
folder, parent = pathlib.Path(sys.argv[1]), os.getpid()

def slow(model):
    if os.getpid() != parent:
        (folder / str(os.getpid())).touch()
        time.sleep(600)
    return 0

try:
    bootstrap(HerdingClassifier(), np.ones((20, 2)), [0, 1] * 10, statistic=slow, n_jobs=2)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_an_interrupt_stops_the_workers(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, tmp_path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        deadline = time.monotonic() + 120
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        workers = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        gone, alive = psutil.wait_procs(workers, timeout=30)
    assert (len(gone), alive) == (2, [])


def test_a_statistic_is_matched_by_label(feed):
    data = engagement_model(feed), feed.frame, feed.frame["likes"]
    shuffled = run(
        *data, statistic=lambda m: pd.Series(m.coef_, m.terms_).sort_values(key=lambda c: c % 0.01)
    )
    assert_allclose(shuffled.samples[feed.content], run(*data).samples)


def test_a_statistic_of_a_model_without_terms_has_an_interval(feed):
    model = reach_model(feed, post_type=None, post_age=None)
    summary = run(
        model, feed.frame, feed.frame[feed.impressions], statistic=lambda m: m.r2_
    ).summary()
    assert np.isfinite(summary).all(axis=None)


def test_small_weights_do_not_change_the_number_of_rows(feed):
    frame, model = (
        feed.frame.query("age == 0 and page < 10"),
        engagement_model(feed, post=None, exposure="pooled"),
    )
    plain, scaled = (
        run(model, frame, frame["likes"], n_resamples=200, sample_weight=w) for w in (None, 1e-3)
    )
    assert scaled.n_clusters == plain.n_clusters
    assert_allclose(scaled.summary()["std_err"], plain.summary()["std_err"], rtol=0.25)


def test_threads_leave_stdout_alone(feed):
    stdout, frame = sys.stdout, feed.frame[:300]
    with parallel_config(backend="threading"):
        run(
            reach_model(feed, audience="fans_0", post="post", monotonic=True),
            frame,
            frame["shown_0"],
            n_jobs=3,
        )
    assert sys.stdout is stdout
