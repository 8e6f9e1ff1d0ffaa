"""Which ad text wins? From a raw export to a ranking, and then to effects.

Data: Giving What We Can.
"""

from skherd import SelectionCorrectedEngagement, rank_content, tidy_export
from skherd.datasets import fetch_ad_campaign

export = fetch_ad_campaign().frame
export["Text"] = export["Text"].str[:24]  # enough to tell the seven apart
roles = {"bins": ["Age", "Gender"], "impressions": "Impressions"}

ranking = rank_content(
    export,
    "Text",
    outcome="Link clicks",
    post="Ad Set Name",
    spend="Amount spent (USD)",
    random_state=0,
    **roles,
)
print(ranking.drop(columns="noise").round(4).to_string())
print(f"\nThe winner is {ranking.index[0]!r}. Against it, in the same bins:\n")

ad = ["Campaign name", "Ad Set Name", "Text"]
tidy = tidy_export(export, post=ad, outcomes="Link clicks", **roles)
model = SelectionCorrectedEngagement(
    impressions="Impressions",
    content="Text",
    controls="bin",
    post="post",
    reference={"Text": ranking.index[0]},
)
print(model.fit(tidy, tidy["Link clicks"]).effects()[["odds_ratio", "ci_low", "ci_high"]].round(2))
