"""Models and helpers that tests, studies and benchmarks share."""

import numpy as np

from skherd import EarlierChoices, EdgeRankRegressor, SelectionCorrectedEngagement

PUBLISHED = {"exposure": "predicted", "within_page": False, "bin_alpha": 0}


def reach_model(feed, **params):
    roles = {"audience": feed.audience, "page": "page", "post_type": "type", "post_age": "age"}
    return EdgeRankRegressor(**roles | params)


def engagement_model(feed, **params):
    roles = {"impressions": feed.impressions, "content": feed.content, "post": "post"}
    return SelectionCorrectedEngagement(**{"first_stage": reach_model(feed)} | roles | params)


def counted(log, **params):
    return EarlierChoices("choice", group="thread", time="time", **params).fit_transform(log)


def stop_pygam_early(monkeypatch):
    import pygam

    gam = pygam.LinearGAM
    monkeypatch.setattr(pygam, "LinearGAM", lambda *a, **k: gam(*a, **k | {"max_iter": 1}))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def covers(summary, truth):
    return ((summary["ci_low"] <= truth) & (truth <= summary["ci_high"])).to_numpy()


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
