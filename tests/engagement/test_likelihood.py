"""The second stage against statsmodels, and against its likelihood written out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import minimize, root
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import d2_tweedie_score

from skherd import SelectionCorrectedEngagement
from skherd.datasets import make_feed
from tests.studies import worlds
from tests.support import PUBLISHED, engagement_model, reach_model


def glm(frame, formula, shown):
    frame = frame.assign(misses=shown - frame["likes"])
    return smf.glm(f"likes + misses ~ {formula}", frame, family=sm.families.Binomial()).fit(
        tol=1e-12
    )


def test_one_bin_equals_the_binomial_glm():
    frame = make_feed(5, 300, max_age=1, n_bins=1, post_shock=0.3, random_state=0).frame
    fitted = SelectionCorrectedEngagement(
        impressions="shown_0",
        content=["type", "humor", "price", "day"],
        interactions=[("humor", "type")],
        reference={"type": "photo"},
        exposure="observed",
    ).fit(frame, frame["likes"])
    peer = glm(
        frame.assign(
            type=pd.Categorical(frame["type"], ["photo", "app", "link", "status", "video"])
        ),
        "type + humor + price + day + humor:type",
        frame["shown_0"],
    )
    coef = peer.params.rename(lambda name: name.replace("T.", ""))
    assert len(fitted.terms_) == 11
    assert_allclose(fitted.coef_, coef[fitted.terms_], atol=1e-7)
    assert fitted.intercept_[0] == pytest.approx(coef["Intercept"], abs=1e-7)
    assert_allclose(fitted.predict_rate(frame), peer.predict(), rtol=1e-6)


@pytest.mark.parametrize("controls", [["page"], ["week"], ["week", "author"]])
def test_dense_absorbed_and_crossed_controls_equal_dummies(feed, controls):
    frame = feed.frame.assign(week=feed.frame["day"] // 7, author=feed.frame["post"] % 50)
    model = engagement_model(feed, exposure="pooled", controls=controls, within_page=False)
    model.fit(frame, frame["likes"])
    formula = " + ".join([*feed.content, "type", *(f"C({name})" for name in ["age", *controls])])
    peer = glm(frame, formula, frame[feed.impressions].sum(axis=1))
    assert_allclose(model.coef_, peer.params[feed.content], atol=1e-6)
    assert_allclose(model.predict_rate(frame), peer.predict(), rtol=1e-5)


def written_rate(x, exposure, terms):
    n_bins = exposure.shape[1]
    return (exposure * expit(x[:n_bins] + (terms @ x[n_bins:])[:, None])).sum(
        axis=1
    ) / exposure.sum(axis=1)


@pytest.fixture(scope="module")
def small():
    """The mixes of bins vary enough for every intercept to have a finite estimate."""
    world = {"audience": 2000, "post_shock": 0.15, "mix_spread": 1.0}
    feed = make_feed(100, 400, max_age=2, n_bins=3, random_state=1, **world)
    dummies = pd.get_dummies(feed.frame[["type", "age"]].astype(str), drop_first=True)
    return feed, np.column_stack([feed.frame[feed.content], dummies]).astype(float)


@pytest.mark.parametrize("exposure", ["observed", "predicted"])
@pytest.mark.parametrize(("alpha", "bin_alpha"), [(0, 0), (0, 1), (300, 20)])
def test_several_bins_equal_a_generic_optimiser(small, exposure, alpha, bin_alpha):
    feed, terms = small
    frame, shown = feed.frame, feed.frame[feed.impressions]
    likes = frame["likes"].to_numpy().copy()
    expected = (
        shown.to_numpy()
        if exposure == "observed"
        else reach_model(feed).fit(frame, shown).predict(frame)
    )
    if exposure == "observed":
        likes[expected.sum(axis=1).argmin()] = (
            expected.sum(axis=1).min() + 2
        )  # more likes than impressions
    trials = np.maximum(expected.sum(axis=1), likes)

    def loss(x):
        rate = written_rate(x, expected, terms)
        penalty = bin_alpha / 2 * np.sum((x[:3] - x[:3].mean()) ** 2) + alpha / 2 * np.sum(
            x[3:7] ** 2
        )
        return penalty - likes @ np.log(rate) - (trials - likes) @ np.log1p(-rate)

    best = minimize(
        loss, np.r_[np.full(3, -5.0), np.zeros(terms.shape[1])], jac="3-point", tol=1e-6
    ).x
    fitted = engagement_model(
        feed, exposure=exposure, alpha=alpha, bin_alpha=bin_alpha, within_page=False
    ).fit(frame, likes)
    assert_allclose(fitted.coef_, best[3:7], atol=1e-5)
    assert_allclose(np.diff(fitted.intercept_), np.diff(best[:3]), atol=1e-4)
    assert_allclose(
        fitted.predict(frame), expected.sum(axis=1) * written_rate(best, expected, terms), rtol=1e-4
    )


@pytest.mark.parametrize("dispersion", [0.2, "auto"])
def test_dispersion_solves_the_written_estimating_equations(small, dispersion):
    feed, terms = small
    frame, shown, likes = (
        feed.frame,
        feed.frame[feed.impressions].to_numpy(),
        feed.frame["likes"].to_numpy(),
    )
    fitted = engagement_model(
        feed, exposure="observed", dispersion=dispersion, bin_alpha=0, within_page=False
    ).fit(frame, likes)

    def equations(x):
        rate = written_rate(x, shown, terms)
        mean = rate * shown.sum(axis=1)
        slopes = np.array(
            [
                written_rate(x + h, shown, terms) - written_rate(x - h, shown, terms)
                for h in 1e-5 * np.eye(len(x))
            ]
        )
        return (
            slopes
            * shown.sum(axis=1)
            / 2e-5
            @ ((likes - mean) / (mean * (1 - rate) + fitted.dispersion_ * mean**2))
        )

    start = np.r_[feed.intercept, feed.coef["likes"], np.zeros(terms.shape[1] - 4)]
    solution = root(equations, start, method="lm")
    assert np.abs(solution.fun).max() < 1e-6
    assert_allclose(fitted.coef_, solution.x[3:7], atol=1e-6)


def test_auto_dispersion_recovers_the_variance_of_the_shocks():
    feed = make_feed(40, 8000, max_age=1, n_bins=2, post_shock=0.4, random_state=0)
    fitted = engagement_model(feed, exposure="observed", dispersion="auto").fit(
        feed.frame, feed.frame["likes"]
    )
    # A shock to the log odds moves the log of a rate p by only 1 - p times as much.
    moved = 0.4 * (1 - fitted.predict_rate(feed.frame))
    assert fitted.dispersion_ == pytest.approx(np.expm1(moved**2).mean(), rel=0.08)


def test_auto_bin_alpha_is_the_pearson_dispersion_over_a_quarter():
    ads, shown = worlds.export(0, 2000, steering=0, noise=0.3)
    model = SelectionCorrectedEngagement(impressions=shown, content="x").fit(ads, ads["clicks"])
    mean, rate = model.predict(ads), model.predict_rate(ads)
    pearson = np.sum((ads["clicks"] - mean) ** 2 / (mean * (1 - rate)))
    # Between one and all ten of the bins' intercepts count as fitted.
    assert pearson / (2000 - 2) < model.bin_alpha_ / 4 < pearson / (2000 - 11)
    fixed = clone(model).set_params(bin_alpha=model.bin_alpha_).fit(ads, ads["clicks"])
    assert_allclose(fixed.summary(), model.summary(), atol=1e-7)


def test_a_control_with_fractions_is_a_slope(feed):
    frame = feed.frame.assign(spend=np.log(feed.frame["day"] + 1.5))
    model = engagement_model(feed, first_stage=None, exposure="pooled", controls="spend")
    peer = glm(frame, " + ".join([*feed.content, "spend"]), frame[feed.impressions].sum(axis=1))
    assert_allclose(model.fit(frame, frame["likes"]).coef_, peer.params[feed.content], atol=1e-6)
    assert_allclose(model.predict_rate(frame), peer.predict(), rtol=1e-5)
    assert model.controls_ == ["spend"]


@pytest.mark.parametrize("params", [{}, PUBLISHED], ids=["default", "published"])
@pytest.mark.parametrize("n_pages", [30, 60], ids=["dense pages", "absorbed pages"])
def test_many_rows_on_threads_equal_few_rows_with_weights(params, n_pages):
    # From 200,000 rows on, a fit starts from a subsample and stops sooner.
    feed = make_feed(n_pages, 1000, n_bins=3, post_shock=0.3, random_state=0)
    few, model = feed.frame, engagement_model(feed, **params).set_params(first_stage__n_knots=2)
    many = few.loc[few.index.repeat(40)]
    assert len(many) > 200_000
    weighted = model.fit(few, few["likes"], np.full(len(few), 40)).effects()
    large = model.fit(many, many["likes"]).effects()
    threaded = model.set_params(n_jobs=2).fit(many, many["likes"]).effects()
    pd.testing.assert_frame_equal(threaded, large, check_exact=True)
    assert_allclose(large["odds_ratio"], weighted["odds_ratio"], atol=1e-6)
    assert_allclose(large.drop(columns="p_value"), weighted.drop(columns="p_value"), rtol=2e-4)


def test_several_outcomes_equal_separate_fits(feed):
    frame, outcomes = feed.frame, ["likes", "comments"]
    both = engagement_model(feed).fit(frame, frame[outcomes])
    scores = []
    for i, name in enumerate(outcomes):
        alone = engagement_model(feed).fit(frame, frame[name])
        pd.testing.assert_frame_equal(both.summary().loc[name], alone.summary())
        assert_allclose(both.predict(frame)[:, i], alone.predict(frame))
        scores.append(d2_tweedie_score(frame[name], alone.predict(frame), power=1))
    assert both.score(frame, frame[outcomes]) == pytest.approx(np.mean(scores))


def test_drafts_need_no_impressions_and_an_all_zero_fold_scores_finitely(feed):
    frame = feed.frame
    fitted = engagement_model(feed).fit(frame, frame["likes"])
    drafts = frame.assign(**dict.fromkeys(feed.impressions, np.nan))
    assert_allclose(fitted.predict(drafts), fitted.predict(frame))
    assert -1 <= fitted.score(frame, np.zeros(len(frame))) < 0


def test_a_control_level_without_engagement_changes_no_effect_and_stays_positive(feed):
    frame = feed.frame
    silent = frame["page"] == 0
    model = engagement_model(feed, exposure="observed", controls="page")
    expected = model.fit(frame[~silent], frame["likes"][~silent]).coef_
    model.fit(frame, frame["likes"] * ~silent)
    assert_allclose(model.coef_, expected, atol=1e-6)
    assert 0 < model.predict(frame[silent]).sum() < 2
