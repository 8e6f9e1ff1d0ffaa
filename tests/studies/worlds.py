"""Feeds and exports that break the published estimator's assumptions. They use none of skherd."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

EFFECT = 0.3


def feed(
    seed, n_pages, *, steering=0.0, promotion=0.0, appeal=0.0, viral=False, fads=0.0, n_posts=3000
):
    """Return posts whose attribute ``x`` adds 0.3 per view, and their columns of impressions."""
    rng, keenness = np.random.default_rng(seed), np.linspace(-0.9, 0.9, 5)
    page = np.append(
        np.arange(n_pages), rng.choice(n_pages, n_posts - n_pages, p=rng.dirichlet([3] * n_pages))
    )
    week, charm = rng.integers(26, size=n_posts), rng.normal(size=n_pages)
    fashion = rng.normal(size=(2, 26)) * (fads > 0)
    x = rng.random(n_posts) < expit(charm[page] * (n_pages > 1) + fashion[0, week])
    quality = EFFECT * x + rng.normal(0, 0.3, n_posts)

    tilt = rng.normal(0, 0.5, n_pages)[page] + steering * (x - 0.5) + rng.normal(0, 0.3, n_posts)
    mix = softmax(tilt[:, None] * keenness + rng.normal(0, 0.1, (n_posts, 5)), axis=1)
    fans = rng.lognormal(10, 0.7, n_pages)[page] * np.exp(week / 100)
    reach = 0.3 * fans * np.exp(promotion * quality + rng.normal(0, 0.4, n_posts))
    if viral:
        reach *= np.where(rng.random(n_posts) < 0.02, rng.lognormal(3, 0.8, n_posts), 1)
    shown = rng.poisson(reach[:, None] * mix)
    log_odds = -4.3 + quality + appeal * charm[page] + fads * fashion[1, week]
    likes = rng.binomial(shown, expit(log_odds[:, None] + keenness)).sum(axis=1)
    bins = pd.DataFrame(shown).add_prefix("shown_")
    return bins.assign(page=page, week=week, fans=fans.round(), x=x, likes=likes), list(bins)


def export(seed, n_ads, *, steering, noise):
    """Return ads whose mixes of ten bins barely differ, unless their attribute ``x`` does."""
    rng, keenness = np.random.default_rng(seed), np.linspace(-0.8, 0.8, 10)
    x = rng.permutation(n_ads) % 2
    usual = rng.normal(0, 0.5, 10) + steering * np.outer(x - 0.5, keenness)
    mix = softmax(usual + rng.normal(0, 0.15, (n_ads, 10)), axis=1)
    shown = rng.poisson(rng.lognormal(9, 0.6, (n_ads, 1)) * mix)
    log_odds = -4.5 + EFFECT * x + rng.normal(0, noise, n_ads)
    clicks = rng.binomial(shown, expit(log_odds[:, None] + keenness)).sum(axis=1)
    bins = pd.DataFrame(shown).add_prefix("shown_")
    return bins.assign(x=x, clicks=clicks), list(bins)
