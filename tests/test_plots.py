import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skherd import HerdingClassifier
from skherd.datasets import make_feed
from skherd.plots import (
    BinShareDisplay,
    EffectsDisplay,
    GoodnessDisplay,
    ReachDisplay,
    ThreadDisplay,
)
from tests.studies.thread_worlds import simulate
from tests.support import counted, covers, engagement_model, reach_model


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def reach(feed):
    return reach_model(feed).fit(feed.frame, feed.frame[feed.impressions])


@pytest.mark.parametrize(
    ("model", "epsilon"), [("random", "shared"), ("global", "shared"), ("local", "per_class")]
)
def test_goodness_peaks_at_the_marked_fit(log, model, epsilon):
    seen, (_, ax) = counted(log), plt.subplots()
    fitted = HerdingClassifier(model, epsilon=epsilon).fit(seen, log["choice"])
    display = GoodnessDisplay.from_estimator(fitted, seen, log["choice"], ax=ax)
    assert display.ax_ is ax
    curve, mark = (line.get_xydata() for line in ax.lines[:2])
    assert_allclose(curve[curve[:, 1].argmax()], mark[0])
    assert mark[0, 1] == fitted.log_likelihood_


def test_goodness_without_herding_rises_towards_the_random_model():
    X, y = np.array([[0, 1], [1, 0]] * 20), [0, 1] * 20
    display = GoodnessDisplay.from_estimator(HerdingClassifier().fit(X, y), X, y)
    assert display.optimum == (np.inf, pytest.approx(40 * np.log(0.5)))
    assert (np.diff(display.log_likelihood) > 0).all()


def test_thread_bands_of_the_random_model_are_binomial():
    X, y = np.outer(np.arange(200), [0.75, 0.25]), ["a", "a", "a", "b"] * 50
    display = ThreadDisplay.from_estimator(
        HerdingClassifier("random").fit(X, y), X, y, label="b", n_threads=4000, random_state=0
    )
    assert display.observed[[2, -1]].tolist() == [0, 0.25]
    assert_allclose(
        display.bands[:, -1],
        stats.binom(200, 0.25).ppf([0.025, 0.25, 0.75, 0.975]) / 200,
        atol=0.0051,
    )


@pytest.mark.parametrize("window", [None, 4])
def test_a_correct_model_holds_its_threads_in_its_bands(window):
    log = simulate(0, 0.4, n_threads=300, tastes="none", trend=2.0, window=window)
    log = log.assign(age=log["time"].clip(upper=29).astype(float))
    seen, (_, ax), inside = counted(log, keep="age", window=window), plt.subplots(), []
    fitted = HerdingClassifier(covariates="age").fit(seen, log["choice"])
    for seed, rows in enumerate(np.split(np.arange(20 * 30), 20)):
        thread, options = (
            (seen.iloc[rows], log["choice"].iloc[rows]),
            {"label": 1, "window": window},
        )
        shown = ThreadDisplay.from_estimator(fitted, *thread, **options, random_state=seed, ax=ax)
        inside.append(shown.bands[0, -1] <= shown.observed[-1] <= shown.bands[3, -1])
    assert np.mean(inside) >= 0.8


@pytest.mark.parametrize(("kind", "prefix"), [("post_type", "type"), ("post_age", "age")])
def test_reach_effects_are_the_summarys(reach, kind, prefix):
    effect = ReachDisplay.from_estimator(reach, kind, bins=["shown_1"]).effects["shown_1"]
    assert_allclose(
        effect[1:],
        reach.summary().loc["shown_1"].loc[[f"{prefix}[{level}]" for level in effect.index[1:]]],
    )
    assert effect["coef"].iloc[0] == 0


def test_the_audience_curve_is_the_fits(reach, feed):
    effect = ReachDisplay.from_estimator(reach).effects["shown_0"]
    rows = feed.frame.iloc[[0] * len(effect)].assign(fans_0=effect.index)
    assert np.ptp(reach.predict_link(rows)[:, 0] - effect["coef"]) < 1e-9


def test_the_audience_band_mostly_covers_the_true_curve():
    covered = []
    for seed in range(30):
        feed = make_feed(40, 1500, max_age=3, n_bins=1, size_spread=0.5, random_state=seed)
        effect = ReachDisplay.from_estimator(
            reach_model(feed).fit(feed.frame, feed.frame["shown_0"])
        ).effects["shown_0"]
        covered.append(
            covers(effect, 0.9 * (np.log(effect.index) - np.log(feed.frame["fans_0"]).mean()))
        )
        plt.close()
    assert np.mean(covered) > 0.85


def test_bin_shares_are_the_training_rows(reach, feed):
    shares = BinShareDisplay.from_estimator(reach).shares
    for name, columns in {"audience": feed.audience, "impressions": feed.impressions}.items():
        assert_allclose(shares[name], feed.frame[columns].sum() / feed.frame[columns].sum().sum())


def test_bin_shares_of_observed_exposure_need_no_first_stage(feed):
    frame, shown = feed.frame, feed.frame[feed.impressions].sum()
    model = engagement_model(feed, first_stage=None).fit(frame, frame[["likes", "comments"]])
    shares = BinShareDisplay.from_estimator(model).shares
    assert_allclose(shares["impressions"], shown / shown.sum())
    likes = shown * model.bin_rates().loc["likes", "rate"]
    assert_allclose(shares["likes"], likes / likes.sum())


@pytest.mark.filterwarnings("ignore:The error of .*once.* is infinite")
def test_the_forest_plot_shows_each_kind_of_effect_and_names_the_reference(feed):
    frame = feed.frame.assign(
        once=feed.frame["post"] == 7, tone=np.where(feed.frame["price"], "warm", "dry")
    )
    y, model = frame[["likes", "comments"]], engagement_model(feed, content=["tone", "once"])
    display = EffectsDisplay.from_estimator(model.fit(frame, y), frame, y)
    points = {line.get_label(): line.get_xdata() for line in display.ax_.lines}
    assert_allclose(points["comments, per view"], np.exp(model.coef_[1]))
    assert_allclose(points["on reach"], np.exp(model.reach_coef_))
    assert_allclose(points["likes, in all"], np.exp(model.coef_[0] + model.reach_coef_))
    assert_allclose(points["likes, uncorrected"], display.effects.loc["likes", "uncorrected"])
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert labels == ["tone[warm]\nagainst dry", "once"]


def test_plots_refuse_several_threads_and_the_wrong_estimator(log, reach):
    fitted = HerdingClassifier().fit(counted(log), log["choice"])
    for frame in (log, log.sort_values(["thread", "time"])):
        with pytest.raises(ValueError, match="one thread in time order"):
            ThreadDisplay.from_estimator(fitted, counted(frame), frame["choice"])
    with pytest.raises(
        TypeError, match="needs a fitted SelectionCorrectedEngagement, not EdgeRankRegressor"
    ):
        EffectsDisplay.from_estimator(reach)


def test_without_matplotlib_the_message_names_the_extra(reach, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"Plots need matplotlib.*\[plot\]"):
        BinShareDisplay.from_estimator(reach)
