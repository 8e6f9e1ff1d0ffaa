"""Predictions for drafts: their intervals, and the order of unseen headlines."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from skherd import EdgeRankRegressor, SelectionCorrectedEngagement
from skherd.datasets import fetch_facebook_metrics, fetch_upworthy
from tests.studies import worlds
from tests.studies.feeds import FEEDS
from tests.studies.repeat import percent, repeat
from tests.support import header, row

WORLDS = {
    "one page, 100 posts": (1, 100, False),
    "20 pages, 1,000 posts, some viral": (20, 1000, True),
    "200 pages, 1,000 posts": (200, 1000, False),
}


def holds(model, drafts, likes):
    bounds = model.predict_interval(drafts)
    return likes.between(bounds["ci_low"], bounds["ci_high"])


def trial(seed, name):
    n_pages, n_posts, viral = WORLDS[name]
    world = FEEDS["does all three"] | {"viral": viral, "n_posts": 3 * n_posts}
    posts, shown = worlds.feed(seed, 1 if n_pages == 1 else 2 * n_pages, **world)
    known = posts[(posts["page"] < n_pages) & (posts["week"] < (9 if n_pages == 1 else 18))]
    later = posts.query("week >= 18")
    stage = EdgeRankRegressor(page="page", audience="fans")
    model = SelectionCorrectedEngagement(stage, impressions=shown, content="x")
    found = holds(model.fit(known, known["likes"]), later[["page", "fans", "x"]], later["likes"])
    return found.groupby(later["page"] >= n_pages).mean().reindex([False, True]).to_numpy()


def simulated(name, n_trials, n_jobs=None):
    """Return the coverage of later posts of known pages, and of new pages."""
    return repeat(trial, n_trials, n_jobs, name).mean(axis=0)


def cosmetics_page(posts):
    """Predict each 50 posts from all earlier ones, from the 200th on. The file is newest first."""
    posts = posts.dropna(subset=["like", "Paid"]).astype({"Category": "category"})[::-1]
    stage = EdgeRankRegressor(audience="Page total likes", post_type="Type", covariates="Paid")
    model = SelectionCorrectedEngagement(
        stage, impressions="Lifetime Post Total Impressions", content="Category"
    )
    found = []
    for start in range(200, len(posts), 50):
        known, later = posts[:start], posts[start : start + 50]
        later = later[later["Type"].isin(known["Type"])]
        found.append(holds(model.fit(known, known["like"]), later, later["like"]))
    return pd.concat(found).mean()


def ordered_pairs(arms, vectorizer=None):
    """Return the share of later pairs of unseen headlines, within a test, that are put in order."""
    known = arms[arms["test_week"] <= 201443]
    later = arms[~arms["headline"].isin(known["headline"])]
    model = SelectionCorrectedEngagement(
        impressions="impressions", text="headline", vectorizer=vectorizer, controls="test"
    ).fit(known, known["clicks"])
    later = later.assign(guess=model.predict_rate(later), rate=later.eval("clicks / impressions"))
    pairs = later.merge(later, on="test").query("rate_x > rate_y")
    return np.mean(np.sign(pairs["guess_x"] - pairs["guess_y"]) + 1) / 2


def main():
    header("trained on", "covers later posts", "covers posts of new pages")
    for name in WORLDS:
        row(
            name, *("" if np.isnan(share) else percent(share) for share in simulated(name, 100, -1))
        )
    row("the real cosmetics page", percent(cosmetics_page(fetch_facebook_metrics().frame)), "")
    header("vectorizer", "pairs in order")
    for name, vectorizer in {"default": None, "words": CountVectorizer(binary=True)}.items():
        row(name, percent(ordered_pairs(fetch_upworthy().arms, vectorizer)))
