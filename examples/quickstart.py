"""Both analyses on simulated data, beside the truth and the uncorrected answer."""

import pandas as pd

from skherd import EdgeRankRegressor, SelectionCorrectedEngagement, herding_test, measure_herding
from skherd.datasets import make_feed, make_threads

print("How much do people copy? The chance that a choice copies an earlier one:\n")
tables = {}
for copying in (0.0, 0.3):
    # Each thread has a taste of its own, so its people agree even if nobody copies.
    log = make_threads(2000, 30, copying=copying, taste_spread=0.5, random_state=1).frame
    roles = {"group": log["thread"], "time": log["time"]}
    test = herding_test(log["choice"], random_state=0, **roles)
    table = measure_herding(log["choice"], **roles)[["coef", "ci_low", "ci_high"]]
    tables[copying] = table.assign(test_p=[f"{test.pvalue:.3f}", ""])
print(pd.concat(tables, names=["truth"]).rename(columns={"coef": "estimate"}).round(3))
print("\nat_least holds whatever the threads' tastes. at_most counts those tastes as copying.")

print("\nWhich content works? Each attribute's effect on the log odds of a like:\n")
world = {"steering": 0.5, "promotion": 0.5, "mix_spread": 0.3, "post_shock": 0.25}
feed = make_feed(200, 10_000, random_state=0, **world)
posts = feed.frame
reach = EdgeRankRegressor(audience=feed.audience, page="page", post_type="type", post_age="age")
model = SelectionCorrectedEngagement(
    reach, impressions=feed.impressions, content=feed.content, post="post"
)
table = model.fit(posts, posts["likes"]).summary()[["coef", "ci_low", "ci_high"]]
table.insert(0, "truth", feed.coef["likes"])
# This feed steers posts to bins by their content, so pooling the bins credits content with its
# audience's habits.
table["uncorrected"] = model.set_params(exposure="pooled").fit(posts, posts["likes"]).coef_
print(table.rename(columns={"coef": "estimate"}).round(3))
