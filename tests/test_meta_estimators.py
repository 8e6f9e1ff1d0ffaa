import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skherd import EarlierChoices, HerdingClassifier
from tests.support import engagement_model, reach_model

FOLDS = KFold(3, shuffle=True, random_state=0)


def by_hand(model, X, y, weights=None):
    scores = []
    for train, test in FOLDS.split(X):
        fit_weights, score_weights = (
            (None, None) if weights is None else (weights[train], weights[test])
        )
        fitted = clone(model).fit(X.iloc[train], y.iloc[train], fit_weights)
        scores.append(fitted.score(X.iloc[test], y.iloc[test], score_weights))
    return scores


def test_cross_validation_of_a_pipeline_equals_a_loop(case):
    model, X, y = case
    assert_allclose(
        cross_val_score(make_pipeline("passthrough", model), X, y, cv=FOLDS), by_hand(*case)
    )


def test_a_parallel_search_equals_a_serial_one(case):
    model, X, y = case
    grid = {
        "HerdingClassifier": {"model": ["random", "local"]},
        "EdgeRankRegressor": {"smoothing": ["gcv", 1.0]},
        "SelectionCorrectedEngagement": {
            "first_stage__n_knots": [3, 8],
            "exposure": ["predicted", "observed"],
        },
    }[type(model).__name__]
    serial, parallel = (
        GridSearchCV(model, grid, cv=FOLDS, n_jobs=n).fit(X, y).cv_results_["mean_test_score"]
        for n in (1, 2)
    )
    assert_allclose(parallel, serial)
    assert np.ptp(serial) > 0


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_weights_are_routed_to_fit_and_score(case, in_pipeline):
    model, X, y = case
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    with config_context(enable_metadata_routing=True):
        routed = (
            clone(model).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        )
        if in_pipeline:  # scikit-learn 1.6 needs the Pipeline's own request too
            routed = make_pipeline(routed).set_score_request(sample_weight=True)
        scores = cross_validate(routed, X, y, cv=FOLDS, params={"sample_weight": weights})[
            "test_score"
        ]
    assert_allclose(scores, by_hand(*case, weights))
    assert not np.allclose(scores, by_hand(*case))


def test_roles_survive_a_column_transformer(feed):
    frame = feed.frame
    scale = make_column_transformer(
        (StandardScaler(), feed.content), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), engagement_model(feed)).fit(
        frame, frame["likes"]
    )
    plain = engagement_model(feed).fit(frame, frame["likes"])
    assert_allclose(pipeline[-1].coef_, plain.coef_ * frame[feed.content].std(ddof=0), rtol=1e-6)
    assert_allclose(pipeline.predict(frame), plain.predict(frame), rtol=1e-6)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_earlier_choices_feed_the_classifier_in_any_container(log, output):
    counter = EarlierChoices("choice", time="time", group="thread", keep="question")
    pipeline = make_pipeline(clone(counter), HerdingClassifier(covariates="question")).set_output(
        transform=output
    )
    expected = HerdingClassifier(covariates="question").fit(
        counter.fit_transform(log), log["choice"]
    )
    assert pipeline.fit(log, log["choice"]).score(log, log["choice"]) == pytest.approx(
        expected.score(counter.transform(log), log["choice"])
    )


@pytest.mark.parametrize(
    "audience",
    [
        slice("fans_0", "fans_2"),
        slice(5, 8),
        [5, 6, 7],
        np.isin(np.arange(17), [5, 6, 7]),
        make_column_selector("^fans_"),
    ],
)
def test_columns_are_named_as_in_a_column_transformer(feed, audience):
    frame, shown = feed.frame, feed.frame[feed.impressions]
    assert_allclose(
        reach_model(feed, audience=audience).fit(frame, shown).gcv_,
        reach_model(feed).fit(frame, shown).gcv_,
    )


def test_permutation_importance_finds_the_columns_that_matter(feed):
    frame = feed.frame.drop(columns=["likes", "comments"])
    fitted = engagement_model(feed).fit(frame, feed.frame["likes"])
    result = permutation_importance(fitted, frame, feed.frame["likes"], n_repeats=2, random_state=0)
    importance = pd.Series(result.importances_mean, frame.columns)
    assert (importance[["page", "age", "humor"]] > 0.01).all()
    assert (importance[["post", "day", *feed.impressions]] == 0).all()


def test_a_frozen_first_stage_is_used_as_it_is(feed):
    frame, own = feed.frame, ["age", "type", "page", *feed.audience]
    stage = reach_model(feed).fit(frame[own], frame[feed.impressions])
    model = engagement_model(feed, first_stage=FrozenEstimator(stage))
    assert_allclose(
        clone(model).fit(frame, frame["likes"]).summary(),
        engagement_model(feed).fit(frame, frame["likes"]).summary(),
        rtol=1e-6,
    )
    search = GridSearchCV(model, {"dispersion": [0.0, 0.1]}, cv=FOLDS).fit(
        frame[:900], frame["likes"][:900]
    )
    assert_allclose(search.best_estimator_.first_stage_.gcv_, stage.gcv_)
    assert model.fit(frame, frame["likes"]).first_stage_ is stage  # which the plots can take


def test_a_frozen_first_stages_positions_follow_their_names(feed):
    frame = feed.frame.query("page < 8")
    stage = reach_model(feed, post=1).fit(frame, frame[feed.impressions])
    model = engagement_model(feed, first_stage=FrozenEstimator(stage), post=None)
    assert model.fit(frame.iloc[:, ::-1], frame["likes"]).n_clusters_ == frame["post"].nunique()
