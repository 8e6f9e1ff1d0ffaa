import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict

from skherd import EdgeRankRegressor
from skherd.datasets import make_feed
from skherd.reach.model import FAMILIES
from tests.support import reach_model


def held_out(model, feed, by):
    frame = feed.frame
    return cross_val_predict(
        model, frame, frame[feed.impressions], groups=frame[by], cv=GroupKFold(5)
    )


def test_predictions_are_calibrated_at_every_size_of_fit():
    feed = make_feed(100, 12_000, n_bins=2, audience=100, size_spread=1.5, random_state=0)
    train, test = (feed.frame[feed.frame["post"] % 2 == half] for half in (0, 1))
    fitted = reach_model(feed).fit(train, train[feed.impressions])
    links, truths = fitted.predict_link(test).T, feed.expected_impressions[test.index].T
    for link, ours, truth in zip(links, fitted.predict(test).T, truths, strict=True):
        decile = pd.qcut(link, 10, labels=False)
        assert_allclose(np.bincount(decile, ours), np.bincount(decile, truth), rtol=0.05)
        assert np.expm1(link).sum() < 0.85 * truth.sum()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("audience", [0.5, 3])
def test_sparse_bins_stay_positive_and_right_at_each_age(family, audience):
    feed = make_feed(
        40, 2000, max_age=16, n_bins=2, audience=audience, size_spread=1.5, random_state=0
    )
    shown, age = feed.frame[feed.impressions], feed.frame["age"]
    assert (shown == 0).to_numpy().mean() > 0.6
    predicted = pd.DataFrame(
        held_out(reach_model(feed, family=family), feed, "post"), columns=shown.columns
    )
    assert (predicted > 0).all(axis=None)
    observed = shown.groupby(age).sum().to_numpy()
    enough = observed >= 100
    assert enough.mean() > 0.5
    assert_allclose(predicted.groupby(age).sum().to_numpy()[enough], observed[enough], rtol=0.2)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("growth", [3.0, 0.02, 0.0])
def test_new_pages_are_predicted_as_well_as_without_page_effects(family, growth):
    feed = make_feed(100, 2000, max_age=4, n_bins=3, growth=growth, random_state=0)
    shown = feed.frame[feed.impressions].to_numpy().ravel()
    with_pages, without = (
        d2_tweedie_score(
            shown,
            held_out(reach_model(feed, page=page, family=family), feed, "page").ravel(),
            power=1,
        )
        for page in ("page", None)
    )
    assert with_pages > without - 0.01
    assert with_pages > 0.6


def test_a_snapshot_audience_drops_the_spline():
    feed = make_feed(10, 300, n_bins=2, growth=0, random_state=0)
    frame, shown = feed.frame, feed.frame[feed.impressions]
    fitted, without = (
        reach_model(feed, audience=a).fit(frame, shown) for a in (feed.audience, None)
    )
    assert_allclose(fitted.predict(frame), without.predict(frame))
    assert fitted.edf_.tolist() == [10 + 4 + 7] * 2


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("page", [0, 999])
def test_reach_grows_at_most_in_proportion_beyond_the_training_range(feed, family, page):
    fitted = reach_model(feed, family=family).fit(feed.frame, feed.frame[feed.impressions])
    largest = feed.frame[feed.audience].to_numpy().max()
    rows = feed.frame.iloc[[0, 0]].assign(
        page=page, **{c: [largest, 1000 * largest] for c in feed.audience}
    )
    edge, beyond = fitted.predict(rows)
    assert (beyond >= 0.8 * edge).all()
    assert (beyond <= 1200 * edge).all()


@pytest.mark.parametrize("page", [0, 999])
def test_the_gaussian_family_carries_a_proportion_beyond_the_training_range(page):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"page": np.arange(4000) % 8})
    rows["fans"] = rng.uniform(1000, 2000, len(rows)) + 100 * rows["page"]
    model = EdgeRankRegressor(audience="fans", page="page", family="gaussian", n_knots=3)
    model.fit(rows, rng.poisson(rows["fans"] / 2))
    new = pd.DataFrame({"page": page, "fans": [250, 8000]})
    assert_allclose(model.predict(new), new["fans"] / 2, rtol=0.1)


def test_a_later_age_is_predicted_as_the_oldest_known(feed):
    fitted = reach_model(feed).fit(feed.frame, feed.frame[feed.impressions])
    assert_allclose(
        fitted.predict(feed.frame.assign(age=40)), fitted.predict(feed.frame.assign(age=3))
    )


def test_score_is_poisson_d2_and_matches_bins_by_name(feed):
    frame, shown = feed.frame, feed.frame[feed.impressions]
    fitted = reach_model(feed).fit(frame, shown)
    by_bin = [
        d2_tweedie_score(shown[c], p, power=1)
        for c, p in zip(shown, fitted.predict(frame).T, strict=True)
    ]
    assert fitted.score(frame, shown.iloc[:, ::-1]) == pytest.approx(np.mean(by_bin))


def test_a_search_compares_families_and_rejects_the_additive_one(feed):
    search = GridSearchCV(reach_model(feed), {"family": FAMILIES}, cv=GroupKFold(3))
    search.fit(feed.frame, feed.frame[feed.impressions], groups=feed.frame["post"])
    assert FAMILIES[search.cv_results_["mean_test_score"].argmin()] == "gaussian"


def test_with_no_role_named_every_column_is_a_covariate(feed):
    X, y = feed.frame[["day", "humor"]], feed.frame["shown_0"]
    design = np.column_stack([np.ones(len(X)), X])
    assert_allclose(
        EdgeRankRegressor().fit(X, y).predict_link(X),
        design @ np.linalg.lstsq(design, np.log1p(y))[0],
    )


def test_new_ages_count_as_the_oldest_reached_whichever_is_the_reference():
    rows = pd.DataFrame({"age": [1] + [3, 5, 8] * 10, "post": np.arange(31)})
    model = EdgeRankRegressor(post_age="age", post="post").fit(rows, 120 // rows["age"])
    assert model.reference_ == {"age": 3}
    new = pd.DataFrame({"age": [0, 1, 2, 3, 4, 5, 7, 8, 99], "post": 0})
    assert_allclose(np.expm1(model.predict_link(new)), [120, 120, 120, 40, 40, 24, 24, 15, 15])
