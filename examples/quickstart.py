"""Both analyses on simulated data, beside the truth and the uncorrected answer."""

import pandas as pd

from skherd import (
    EarlierChoices,
    EdgeRankRegressor,
    HerdingClassifier,
    SelectionCorrectedEngagement,
    herding_test,
)
from skherd.datasets import make_feed, make_threads

print("Are people copying each other? The share of choices that copy an earlier one:\n")
rows = {}
for copying in (0.0, 0.3):
    threads = make_threads(1000, 40, copying=copying, n_questions=10, random_state=0)
    log = threads.frame
    seen = EarlierChoices("choice", time="time", group="thread", keep="question").fit_transform(log)
    corrected = HerdingClassifier(covariates="question").fit(seen, log["choice"])
    # Threads on one question agree with each other, which passes for copying if it is ignored.
    uncorrected = HerdingClassifier().fit(seen.drop(columns="question"), log["choice"])
    test = herding_test(
        log["choice"],
        group=log["thread"],
        time=log["time"],
        baseline=log["question"],
        random_state=0,
    )
    rows["people copy" if copying else "nobody copies"] = {
        "truth": threads.history_weight,
        "estimate": corrected.history_weight_,
        **corrected.summary().loc["history_weight", ["ci_low", "ci_high"]],
        "uncorrected": uncorrected.history_weight_,
        "test's p": test.pvalue,
    }
print(pd.DataFrame(rows).T.round(3))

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
