"""Effects by bin, and the covariance of the effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from skherd import SelectionCorrectedEngagement
from tests.support import engagement_model


@pytest.fixture(scope="module")
def tidy():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([range(60), [18, 35, 55]], names=["post", "bin"])
    table = table.to_frame(index=False).assign(n=4000)
    table["text"] = np.take([*"abc"], table["post"] % 3)
    log_odds = -4 + 0.4 * table.eval("text == 'b' and bin == 55") + rng.normal(0, 0.1, 180)
    return table.assign(y=rng.binomial(4000, expit(log_odds)))


def fit(table, **params):
    roles = {"impressions": "n", "content": "text", "controls": "bin", "post": "post"}
    return SelectionCorrectedEngagement(**roles | params).fit(table, table["y"])


def test_an_interaction_with_a_control_gives_the_effect_at_each_level(tidy):
    fitted = fit(tidy, interactions=[("text", "bin")])
    assert len(fitted.terms_) == 6
    for age, rows in tidy.groupby("bin"):
        X = sm.add_constant(pd.get_dummies(rows["text"], dtype=float)[["b", "c"]])
        outcome = np.column_stack([rows["y"], rows["n"] - rows["y"]])
        peer = sm.GLM(outcome, X, family=sm.families.Binomial()).fit()
        terms = [f"text[{text}]:bin[{age}]" for text in "bc"]
        assert_allclose(fitted.summary().loc[terms, "coef"], peer.params[1:], atol=1e-7)
        assert_allclose(fitted.predict_rate(rows), peer.predict())
    assert fitted.reference_ == {"text": "a"}
    assert set(fitted.effects()["reference"]) == {"a"}


def test_a_text_that_one_bin_never_saw_is_marked(tidy):
    with pytest.warns(UserWarning, match=r"\['text\[c\]:bin\[18\]'\].*are missing"):
        fitted = fit(tidy.query("text != 'c' or bin != 18"), interactions=[("text", "bin")])
    assert np.isnan(fitted.coef_).tolist() == [False, False, False, True, False, False]


@pytest.mark.parametrize("cluster", ["post", ["post", "bin"]])
def test_the_variance_of_a_contrast_is_that_under_another_reference(tidy, cluster):
    fitted, contrast = fit(tidy, cluster=cluster), np.array([-1, 1])
    assert_allclose(np.diag(fitted.covariance()), fitted.summary()["std_err"] ** 2)
    direct = fit(tidy, cluster=cluster, reference={"text": "b"}).summary().loc["text[c]", "std_err"]
    # Two ways of clustering take the largest of three variances, which no one matrix can match.
    tolerance = 1e-6 if cluster == "post" else 0.1
    assert np.sqrt(contrast @ fitted.covariance() @ contrast) == pytest.approx(
        direct, rel=tolerance
    )


def test_the_covariance_spans_the_outcomes(feed):
    frame = feed.frame.assign(again=feed.frame["likes"])
    covariance = engagement_model(feed).fit(frame, frame[["likes", "again"]]).covariance()
    assert_allclose(covariance.loc["likes", "again"], covariance.loc["likes", "likes"])


def test_under_a_ridge_the_covariance_is_the_posteriors(tidy):
    fitted = fit(tidy, alpha=500.0, controls=None)
    X = np.column_stack([np.ones(180), tidy["text"] == "b", tidy["text"] == "c"])
    rate = fitted.predict_rate(tidy)
    inverse = np.linalg.inv(X.T * (4000 * rate * (1 - rate)) @ X + np.diag([0, 500, 500]))[1:, 1:]
    factors = fitted.covariance().to_numpy() / inverse
    assert_allclose(factors, factors[0, 0], rtol=1e-5)
    assert factors[0, 0] > 1
