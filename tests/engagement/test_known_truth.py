import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from skherd.datasets import make_feed
from tests.support import covers, engagement_model, rms


def pooled_logit(feed):
    frame = feed.frame
    outcome = np.column_stack(
        [frame["likes"], frame[feed.impressions].sum(axis=1) - frame["likes"]]
    )
    return (
        sm.GLM(outcome, sm.add_constant(frame[feed.content]), family=sm.families.Binomial())
        .fit()
        .params[1:]
    )


def test_bias_is_under_a_tenth_of_the_pooled_logits():
    ours, pooled = [], []
    for seed in range(30):
        feed = make_feed(max_age=4, random_state=seed)
        ours.append(
            engagement_model(feed).fit(feed.frame, feed.frame["likes"]).coef_ - feed.coef["likes"]
        )
        pooled.append(pooled_logit(feed) - feed.coef["likes"])
    assert (np.abs(np.mean(pooled, axis=0)) > 0.1).all()
    assert (np.abs(np.mean(ours, axis=0)) < np.abs(np.mean(pooled, axis=0)) / 10).all()


def test_page_controls_find_no_effect_of_content_that_well_liked_pages_favour():
    feed = make_feed(
        2000,
        30_000,
        max_age=1,
        n_bins=3,
        page_appeal=0.5,
        appeal_bias=1.0,
        size_spread=0.5,
        random_state=0,
    )
    frame = feed.frame.rename(columns={"page": "brand"})
    assert feed.coef.loc["deal", "likes"] == 0
    across, within = (
        engagement_model(feed, controls=controls)
        .set_params(first_stage__page="brand")
        .fit(frame, frame["likes"])
        .summary()
        for controls in (None, "page")
    )
    assert across.loc["deal", "ci_low"] > 0.2
    assert abs(within.loc["deal", "coef"]) < 0.025
    assert covers(within, feed.coef["likes"])[-1]


def test_an_interaction_is_recovered_as_an_odds_ratio_beside_the_uncorrected_one():
    feed = make_feed(100, 8000, max_age=2, interaction=0.4, random_state=0)
    frame, truth = feed.frame, [*feed.coef["likes"], 0.4]
    model = engagement_model(feed, interactions=[("humor", "price")], exposure="observed").fit(
        frame, frame["likes"]
    )
    effects = model.effects(frame, frame["likes"])
    assert effects.index[-1] == "humor:price"
    assert_allclose(effects["odds_ratio"], np.exp(truth), rtol=0.02)
    assert_allclose(np.log(effects[["ci_low", "ci_high"]]), model.summary()[["ci_low", "ci_high"]])
    pooled = model.set_params(exposure="pooled").fit(frame, frame["likes"])
    assert_allclose(effects["uncorrected"], np.exp(pooled.coef_))
    assert rms(np.log(effects["uncorrected"]) - truth) > 0.1


def test_the_bin_intercepts_are_recovered():
    feed = make_feed(200, 8000, max_age=2, random_state=0)
    fitted = engagement_model(feed, exposure="observed").fit(feed.frame, feed.frame["likes"])
    assert fitted.intercept_ - fitted.intercept_.mean() == pytest.approx(
        feed.intercept - feed.intercept.mean(), abs=0.05
    )
