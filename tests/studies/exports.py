"""The correction on real ad exports, against a logit that sees the outcomes in each bin.

The ads are split at random into two halves, which makes an attribute. SKHERD_DATA names the folder.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

from skherd import SelectionCorrectedEngagement
from tests.support import header, rms, row

CAMPAIGN = (
    "ad_campaign/text breakdown.csv",
    ["Campaign name", "Ad Set Name", "Text"],
    ["Age", "Gender"],
)
DEVICES = "ad_exports/Example_AdsView_Region.csv", ["Ad Name"], ["Impression Device"]
PEOPLE = "ad_exports/example_PerfClk_AgeGender.csv", ["Ad Set Name"], ["Age", "Gender"]
TASKS = {
    "257 ads, split by text": (*CAMPAIGN, "Impressions", "Link clicks", "Text"),
    "the same, by campaign": (*CAMPAIGN, "Impressions", "Link clicks", "Campaign name"),
    "the same, by ad set": (*CAMPAIGN, "Impressions", "Link clicks", "Ad Set Name"),
    "155 ads by device, link clicks": (*DEVICES, "Reach", "Link Clicks", "Ad Name"),
    "the same, reactions": (*DEVICES, "Reach", "Post Reactions", "Ad Name"),
    "13 ad sets by age and gender, clicks": (*PEOPLE, "Impressions", "Clicks (All)", "Ad Set Name"),
}
MODELS = {"pooled": {"exposure": "pooled"}, "`bin_alpha=1`": {"bin_alpha": 1}, "default": {}}


def sees_each_bin(cells):
    cells = cells[(cells["n"] > 0) & (cells.groupby("bin")["y"].transform("sum") > 0)]
    X = np.column_stack([cells["x"], pd.get_dummies(cells["bin"])]).astype(float)
    outcome = np.column_stack([cells["y"], (cells["n"] - cells["y"]).clip(lower=0)])
    return sm.GLM(outcome, X, family=sm.families.Binomial()).fit().params[0]


def measure(name, n_splits):
    """Return each model's RMS distance from the answer, in log odds."""
    file, post, bins, shown, outcome, split_by = TASKS[name]
    export = pd.read_csv(Path(os.environ["SKHERD_DATA"], file)).dropna(subset=bins)
    export = export.assign(
        bin=export[bins].agg(" ".join, axis=1), n=export[shown], y=export[outcome]
    )
    cells = export.groupby([*post, "bin"], as_index=False)[["n", "y"]].sum()
    wide = cells.pivot(index=post, columns="bin", values="n").fillna(0)
    totals, units, errors = cells.groupby(post)["y"].sum(), cells[split_by].unique(), []
    for seed in range(n_splits):
        half = np.random.default_rng(seed).permutation(np.array(units))[: len(units) // 2]
        answer = sees_each_bin(cells.assign(x=cells[split_by].isin(half)))
        ads = wide.assign(x=wide.index.get_level_values(split_by).isin(half))
        models = (
            SelectionCorrectedEngagement(impressions=list(wide), content="x", **params)
            for params in MODELS.values()
        )
        errors.append([model.fit(ads, totals).coef_[0] - answer for model in models])
    return [rms(column) for column in np.transpose(errors)]


def geometric_mean(errors):
    return np.exp(np.log(errors).mean(axis=0))


def main():
    header("export", *MODELS)
    errors = [measure(name, 100) for name in TASKS]
    for name, found in [
        *zip(TASKS, errors, strict=True),
        ("geometric mean", geometric_mean(errors)),
    ]:
        row(name, *(f"{error:.3f}" for error in found))
