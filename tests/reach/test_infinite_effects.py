"""Terms without a finite estimate or a finite error, and the choice of the reference."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skherd import EdgeRankRegressor, bootstrap
from skherd.plots import ReachDisplay
from skherd.reach.model import COUNT_FAMILIES, FAMILIES
from tests.support import engagement_model, reach_model

NO_ESTIMATE = "has no finite estimate"


def marked(coef):
    return [coef, np.inf, -np.inf, np.inf, np.nan]


@pytest.mark.parametrize("family", COUNT_FAMILIES)
@pytest.mark.parametrize("hidden", ["advert", "story"])
@pytest.mark.parametrize("solver", ["auto", "pygam"])
def test_a_type_that_is_never_shown_changes_nothing_else(feed, family, hidden, solver):
    # The hidden posts repeat the others' audiences, and so leave the knots where they are.
    extra = feed.frame[feed.frame["post"] % 7 == 0].assign(type=hidden, shown_0=0)
    frame = pd.concat([feed.frame, extra], ignore_index=True)
    shown, is_hidden = frame["shown_0"], frame["type"] == hidden
    settings = {"audience": "fans_0", "smoothing": 1.0, "family": family, "solver": solver}
    with pytest.warns(UserWarning, match=rf"\['type\[{hidden}\]'\] {NO_ESTIMATE}"):
        model = reach_model(feed, **settings).fit(frame, shown)
    without = reach_model(feed, **settings).fit(frame[~is_hidden], shown[~is_hidden])
    summary, predicted = model.summary(), model.predict(frame)
    assert_allclose(summary.loc[f"type[{hidden}]"], marked(-np.inf))
    assert_allclose(summary.drop(f"type[{hidden}]"), without.summary(), rtol=1e-3, atol=1e-4)
    assert_allclose(predicted[~is_hidden], without.predict(frame[~is_hidden]), rtol=1e-3)
    assert 0 < predicted[is_hidden].min() <= predicted[is_hidden].max() < 1e-6
    new_pages = frame[~is_hidden].assign(page=-1)
    assert_allclose(model.predict(new_pages), without.predict(new_pages), rtol=0.02)


@pytest.mark.parametrize("family", COUNT_FAMILIES)
def test_a_reference_that_one_bin_never_sees(family):
    frame = pd.DataFrame({"type": list("abc") * 30})
    counts = np.random.default_rng(0).poisson(20, (90, 3))
    seen = {"x": "bc", "y": "ac", "z": "a"}
    shown = pd.DataFrame(counts, columns=list(seen)) * np.transpose(
        [frame["type"].isin(list(types)) for types in seen.values()]
    )
    with pytest.warns(UserWarning, match=NO_ESTIMATE):
        model = EdgeRankRegressor(post_type="type", family=family).fit(frame, shown)
    assert model.reference_ == {"type": "a"}
    summary = model.summary()
    assert_allclose(summary.loc["x"], [marked(np.inf)] * 2)
    assert_allclose(summary.loc["z"], [marked(-np.inf)] * 2)
    assert np.isfinite(summary.loc["y", "std_err"]).tolist() == [False, True]
    assert_allclose(model.predict(frame[:3]), shown.groupby(frame["type"]).mean(), atol=1e-5)


def test_an_empty_bin_has_effects_of_unknown_sign(feed):
    shown = feed.frame[feed.impressions].assign(shown_1=0)
    with pytest.warns(UserWarning, match=rf"in \['shown_1'\] {NO_ESTIMATE}"):
        model = reach_model(feed, family="negative_binomial").fit(feed.frame, shown)
    summary = model.summary()
    assert_allclose(summary.loc["shown_1"], [marked(np.nan)] * 7)
    assert np.isfinite(summary.drop("shown_1")).all(axis=None)
    assert model.predict(feed.frame)[:, 1].max() < 1e-6


def test_inside_the_second_stage_the_warning_waits_for_the_summary(feed):
    frame, model = feed.frame.assign(shown_1=0), engagement_model(feed)
    model.set_params(first_stage__family="poisson").fit(frame, frame["likes"])
    with pytest.warns(UserWarning, match=rf"in \['shown_1'\] {NO_ESTIMATE}"):
        model.first_stage_.summary()


def ridge_path(X, y):
    """Fit Poisson with an ever weaker ridge, under which only the infinite terms keep moving."""
    coef, path = np.zeros(X.shape[1]), []
    for ridge in 10.0 ** -np.arange(11):
        for _ in range(30):
            mean = np.exp(X @ coef)
            information = X.T * mean @ X + ridge * np.eye(len(coef))
            coef = coef + np.linalg.solve(information, X.T @ (y - mean) - ridge * coef).clip(-1, 1)
        path.append(coef)
    return path[-3], path[-1]


@given(st.integers(0, 10_000))
def test_marks_agree_with_a_vanishing_ridge(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(3, size=(24, 4)), columns=["page", "a", "b", "c"])
    y = rng.poisson(3, 24) * (rng.random(24) < 0.25)
    X = np.column_stack([frame[["a", "b", "c"]], pd.get_dummies(frame["page"])]).astype(float)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The effect on reach")
        model = EdgeRankRegressor(page="page", covariates=["a", "b", "c"], family="poisson")
        coef = model.fit(frame, y).summary()["coef"].to_numpy()
    before, last = ridge_path(X, y)
    assert_allclose(model.predict(frame), np.exp(X @ last), atol=1e-4)
    is_finite, is_infinite = np.isfinite(coef), np.isinf(coef)
    assert_allclose(coef[is_finite], last[:3][is_finite], atol=1e-3)
    assert ((last - before)[:3] * np.sign(coef) > 0.05)[is_infinite].all()
    # The rows that keep a mean above zero leave a term open if and only if it is marked.
    rest = X[np.exp(X @ last) > 1e-6]
    projection = np.linalg.pinv(rest) @ rest
    assert np.isclose(projection.diagonal()[:3], 1).tolist() == is_finite.tolist()


def test_a_page_that_is_never_shown_leaves_the_terms_finite(feed):
    frame = feed.frame
    shown, others = frame["shown_0"].mask(frame["page"] == 3, 0), frame["page"] != 3
    model = reach_model(feed, audience=None, family="poisson").fit(frame, shown)
    X = pd.get_dummies(frame.loc[others, ["type", "age", "page"]].astype(str), drop_first=True)
    peer = sm.GLM(shown[others], sm.add_constant(X.astype(float)), sm.families.Poisson()).fit()
    assert_allclose(model.summary()["coef"], peer.params.iloc[1:8], atol=1e-6)
    assert model.predict(frame[~others]).max() < 1e-6


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_is_the_first_level_on_several_clusters(feed, family):
    frame = feed.frame.assign(type=feed.frame["type"].mask(feed.frame["post"] == 0, "album"))
    model = reach_model(feed, audience="fans_0", family=family).fit(frame, frame["shown_0"])
    assert model.reference_ == {"type": feed.frame["type"].min(), "age": 0}
    with pytest.warns(UserWarning, match=r"\['type\[album\]'\] rests on one cluster"):
        summary, display = model.summary(), ReachDisplay.from_estimator(model, "post_type")
    assert summary.index[np.isinf(summary["std_err"])].tolist() == ["type[album]"]
    drawn = display.effects["shown_0"]["coef"]
    assert drawn[model.reference_["type"]] == 0
    assert drawn["album"] == summary.loc["type[album]", "coef"]


def test_a_term_that_varies_within_one_page_alone_rests_on_it(feed):
    frame = feed.frame
    paid = np.where(frame["page"] == 5, frame["post"] % 2, frame["page"] % 2)
    model = reach_model(feed, audience=None, covariates="paid")
    model.fit(frame.assign(paid=paid), frame["shown_0"])
    with pytest.warns(UserWarning, match=r"\['paid'\] rests on one cluster"):
        assert model.summary().loc["paid", "std_err"] == np.inf


def test_the_bootstrap_keeps_the_marks_and_the_other_terms():
    frame = pd.DataFrame({"type": ["link", "photo", "story"] * 20})
    shown = np.random.default_rng(0).poisson([20, 30, 0] * 20)
    model = EdgeRankRegressor(post_type="type", family="poisson")
    for statistic, expected in (
        (None, [False, True]),
        (lambda fitted: np.exp(fitted.summary()["coef"]), [False, True]),
        (lambda fitted: fitted.predict(frame[:3]), [False, False, True]),
    ):
        with pytest.warns(UserWarning, match=NO_ESTIMATE):
            result = bootstrap(
                model, frame, shown, statistic=statistic, n_resamples=10, random_state=0
            )
        with pytest.warns(UserWarning, match="is infinite"):
            assert np.isinf(result.summary()["std_err"]).tolist() == expected
        assert result.n_failed == 0
