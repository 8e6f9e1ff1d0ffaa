"""The bias, error and coverage of each choice of exposure and dispersion."""

import numpy as np

from skherd.datasets import make_feed
from tests.studies.repeat import percent, repeat
from tests.support import PUBLISHED, covers, engagement_model, header, rms, row

MODELS = {
    "pooled logit": {"exposure": "pooled", "within_page": False},
    "published": PUBLISHED,
    "default": {},
    '`dispersion="auto"`': {"dispersion": "auto"},
}
FEEDS = {
    "small shocks (0.25)": {"post_shock": 0.25},
    "large shocks (0.5)": {"post_shock": 0.5},
    "small shocks, very uneven pages": {"post_shock": 0.25, "size_spread": 1.5},
    "the feed promotes what does well": {"post_shock": 0.25, "promotion": 0.5},
    "each like brings 30 idle views": {"post_shock": 0.25, "virality": 30},
}


def trial(seed, name):
    feed = make_feed(max_age=4, random_state=seed, **FEEDS[name])
    frame, truth = feed.frame, feed.coef["likes"]
    summaries = [
        engagement_model(feed, **params).fit(frame, frame["likes"]).summary()
        for params in MODELS.values()
    ]
    return [(summary["coef"] - truth, covers(summary, truth)) for summary in summaries]


def measure(name, n_trials, n_jobs=None):
    """Return each model's bias, error and coverage, the first two as RMS over the terms."""
    errors, covered = repeat(trial, n_trials, n_jobs, name).transpose(2, 1, 0, 3)
    return np.array(
        [(rms(e.mean(axis=0)), rms(e), c.mean()) for e, c in zip(errors, covered, strict=True)]
    )


def main():
    header("feed", "model", "bias", "error", "coverage")
    for name in FEEDS:
        for i, (model, (bias, error, coverage)) in enumerate(
            zip(MODELS, measure(name, 100, n_jobs=-1), strict=True)
        ):
            row("" if i else name, model, f"{bias:.3f}", f"{error:.3f}", percent(coverage))
