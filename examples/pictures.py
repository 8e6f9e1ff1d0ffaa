"""Draw each kind of plot into a folder: python examples/pictures.py [folder]."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from skherd import (
    BassRegressor,
    EdgeRankRegressor,
    HerdingClassifier,
    SelectionCorrectedEngagement,
    count_arrivals,
    measure_herding,
    rank_content,
)
from skherd.datasets import fetch_ad_campaign, fetch_facebook_contest, make_feed, make_threads
from skherd.plots import (
    BinShareDisplay,
    CopyingDisplay,
    EffectsDisplay,
    GoodnessDisplay,
    GrowthDisplay,
    RankingDisplay,
    ReachDisplay,
    ThreadDisplay,
)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/pictures")
folder.mkdir(parents=True, exist_ok=True)

world = {"steering": 0.5, "promotion": 0.5, "mix_spread": 0.3, "post_shock": 0.25}
feed = make_feed(200, 10_000, random_state=0, **world)
posts, y = feed.frame, feed.frame["likes"]
reach = EdgeRankRegressor(audience=feed.audience, page="page", post_type="type", post_age="age")
model = SelectionCorrectedEngagement(reach, impressions=feed.impressions, content=feed.content)
EffectsDisplay.from_estimator(model.fit(posts, y), posts, y).figure_.savefig(folder / "effects.png")

figure, axes = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
for ax, kind in zip(axes.flat, ["audience", "post_age", "post_type"], strict=False):
    ReachDisplay.from_estimator(model.first_stage_, kind, bins=["shown_0", "shown_5"], ax=ax)
BinShareDisplay.from_estimator(model.first_stage_, ax=axes[1, 1])
figure.savefig(folder / "reach.png", dpi=85)

logs = {
    votes: make_threads(2000, 30, copying=copying, taste_spread=0.5, random_state=seed).frame
    for seed, (votes, copying) in enumerate({"hidden": 0, "shown": 0.3}.items())
}
log = pd.concat(logs, names=["votes"]).reset_index()
roles = {"group": log[["votes", "thread"]], "time": log["time"], "by": log["votes"]}
figure, ax = plt.subplots(figsize=(6.4, 3), layout="constrained")
CopyingDisplay(measure_herding(log["choice"], **roles)).plot(ax)
figure.savefig(folder / "copying.png")

contest = fetch_facebook_contest(coding="published")
figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for ax, name in zip(axes, ["random", "global", "local"], strict=True):
    herding = HerdingClassifier(name, epsilon="shared").fit(contest.counts, contest.target)
    GoodnessDisplay.from_estimator(herding, contest.counts, contest.target, ax=ax)
figure.savefig(folder / "goodness.png", dpi=85)

contest = fetch_facebook_contest()
herding = HerdingClassifier("local").fit(contest.counts, contest.target)
display = ThreadDisplay.from_estimator(herding, contest.counts, contest.target, random_state=0)
display.figure_.savefig(folder / "thread.png")

roles = {"impressions": "Impressions", "outcome": "Link clicks", "bins": ["Age", "Gender"]}
export = fetch_ad_campaign().frame[1:]  # without its totals row
ranking = rank_content(export, "Text", post="Ad Set Name", random_state=0, **roles)
figure, ax = plt.subplots(figsize=(9, 3.5), layout="constrained")
RankingDisplay.from_ranking(ranking, ax=ax)
figure.savefig(folder / "ranking.png")

time = pd.Timestamp("2018-07-09") + pd.to_timedelta(contest.frame["time"], unit="s")
lead, until = pd.Timedelta(hours=30), pd.Timedelta(hours=72)
early = count_arrivals(time, until=lead)
fading = BassRegressor().fit(early, early["arrivals"])
steps = count_arrivals(time, until=until)
growth = GrowthDisplay.from_estimator(fading, steps, until, lead=lead, random_state=0)
growth.figure_.savefig(folder / "growth.png")
print(f"The pictures are in {folder}.")
