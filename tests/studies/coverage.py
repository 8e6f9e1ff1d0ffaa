"""How often 95% intervals for content effects hold the truth."""

import warnings

from sklearn.exceptions import FitFailedWarning

from skherd import bootstrap
from skherd.datasets import make_feed
from tests.studies.repeat import percent, repeat
from tests.support import covers, engagement_model, header, row

FEEDS = {
    "60 pages of very uneven size": {"n_pages": 60, "n_posts": 1200, "size_spread": 1.5},
    "8 pages that differ in appeal": {"n_pages": 8, "n_posts": 400, "page_appeal": 0.5},
    "one page": {"n_pages": 1, "n_posts": 300},
    "200 pages": {"n_pages": 200, "n_posts": 3000},
}


def trial(seed, name, n_resamples):
    feed = make_feed(max_age=4, n_bins=4, post_shock=0.5, random_state=seed, **FEEDS[name])
    frame, truth, model = feed.frame, feed.coef["likes"], engagement_model(feed)
    jackknife = model.fit(frame, frame["likes"]).summary()
    with warnings.catch_warnings(action="ignore", category=FitFailedWarning):
        result = bootstrap(
            model, frame, frame["likes"], n_resamples=n_resamples, random_state=seed, progress=False
        )
    resampled = result.summary()
    percentile = result.samples.quantile([0.025, 0.975]).T.set_axis(["ci_low", "ci_high"], axis=1)
    covered = [covers(table, truth) for table in (jackknife, resampled, percentile)]
    return [*covered, resampled["std_err"] / jackknife["std_err"]]


def measure(name, n_trials, n_resamples, n_jobs=None):
    """Return the three coverages, and the mean ratio of the two standard errors."""
    return repeat(trial, n_trials, n_jobs, name, n_resamples).mean(axis=(0, 2))


def main():
    header(
        "feed",
        "`summary()`",
        "`bootstrap`",
        "plain percentiles",
        "bootstrap's error / `summary()`'s",
    )
    for name in FEEDS:
        *shares, ratio = measure(name, 75, 50, n_jobs=-1)
        row(name, *map(percent, shares), f"{ratio:.2f}")
