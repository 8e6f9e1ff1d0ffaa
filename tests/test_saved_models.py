"""Saved models open in a new process and in later releases, and hold no training rows.

To add the fixture of a new format: python -m tests.test_saved_models tests/saved/format_N.joblib
"""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skherd import BassRegressor, EarlierChoices, HerdingClassifier, count_arrivals
from skherd.datasets import make_arrivals, make_feed, make_threads
from tests.support import counted, engagement_model, reach_model


def outputs(model, X):
    results = [
        getattr(model, name)(X) for name in ("transform", "predict_proba") if hasattr(model, name)
    ]
    results = results or [model.predict(X)]
    if hasattr(model, "summary"):
        results.append(model.summary())
    return [np.asarray(result, dtype=float) for result in results]


def small_models():
    """Return each kind of model with a few rows to predict, and its outputs on them."""
    log = make_threads(10, 10, n_questions=2, random_state=0).frame
    feed = make_feed(5, 100, max_age=2, n_bins=2, n_content=2, random_state=0)
    posts, seen = feed.frame, counted(log, keep=["question", "time"])
    new_posts = posts[:4].assign(page=[0, 0, 99, 99])
    shown, y = posts[feed.impressions], posts[["likes", "comments"]]
    cases = [
        (
            EarlierChoices("choice", time="time", group="thread", window=3).fit(log),
            log[-4:].assign(time=99),
        ),
        (HerdingClassifier(covariates=["question", "time"]).fit(seen, log["choice"]), seen[-4:]),
        (reach_model(feed, post="post", family="negative_binomial").fit(posts, shown), new_posts),
        (reach_model(feed, post="post", monotonic=True).fit(posts, shown), new_posts),
        (
            engagement_model(feed, interactions=[feed.content], dispersion="auto").fit(posts, y),
            new_posts,
        ),
        (
            engagement_model(feed, first_stage=None, content="type", exposure="observed").fit(
                posts, y["likes"]
            ),
            new_posts,
        ),
    ]
    arrivals = make_arrivals(20, market=30, random_state=0).frame
    steps = count_arrivals(arrivals["time"], group=arrivals["thread"])
    cases += [
        (BassRegressor(name).fit(steps, steps["arrivals"]), steps[1:5])
        for name in ("classic", "fading")
    ]
    cases.append(
        (engagement_model(feed, alpha="auto", exposure="predicted").fit(posts, y), new_posts)
    )
    return [(model, X.to_dict("list"), outputs(model, X)) for model, X in cases]


def check(path):
    for model, columns, expected in joblib.load(path):
        for ours, stored in zip(outputs(model, pd.DataFrame(columns)), expected, strict=True):
            assert_allclose(ours, stored, rtol=1e-9)


@pytest.mark.parametrize("number", [1, 2])
def test_models_saved_by_a_release_still_open(number):
    check(Path(__file__).with_name("saved") / f"format_{number}.joblib")


def test_herding_models_saved_by_a_release_still_open():
    path = Path(__file__).with_name("saved") / "format_1_herding.joblib"
    check(path)
    (counter, columns, _), _, (classifier, _, _), *_ = joblib.load(path)
    assert type(counter.transform(pd.DataFrame(columns))).__module__.startswith("polars")
    assert classifier.summary().index[[4, -1]].tolist() == ["time:option_1", "side[right]:option_2"]


def test_a_format_1_engagement_model_has_todays_parameters_and_refits_alike():
    saved = joblib.load(Path(__file__).with_name("saved") / "format_1.joblib")
    [(model, _, (_, summary))] = [case for case in saved if getattr(case[0], "interactions", None)]
    assert_allclose(np.log(model.effects()["ci_low"]), summary[:, 2])
    with pytest.raises(ValueError, match="Fit it again"):
        model.covariance()
    feed = make_feed(5, 100, max_age=2, n_bins=2, n_content=2, random_state=0)
    refitted = clone(model).fit(feed.frame, feed.frame[["likes", "comments"]])
    assert_allclose(refitted.coef_, model.coef_, atol=1e-5)


def test_models_open_in_a_new_process(tmp_path, pytestconfig):
    joblib.dump(small_models(), tmp_path / "models")
    code = "import sys; from tests.test_saved_models import check; check(sys.argv[1])"
    assert (
        subprocess.run(
            [sys.executable, "-c", code, tmp_path / "models"], cwd=pytestconfig.rootpath
        ).returncode
        == 0
    )


def test_saved_state_names_no_class_but_the_estimators_and_numpys():
    named = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(name if module.startswith("skherd") else module.split(".")[0])
            return super().find_class(module, name)

    Spy(io.BytesIO(pickle.dumps([model for model, *_ in small_models()]))).load()
    assert named == {
        "numpy",
        "BassRegressor",
        "EarlierChoices",
        "HerdingClassifier",
        "EdgeRankRegressor",
        "SelectionCorrectedEngagement",
    }


def test_saved_size_does_not_grow_with_the_rows(case):
    model, X, y = case
    rows = np.arange(len(X)).repeat(5)
    small, large = (
        len(pickle.dumps(model.fit(*data))) for data in [(X, y), (X.iloc[rows], y.iloc[rows])]
    )
    assert large == pytest.approx(small, abs=100)


if __name__ == "__main__":
    joblib.dump(small_models(), sys.argv[1], compress=9)
