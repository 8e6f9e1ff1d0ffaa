import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from skherd import SelectionCorrectedEngagement, pivot_bins
from tests.support import rms

SEES_CLICKS_PER_BIN = np.array([-0.088, 0.069, 0.000, 0.311, -0.013, 0.123])


@pytest.fixture
def ads(real):
    export = real("ad_campaign").frame
    with pytest.warns(UserWarning, match=r"totals: rows \[0\]"):
        wide, shown = pivot_bins(
            export,
            post=["Campaign name", "Ad Set Name", "Text"],
            bins=["Age", "Gender"],
            impressions="Impressions",
            outcomes="Link clicks",
        )
    texts = export.groupby("Text")["Impressions"].sum().sort_values(ascending=False).index
    model = SelectionCorrectedEngagement(
        impressions=shown, content="Text", reference={"Text": texts[0]}, exposure="observed"
    )
    return export[1:], wide, model, texts


def test_the_export_holds_the_stated_answer(ads):
    export, _, _, texts = ads
    export = export[export["Impressions"] > 0]
    clicks = export["Link clicks"].fillna(0)
    X = np.column_stack(
        [
            pd.get_dummies(export["Text"])[texts[1:]],
            pd.get_dummies(export["Age"] + export["Gender"]),
        ]
    )
    outcome = np.column_stack([clicks, (export["Impressions"] - clicks).clip(lower=0)])
    assert_allclose(
        sm.GLM(outcome, X.astype(float), family=sm.families.Binomial()).fit().params[:6],
        SEES_CLICKS_PER_BIN,
        atol=2e-3,
    )


def test_it_finds_the_answer_without_clicks_per_bin(ads):
    _, wide, model, texts = ads
    assert (len(wide), len(model.impressions)) == (257, 21)
    effects = (
        model.fit(wide, wide["Link clicks"])
        .effects(wide, wide["Link clicks"])
        .loc["Text[" + texts[1:] + "]"]
    )
    assert rms(np.log(effects["odds_ratio"]) - SEES_CLICKS_PER_BIN) < 0.03
    assert rms(np.log(effects["uncorrected"]) - SEES_CLICKS_PER_BIN) == pytest.approx(
        0.089, abs=0.002
    )
    assert (expit(model.intercept_) > 0.001).all()
    assert (expit(model.intercept_) < 0.05).all()


def test_without_bin_alpha_the_intercepts_run_off(ads):
    _, wide, model, _ = ads
    assert model.set_params(bin_alpha=0).fit(wide, wide["Link clicks"]).intercept_.min() < -16
