import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from skherd import EdgeRankRegressor
from skherd.datasets import make_feed
from skherd.reach.model import LOG_FAMILIES
from tests.support import covers, reach_model


def test_effects_equal_least_squares_with_dummies(feed):
    frame = feed.frame
    summary = (
        reach_model(feed, audience=None, covariates="day").fit(frame, frame["shown_0"]).summary()
    )
    peer = smf.ols("np.log1p(shown_0) ~ C(page) + type + C(age) + day", frame).fit()
    assert summary.index[[0, 4, 7]].tolist() == ["type[link]", "age[1]", "day"]
    assert_allclose(summary["coef"], peer.params.iloc[24:])


@pytest.mark.parametrize("family", ["lognormal", "poisson"])
@pytest.mark.parametrize("seed", [0, 3])
def test_errors_are_close_to_leaving_out_each_page(family, seed):
    # Poisson weighs a page by its size, and one step stands in for a refit only if none dominates.
    spread = 0.5 if family == "lognormal" else 0.0
    feed = make_feed(120, 3000, max_age=2, n_bins=1, size_spread=spread, random_state=seed)
    frame, model = feed.frame, reach_model(feed, family=family, smoothing=0.01)
    summary = model.fit(frame, frame["shown_0"]).summary()
    shifts = [
        model.fit(frame, frame["shown_0"], frame["page"] != page).summary()["coef"]
        - summary["coef"]
        for page in range(120)
    ]
    assert_allclose(
        summary["std_err"], np.sqrt(np.square(shifts).sum(axis=0) * 119 / 120), rtol=0.03
    )


@pytest.mark.parametrize("family", LOG_FAMILIES)
@pytest.mark.parametrize("n_pages", [3, 30])
def test_intervals_cover_the_true_effects(family, n_pages):
    covered = []
    for seed in range(60):
        feed = make_feed(n_pages, 400, max_age=3, n_bins=1, random_state=seed)
        summary = (
            reach_model(feed, family=family, post="post")
            .fit(feed.frame, feed.frame["shown_0"])
            .summary()
        )
        covered.append(covers(summary, np.r_[feed.type_reach[1:], feed.age_reach[1:]]))
    assert 0.9 < np.mean(covered) < 0.995


def test_a_type_that_only_one_page_used_has_no_finite_error(feed):
    frame = feed.frame.assign(type=feed.frame["type"].mask(feed.frame["post"] == 0, "poll"))
    with pytest.warns(UserWarning, match=r"'type\[poll\]'.* rests on one cluster \(one page\)"):
        errors = reach_model(feed).fit(frame, frame[feed.impressions]).summary()["std_err"]
    assert errors.index[np.isinf(errors)].tolist() == [
        (name, "type[poll]") for name in feed.impressions
    ]


@pytest.mark.parametrize("family", ["lognormal", "poisson"])
def test_daily_rows_are_found_by_their_values_and_not_by_a_name(family):
    feed = make_feed(5, 300, max_age=3, n_bins=1, random_state=0)
    frame = feed.frame[["page", "type", "age", "post"]].rename(columns={"post": "item"})
    frame["post"] = np.random.default_rng(0).permutation(frame["item"])
    model = EdgeRankRegressor(page="page", post_type="type", covariates="age", family=family)
    with pytest.raises(ValueError, match=r"column 'item' share their luck.*post="):
        model.fit(frame, feed.frame["shown_0"]).summary()
    assert np.isfinite(model.fit(frame.drop(columns="item"), feed.frame["shown_0"]).summary()).all(
        axis=None
    )


def test_a_column_that_only_follows_reach_is_no_id():
    feed = make_feed(3, 1500, max_age=1, n_bins=1, random_state=1)  # so one age, which all share
    summary = reach_model(feed).fit(feed.frame, feed.frame["shown_0"]).summary()
    assert np.isfinite(summary).all(axis=None)
