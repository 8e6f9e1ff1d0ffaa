import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from skherd import SelectionCorrectedEngagement
from skherd.datasets import make_feed
from tests.studies import worlds
from tests.support import PUBLISHED, covers, engagement_model, rms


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


@pytest.mark.parametrize("params", [{}, PUBLISHED], ids=["default", "published"])
def test_bias_is_under_a_tenth_of_the_pooled_logits(params):
    ours, pooled = [], []
    for seed in range(30):
        feed = make_feed(max_age=4, random_state=seed)
        model = engagement_model(feed, **params).fit(feed.frame, feed.frame["likes"])
        ours.append(model.coef_ - feed.coef["likes"])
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
    assert feed.coef.loc["deal", "likes"] == 0
    across, within = (
        engagement_model(feed, **params).fit(feed.frame, feed.frame["likes"]).summary()
        for params in ({"within_page": False}, {})
    )
    assert across.loc["deal", "ci_low"] > 0.2
    assert abs(within.loc["deal", "coef"]) < 0.025
    assert covers(within, feed.coef["likes"])[-1]


def test_an_interaction_is_recovered_as_an_odds_ratio_beside_the_uncorrected_one():
    feed = make_feed(
        100, 8000, max_age=2, interaction=0.4, steering=0.5, mix_spread=0.3, random_state=0
    )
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
    feed = make_feed(200, 16_000, max_age=2, n_bins=3, mix_spread=1.0, random_state=0)
    fitted = engagement_model(feed, exposure="observed").fit(feed.frame, feed.frame["likes"])
    assert fitted.intercept_ - fitted.intercept_.mean() == pytest.approx(
        feed.intercept - feed.intercept.mean(), abs=0.05
    )


def test_effects_on_reach_and_in_all_are_recovered_and_predicted():
    feed = make_feed(100, 8000, max_age=2, promotion=0.7, post_shock=0.2, random_state=0)
    frame, per_view = feed.frame, feed.coef["likes"]
    model = engagement_model(feed).fit(frame, frame["likes"])
    effects = model.effects()
    for name, truth in {
        "reach": feed.content_reach,
        "total": per_view + feed.content_reach,
    }.items():
        std_err = np.log(effects[f"{name}_high"] / effects[f"{name}_low"]) / 4
        assert (np.abs(np.log(effects[f"{name}_ratio"]) - truth) < 3.5 * std_err).all()
        assert (std_err < 0.03).all()
    assert_allclose(effects["total_ratio"], effects["odds_ratio"] * effects["reach_ratio"])
    drafts = frame.assign(**dict.fromkeys(feed.impressions, np.nan))
    funny, plain = (model.predict(drafts.assign(humor=value)).sum() for value in (1, 0))
    assert funny / plain == pytest.approx(effects.loc["humor", "total_ratio"], rel=0.01)
    assert model.predict(drafts).sum() == pytest.approx(frame["likes"].sum(), rel=0.05)


def test_the_effect_on_reach_holds_where_most_rows_have_few_impressions():
    feed = make_feed(100, 20_000, max_age=3, n_bins=2, audience=30, promotion=1, random_state=0)
    assert feed.frame[feed.impressions].sum(axis=1).median() < 20
    model = engagement_model(feed).fit(feed.frame, feed.frame["likes"])
    assert_allclose(model.reach_coef_, feed.content_reach, atol=0.03)


def test_bin_rates_average_to_the_overall_rate_and_hold_the_truth():
    covered = []
    for seed in range(30):
        posts, shown = worlds.feed(seed, 20, steering=0.7, n_posts=1000)
        model = SelectionCorrectedEngagement(impressions=shown, content="x", controls="page")
        rates = model.fit(posts, posts["likes"]).bin_rates()
        overall = posts["likes"].sum() / posts[shown].sum().sum()
        assert rates["share"] @ rates["rate"] == pytest.approx(overall)
        odds = np.exp(np.linspace(-0.9, 0.9, 5))
        covered.append(covers(rates, overall * odds / (rates["share"] @ odds)))
    assert rates.index.tolist() == shown
    assert np.mean(covered) > 0.92


def test_p_values_agree_with_intervals_that_hold_the_bins_bias():
    is_wider = []
    for seed in range(40):
        ads, shown = worlds.export(seed, 16, steering=0.5, noise=0.1)
        model = SelectionCorrectedEngagement(impressions=shown, content="x")
        row = model.fit(ads, ads["clicks"]).summary().loc["x"]
        assert (row["p_value"] < 0.05) == (row["ci_low"] * row["ci_high"] > 0)
        is_wider.append(row["ci_high"] - row["coef"] > 3 * row["std_err"])
    assert any(is_wider)
