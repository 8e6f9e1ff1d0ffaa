"""The default content effects, on feeds and exports that react to content."""

from itertools import product

import numpy as np

from skherd import EdgeRankRegressor, SelectionCorrectedEngagement
from tests.studies import worlds
from tests.studies.repeat import percent, repeat
from tests.support import PUBLISHED, header, row

FEEDS = {
    "steers": {"steering": 0.7},
    "promotes": {"promotion": 0.7},
    "has well-liked pages": {"appeal": 0.4},
    "does all three": {"steering": 0.7, "promotion": 0.7, "appeal": 0.4},
}
PAGES = [1, 8, 19, 20, 200]
FADS = {
    "default": {},
    '`dispersion="auto"`': {"dispersion": "auto"},
    '`cluster=["page", "week"]`': {"cluster": ["page", "week"]},
    'the same, `dispersion="auto"`': {"cluster": ["page", "week"], "dispersion": "auto"},
    '`controls="week"`': {"controls": "week"},
    'the same, with `dispersion="auto"`': {"controls": "week", "dispersion": "auto"},
}


def holds(effects, low, high, truth):
    return effects[low] <= np.exp(truth) <= effects[high]


def feed_trial(seed, n_pages, world, params):
    posts, shown = worlds.feed(seed, n_pages, **world)
    stage = EdgeRankRegressor(page="page", audience="fans")
    model = SelectionCorrectedEngagement(stage, impressions=shown, content="x", **params)
    effects = model.fit(posts, posts["likes"]).effects().loc["x"]
    found = [model.coef_[0] - worlds.EFFECT, holds(effects, "ci_low", "ci_high", worlds.EFFECT)]
    if "reach_ratio" in effects:
        on_reach = world.get("promotion", 0) * worlds.EFFECT
        found.append(holds(effects, "reach_low", "reach_high", on_reach))
        found.append(holds(effects, "total_low", "total_high", on_reach + worlds.EFFECT))
    return found


def measure_feed(n_pages, world, n_trials, n_jobs=None, **params):
    """Return the bias, and the coverage per view, on reach and in all."""
    return repeat(feed_trial, n_trials, n_jobs, n_pages, world, params).mean(axis=0)


def export_trial(seed, n_ads, steering, noise):
    ads, shown = worlds.export(seed, n_ads, steering=steering, noise=noise)
    model = SelectionCorrectedEngagement(impressions=shown, content="x").fit(ads, ads["clicks"])
    return holds(model.effects().loc["x"], "ci_low", "ci_high", worlds.EFFECT)


def measure_export(n_ads, steering, noise, n_trials, n_jobs=None):
    return repeat(export_trial, n_trials, n_jobs, n_ads, steering, noise).mean()


def main():
    header("the feed", "viral posts", "pages", "bias", "covers per view", "on reach", "in all")
    for (name, world), viral, n_pages in product(FEEDS.items(), [False, True], PAGES):
        bias, *covered = measure_feed(n_pages, world | {"viral": viral}, 300, -1)
        row(name, "yes" if viral else "no", n_pages, f"{bias:+.3f}", *map(percent, covered))
    header("the feed", "published estimator's bias", "its coverage")
    for name, world in FEEDS.items():
        bias, covered = measure_feed(200, world, 100, -1, **PUBLISHED)
        row(name, f"{bias:+.3f}", percent(covered))
    sizes = [8, 16, 40, 200]
    header("steering", "ads' own noise", *(f"{n_ads} ads" for n_ads in sizes))
    for steering, noise in product([0, 0.5, 1.5], [0, 0.2]):
        row(steering, noise, *(percent(measure_export(n, steering, noise, 300, -1)) for n in sizes))
    header("with fads", "coverage")
    for name, params in FADS.items():
        row(name, percent(measure_feed(40, {"fads": 0.15}, 200, -1, **params)[1]))
