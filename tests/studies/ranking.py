"""Rankings of simulated ads, and of Upworthy's headlines. The simulator uses nothing of skherd."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from skherd import rank_content
from skherd.datasets import fetch_upworthy
from tests.studies.repeat import percent, repeat
from tests.support import header, row

PLAIN = {
    f"{n_ads} ads, {posts}": {"n_ads": n_ads, "n_posts": n_posts}
    for n_ads in (2, 8, 100)
    for posts, n_posts in [("one post each", 1), ("3 posts each", 3)]
}
HARD = {
    "ads barely differ (0.1)": {"spread": 0.1},
    "ads differ greatly (1.0)": {"spread": 1.0},
    "about 3 clicks an ad": {"size": 300},
    "the same, 40 ads that differ greatly": {"size": 300, "spread": 1.0, "n_ads": 40},
    "a million impressions an ad": {"size": 1e6},
    "each ad has its fans (0.3), who see it more": {"taste": 0.3},
    "the same, 3 posts each": {"taste": 0.3, "n_posts": 3},
    "3 shared ad sets (0.5)": {"n_posts": 3, "ad_sets": 0.5},
    "3 posts each, the lucky ones shown more": {"n_posts": 3, "promotion": 2},
}
ROLES = {"impressions": "impressions", "outcome": "clicks"}


def simulate(
    rng, n_ads=8, n_posts=1, spread=0.3, size=20_000, taste=0, ad_sets=0, promotion=0, n_bins=8
):
    """Return an export, and each ad's true rate at the export's mix of bins and ad sets."""
    bins, ads = rng.normal(0, 0.6, n_bins), rng.normal(0, spread, (n_ads, 1, 1))
    fans, sets = rng.normal(0, taste, (n_ads, 1, n_bins)), rng.normal(0, ad_sets, (n_posts, 1))
    luck = rng.normal(0, 0.2 * (n_posts > 1), (n_ads, n_posts, 1))
    # Each ad is steered towards the bins that click, or away, and to some bins at random.
    steering = rng.normal(0, 2, (n_ads, 1, 1)) * bins + rng.normal(0, 1, (n_ads, 1, n_bins))
    mix = np.exp(steering + 2 * fans)
    sizes = size / n_posts * rng.lognormal(promotion * luck, 0.7)
    shown = rng.poisson(sizes * mix / mix.sum(axis=2, keepdims=True))
    typical = logit(0.01) + bins + ads + fans + sets
    ad, post, bin_ = np.indices(shown.shape).reshape(3, -1)
    export = pd.DataFrame(
        {
            "ad": ad,
            "post": post if ad_sets else ad * n_posts + post,
            "bin": bin_,
            "impressions": shown.ravel(),
            "clicks": rng.binomial(shown, expit(typical + luck)).ravel(),
        }
    )
    return export, (expit(typical) * shown.sum(axis=0)).sum(axis=(1, 2)) / shown.sum()


def trial(seed, world):
    rng = np.random.default_rng(seed)
    export, truth = simulate(rng, **world)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Rows with")  # small counts add up by chance
        ranking = rank_content(export, "ad", bins="bin", post="post", random_state=rng, **ROLES)
    truth = truth[ranking.index]
    covered = (ranking["ci_low"] <= truth) & (truth <= ranking["ci_high"])
    return (
        ranking["p_best"],
        truth == truth.max(),
        covered,
        1 - truth / truth.max(),
        ranking["raw_rate"],
    )


def measure(world, n_trials):
    """Return the pick's claimed and real chance, the bands' gap, the coverage and two regrets."""
    p_best, is_best, covered, regret, raw = repeat(trial, n_trials, None, world).transpose(1, 0, 2)
    contends = p_best > 0.05
    bands = np.minimum(5 * p_best[contends], 4).astype(int)
    gap = np.abs(np.bincount(bands, (p_best - is_best)[contends])).sum() / contends.sum()
    raw_regret = regret[np.arange(n_trials), np.nanargmax(raw, axis=1)].mean()
    return (
        p_best[:, 0].mean(),
        is_best[:, 0].mean(),
        gap,
        covered.mean(),
        regret[:, 0].mean(),
        raw_regret,
    )


def split_arms(arms, seed):
    """Rank on half of each arm's views. Return the claimed and the delivered lift, raw and ranked."""
    rng, half = np.random.default_rng(seed), arms["impressions"] // 2
    clicks = rng.hypergeometric(arms["clicks"], arms["impressions"] - arms["clicks"], half)
    first = pd.DataFrame(
        {"test": arms["test"], "arm": arms.index, "impressions": half, "clicks": clicks}
    )
    ranking = rank_content(first, "arm", within="test", random_state=rng, **ROLES).reset_index(
        "test"
    )
    ranking["later"] = (arms["clicks"] - clicks) / (arms["impressions"] - half)
    tests, lifts = ranking.groupby("test"), []
    for claim in ("raw_rate", "rate"):
        winners = ranking.loc[tests[claim].idxmax()].set_index("test")
        lifts += [(winners[key] / tests[key].mean()).mean() - 1 for key in (claim, "later")]
    return lifts


def main():
    for worlds in (PLAIN, HARD):
        header(
            "world",
            "trials",
            "pick's `p_best`",
            "pick is best",
            "gap by band",
            "coverage",
            "regret",
            "raw rate's regret",
        )
        for name, world in worlds.items():
            n_trials = 100 if worlds is HARD else 400 if world["n_ads"] < 100 else 200
            row(name, n_trials, *map(percent, measure(world, n_trials)))
    arms = fetch_upworthy().arms
    lifts = np.mean([split_arms(arms, seed) for seed in range(10)], axis=0).reshape(2, 2)
    header("winner by", "claims", "delivers")
    for name, pair in zip(["`raw_rate`", "`rate`"], lifts, strict=True):
        row(name, *map(percent, pair))
