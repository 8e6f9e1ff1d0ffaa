"""Terms that the data cannot estimate are marked or refused, and the rest are unharmed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skherd import SelectionCorrectedEngagement
from tests.support import engagement_model


def fit(table, **roles):
    return SelectionCorrectedEngagement(impressions="n", **roles).fit(table, table["y"])


@pytest.fixture(params=[1, 130], ids=["small", "large"])
def frame(request, feed):
    """The feed's rows, and enough copies of them to take the route for large data."""
    assert len(feed.frame) * 130 > 200_000
    return feed.frame.loc[feed.frame.index.repeat(request.param)]


def test_content_without_engagement_is_marked_and_the_rest_goes_on(feed, frame):
    frame = frame.assign(likes=frame["likes"] * (1 - frame["deal"]))
    model, rest = engagement_model(feed, exposure="observed", bin_alpha=5), frame.query("deal == 0")
    with pytest.warns(UserWarning, match=r"\['deal'\] on 'likes' has no finite estimate"):
        summary = model.fit(frame, frame["likes"]).summary()
    assert_allclose(summary.loc["deal"], [-np.inf, np.inf, -np.inf, np.inf, np.nan])
    assert 0 < model.predict(frame.query("deal == 1")).sum() < 10
    model.set_params(content=feed.content[:3]).fit(rest, rest["likes"])
    assert_allclose(summary["coef"][:3], model.coef_, atol=1e-5)


@pytest.mark.parametrize(
    ("deal", "message"),
    [
        (1, "'deal' is constant.*Drop it"),
        (lambda f: f["humor"] - 0.3 * f["price"], r"'deal' is collinear with \['humor', 'price'\]"),
        (lambda f: f["page"] % 2, "'deal' is constant within each 'page'.*within_page=False"),
        (lambda f: f["page"] + 0.5 * f["age"], r"collinear with the controls \['age', 'page'\]"),
    ],
)
def test_collinear_content_is_refused(feed, frame, deal, message):
    with pytest.raises(ValueError, match=message):
        engagement_model(feed, exposure="observed").fit(frame.assign(deal=deal), frame["likes"])


@pytest.mark.parametrize(("n_posts", "n_days"), [(30, 10), (200, 60), (3000, 1500)])
def test_collinearity_is_found_against_all_controls_together(n_posts, n_days):
    rng, post, age = (
        np.random.default_rng(0),
        np.arange(n_posts).repeat(8),
        np.tile(range(8), n_posts),
    )
    table = pd.DataFrame({"post": post, "day": rng.integers(n_days, size=n_posts)[post] + age})
    table = table.assign(age=1.0 * age, n=2000, y=rng.binomial(2000, 0.02, len(post)))
    with pytest.raises(ValueError, match=r"'age' is collinear with the controls \['post', 'day'\]"):
        fit(table, content="age", controls=["post", "day"], post="post")


@pytest.mark.parametrize("silent", "abc")
def test_the_default_reference_has_engagement(silent):
    others = [level for level in "abc" if level != silent]
    texts = np.repeat([*others, silent], 3)
    table = pd.DataFrame({"n": 1000, "text": texts, "y": [9, 10, 11, 19, 20, 21, 0, 0, 0]})
    with pytest.warns(UserWarning, match="no finite estimate"):
        model = fit(table, content="text")
    effects = model.effects()
    assert model.reference_ == {"text": others[0]}
    assert (effects["reference"] == others[0]).all()
    assert effects.loc[f"text[{others[1]}]", "odds_ratio"] == pytest.approx(2 * 0.99 / 0.98)
    assert effects.loc[f"text[{silent}]", "odds_ratio"] == 0


def test_a_named_reference_without_engagement_makes_the_others_infinite():
    table = pd.DataFrame({"n": 1000, "text": list("aabbcc"), "y": [0, 0, 9, 11, 19, 21]})
    with pytest.warns(UserWarning, match=r"\['text\[b\]', 'text\[c\]'\].*no finite estimate"):
        assert fit(table, content="text", reference={"text": "a"}).coef_.tolist() == [np.inf] * 2


def test_the_default_reference_has_more_than_one_cluster():
    y = np.random.default_rng(0).poisson([20] * 31 + [40] * 30)
    table = pd.DataFrame({"n": 1000, "kind": ["Link"] + ["Photo"] * 30 + ["Video"] * 30, "y": y})
    model = fit(table, content="kind")
    with pytest.warns(UserWarning, match=r"\['kind\[Link\]'\] is infinite"):
        effects = model.effects(table, y)
    assert model.reference_ == {"kind": "Photo"}
    assert effects.loc["kind[Video]", "ci_low"] > 1.5
    # With one bin, there is nothing to correct.
    assert_allclose(effects["uncorrected"], effects["odds_ratio"])


@pytest.mark.parametrize("exposure", ["auto", "observed", "predicted"])
def test_the_uncorrected_effect_differs_by_the_bins_alone(feed, exposure):
    # Under a huge penalty the bins are as one, whatever else the feed does.
    frame, model = feed.frame, engagement_model(feed, exposure=exposure, bin_alpha=1e13)
    effects = model.fit(frame, frame["likes"]).effects(frame, frame["likes"])
    assert_allclose(effects["uncorrected"], effects["odds_ratio"], rtol=1e-4)


@pytest.mark.parametrize("ids", [[1, 2, 3, 4], [501, 502, 507, 509], [3, 17, 40, 41]])
def test_integer_labels_do_not_silently_become_a_slope(ids):
    rng = np.random.default_rng(0)
    level = rng.integers(4, size=200)
    y = rng.binomial(5000, expit(np.array([-4, -3.5, -4.2, -3.8])[level]))
    table = pd.DataFrame({"n": 5000, "version": np.take(ids, level), "y": y})
    with pytest.warns(UserWarning, match="'version'.*gets one slope.*astype"):
        fit(table, content="version")


def test_an_integer_amount_is_a_slope_without_a_word():
    rng = np.random.default_rng(0)
    words = rng.poisson(8, 500)
    table = pd.DataFrame(
        {"n": 5000, "words": words, "y": rng.binomial(5000, expit(-4 + words / 50))}
    )
    assert fit(table, content="words").coef_[0] == pytest.approx(0.02, abs=0.005)
