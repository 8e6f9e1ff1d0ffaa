import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

from skherd import SelectionCorrectedEngagement, rank_content, tidy_export
from tests.engagement.test_ad_export import SEES_CLICKS_PER_BIN

pytestmark = pytest.mark.filterwarnings("ignore:Left out as totals")

# exp(ranef(glmer(cbind(y, n - y) ~ (1 | ad_set) + (1 | Age:Gender), family = binomial))$ad_set)
LME4 = {
    "Pg_LeadSendLkUKSA": 1.5592,
    "Pg_LkDev75k+_5562": 1.2200,
    "Pg_LkDev75k+_3544": 1.1989,
    "Pg_50kLeadSendLkUKSA": 1.1852,
    "Pg_SeLaneReg": 1.1001,
    "AllPg_75kAccSeLaneReg": 1.0496,
    "Pg_75kAccSeLaneReg": 1.0286,
    "xPg_SendLaneBoth2544hotreg": 0.9396,
    "Pg_75kSeLaneReg": 0.8755,
    "SendLaneB2544hotreg": 0.8741,
    "xPg_SendLane2544_DT": 0.8685,
    "xPg_6txt_SendLane2544": 0.7884,
    "xPg_SendLane2544hotreg": 0.6714,
}
ROLES = {"bins": ["Age", "Gender"], "impressions": "Impressions"}


@pytest.mark.skipif("SKHERD_DATA" not in os.environ, reason="needs the real exports")
def test_13_ad_sets_rank_as_in_lme4():
    export = pd.read_csv(
        Path(os.environ["SKHERD_DATA"], "ad_exports/example_PerfClk_AgeGender.csv")
    )
    rates = rank_content(export, "Ad Set Name", outcome="Clicks (All)", **ROLES)["rate"]
    expected = pd.Series(LME4).add_prefix("ProBook_")
    assert rates.index[[0, -1]].tolist() == expected.index[[0, -1]].tolist()
    assert_allclose(np.exp(logit(rates) - logit(rates).mean())[expected.index], expected, rtol=0.1)


def test_seven_texts(real):
    export = real("ad_campaign").frame
    ranking = rank_content(export, "Text", outcome="Link clicks", post="Ad Set Name", **ROLES)
    assert ranking.index[0].startswith("Only 3% of donors")
    assert ranking["p_best"].iloc[0] > 0.95
    assert ranking[["impressions", "outcomes"]].sum().tolist() == [770_113, 4704]


def test_the_tidy_table_gives_the_logit_that_sees_each_bin(real):
    export = real("ad_campaign").frame
    tidy = tidy_export(
        export, post=["Campaign name", "Ad Set Name", "Text"], outcomes="Link clicks", **ROLES
    )
    texts = tidy.groupby("Text")["Impressions"].sum().sort_values(ascending=False).index
    model = SelectionCorrectedEngagement(
        impressions="Impressions",
        content="Text",
        controls="bin",
        post="post",
        reference={"Text": texts[0]},
    )
    effects = model.fit(tidy, tidy["Link clicks"]).summary().loc["Text[" + texts[1:] + "]"]
    assert_allclose(effects["coef"], SEES_CLICKS_PER_BIN, atol=0.005)
