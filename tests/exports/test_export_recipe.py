"""The manual's recipe, run word for word on other exports than its own."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skherd import SelectionCorrectedEngagement

PAGE = Path(__file__).parents[2] / "docs" / "ads-export.md"
_, READ, _, TIDY, FIT, PIVOT, _ = re.findall(
    r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL
)

pytestmark = pytest.mark.filterwarnings("ignore:Left out as totals")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def real_file(name):
    if "SKHERD_DATA" not in os.environ:
        pytest.skip("SKHERD_DATA is not set.")
    return Path(os.environ["SKHERD_DATA"], name)


def follow_recipe():
    """Return the number of ads, of impressions and of clicks."""
    names = {}
    exec(READ + TIDY + PIVOT, names)
    exec(FIT.replace('"Save today"', "tidy['Text'][0]"), names)
    assert np.isfinite(names["model"].summary()).all(axis=None)
    ads, shown = names["ads"], names["shown"]
    model = SelectionCorrectedEngagement(impressions=shown, content="Text")
    assert np.isfinite(model.fit(ads, ads["Link clicks"]).summary()).all(axis=None)
    return len(ads), ads[shown].to_numpy().sum(), ads["Link clicks"].sum()


@pytest.mark.parametrize("dropped", [[], ["Ad ID"], ["Ad set name"]])
def test_names_that_repeat_and_long_ids_beside_a_totals_row(dropped):
    rng, ad = np.random.default_rng(0), np.arange(12).repeat(4)
    export = pd.DataFrame(
        {
            "Ad set name": [f"Set {i // 4}" for i in ad],
            "Ad name": [f"Ad {i % 4}" for i in ad],
            "Ad ID": (23850000000000101 + ad).astype(str),
            "Text": np.where(ad % 2, "Save today", "Meet the team"),
            "Age": ["18-24", "18-24", "65+", "65+"] * 12,
            "Gender": ["female", "male"] * 24,
            "Impressions": rng.integers(500, 9000, 48),
            "Link clicks": rng.poisson(15, 48),
        }
    ).drop(columns=dropped)
    totals = export[["Impressions", "Link clicks"]].sum()
    pd.concat([totals.to_frame().T, export]).to_csv("export.csv", index=False)
    assert follow_recipe() == (12, *totals)


def test_a_raw_export():
    shutil.copy(real_file("ad_campaign/text breakdown.csv"), "export.csv")
    assert follow_recipe() == (257, 770_113, 4704)


def test_a_raw_export_of_ad_sets():
    export = pd.read_csv(real_file("ad_exports/example_PerfClk_AgeGender.csv"))
    export["Text"] = np.where(export["Ad Set Name"].str.contains("_xPg"), "Long", "Short")
    export.rename(columns={"Link Clicks": "Link clicks"}).to_csv("export.csv", index=False)
    assert follow_recipe() == (13, 38_598, 370)
