"""Which ad text works? From a raw export, without seeing clicks per age and gender.

Data: Giving What We Can.
"""

import numpy as np

from skherd import SelectionCorrectedEngagement, pivot_bins
from skherd.datasets import fetch_ad_campaign

export = fetch_ad_campaign().frame
ads, shown = pivot_bins(
    export,
    post=["Campaign name", "Ad Set Name", "Text"],
    bins=["Age", "Gender"],
    impressions="Impressions",
    outcomes="Link clicks",
)
texts = export.groupby("Text")["Impressions"].sum().sort_values(ascending=False).index
model = SelectionCorrectedEngagement(
    impressions=shown, content="Text", reference={"Text": texts[0]}
)
effects = model.fit(ads, ads["Link clicks"]).effects(ads, ads["Link clicks"])

# The export also has clicks per bin, and a logit that sees them gives these log odds.
answer = np.array([-0.088, 0.069, 0.000, 0.311, -0.013, 0.123])
table = np.log(
    effects.loc["Text[" + texts[1:] + "]", ["odds_ratio", "ci_low", "ci_high", "uncorrected"]]
)
table = table.rename(columns={"odds_ratio": "corrected"}).set_axis(texts[1:].str[:30])
print(f"Log odds of a click, against the most shown text:\n{table.assign(answer=answer).round(3)}")
for column in ("corrected", "uncorrected"):
    distance = np.sqrt(np.mean((table[column] - answer) ** 2))
    print(f"RMS distance from the answer, {column}: {distance:.3f}")
rates = model.bin_rates()["rate"]
print(f"The bins' click rates run from {rates.min():.2%} to {rates.max():.2%}.")
