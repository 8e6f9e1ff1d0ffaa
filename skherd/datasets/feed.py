"""A simulated feed, in which pages write what suits their audience."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch

from skherd._groups import run_starts, start_of_run
from skherd._typing import Array, Seed
from skherd.resampling.replicates import as_generator

_TYPES = np.array(["app", "link", "photo", "status", "video"], dtype=object)
_TYPE_SHARES = [0.05, 0.25, 0.35, 0.25, 0.10]
_TYPE_REACH = np.array([0.0, 0.1, 0.6, 0.5, 0.3])
_TYPE_APPEAL = np.array([0.0, -0.1, 0.3, 0.1, 0.2])
_CONTENT = ["humor", "price", "emotion", "deal", "question", "holiday"]
_LIKE_EFFECTS = [0.3, -0.25, 0.2, 0.0, -0.1, 0.1]
_COMMENT_EFFECTS = [0.1, -0.1, 0.0, 0.2, 0.5, -0.2]
_DAYS = 330


def make_feed(
    n_pages: int = 60,
    n_posts: int = 3000,
    *,
    max_age: int = 8,
    n_bins: int = 6,
    n_content: int = 4,
    paper_size: bool = False,
    audience: float = 20_000,
    size_spread: float = 1.0,
    growth: float = 0.5,
    post_shock: float = 0.0,
    page_appeal: float = 0.0,
    appeal_bias: float = 0.0,
    interaction: float = 0.0,
    promotion: float = 0.0,
    virality: float = 0.0,
    random_state: Seed = None,
) -> Bunch:
    """Simulate daily impressions, likes and comments of posts.

    Bins differ in how readily they engage, and the feed favours the keen ones. Pages differ in
    their mix of bins and choose their content to suit it, so a pooled logit credits content with
    its audience's habits.

    Parameters
    ----------
    n_pages : int, default=60
        The number of pages.
    n_posts : int, default=3000
        The number of posts in all.
    max_age : int, default=8
        A post has one row for each of up to this many days.
    n_bins : int, default=6
        The number of demographic bins.
    n_content : int, default=4
        The number of yes-or-no content columns.
    paper_size : bool, default=False
        Replace the five sizes above by those of Lee, Hosanagar and Nair: 782 pages, 106,316 posts,
        16 days, 14 bins and 24 content columns, about 1.33 million rows.
    audience : float, default=20000
        The median page's fans in the average bin.
    size_spread : float, default=1.0
        The standard deviation of log page size. Numbers of posts spread half as much.
    growth : float, default=0.5
        How much the average audience grows over the eleven months.
    post_shock : float, default=0.0
        The standard deviation of each post's own log odds of engagement.
    page_appeal : float, default=0.0
        The standard deviation of each page's own log odds of engagement.
    appeal_bias : float, default=0.0
        How strongly well-liked pages favour the last content column.
    interaction : float, default=0.0
        The effect on likes of the first two content columns together, beyond their own.
    promotion : float, default=0.0
        How strongly log reach follows a post's log odds of a like, content included, as when a
        feed promotes what does well.
    virality : float, default=0.0
        The further impressions that each like brings, among people who do not engage.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    Bunch
        ``frame`` has ``page``, ``post``, ``type``, ``age``, ``day``, ``likes``, ``comments``, and
        the columns listed in ``audience``, ``impressions`` and ``content``. The truth is in
        ``coef`` (a DataFrame of content by outcome), ``intercept`` (of likes, per bin),
        ``type_reach`` and ``age_reach`` (effects on log impressions), and
        ``expected_impressions`` (before virality).
    """
    if paper_size:
        n_pages, n_posts, max_age, n_bins, n_content = 782, 106_316, 16, 14, 24
    rng = as_generator(random_state)
    keenness = np.linspace(-1, 1, n_bins) if n_bins > 1 else np.zeros(1)
    leaning, appeal = rng.normal(size=(2, n_pages))

    activity = rng.lognormal(0, size_spread / 2, n_pages)
    page = np.repeat(
        np.arange(n_pages), 1 + rng.multinomial(n_posts - n_pages, activity / activity.sum())
    )
    kind = rng.choice(len(_TYPES), n_posts, p=_TYPE_SHARES)
    taste = np.outer(leaning, np.resize([-1.0, 1.0], n_content)) - 0.5
    taste[:, -1] += appeal_bias * appeal
    content = (rng.random((n_posts, n_content)) < expit(taste[page])).astype(np.int8)
    shock = rng.normal(0, post_shock, n_posts)

    # Most posts are followed to the end; the rest drop out on any day.
    days = np.where(rng.random(n_posts) < 0.535, max_age, rng.integers(1, max_age + 1, n_posts))
    post = np.repeat(np.arange(n_posts), days)
    age = np.arange(len(post)) - start_of_run(run_starts(post))
    day = rng.integers(_DAYS, size=n_posts)[post] + age

    names = [*_CONTENT, *(f"topic_{j}" for j in range(len(_CONTENT), n_content))][:n_content]
    effects = {"likes": _LIKE_EFFECTS, "comments": _COMMENT_EFFECTS}
    coef = pd.DataFrame({y: np.resize(values, n_content) for y, values in effects.items()}, names)
    by_post = (
        content @ coef.to_numpy()
        + (_TYPE_APPEAL[kind] + page_appeal * appeal[page] + shock)[:, None]
    )
    by_post[:, 0] += interaction * content[:, :2].prod(axis=1)
    log_odds = by_post[post].T - 0.05 * age - [[0.0], [2.0]]
    intercept = -5.0 + keenness

    fans = _starting_fans(rng, audience, size_spread, np.outer(keenness, leaning))
    rate = np.log1p(growth) * rng.uniform(0.5, 1.5, fans.shape) / _DAYS
    age_reach = -1.2 * np.log1p(np.arange(max_age))
    reach = (_TYPE_REACH[kind] + promotion * (by_post[:, 0] - by_post[:, 0].mean()))[
        post
    ] + age_reach[age]
    luck = rng.normal(0, 0.4, n_posts)[post] + rng.normal(0, 0.3, len(post))
    variance = 0.4**2 + 0.3**2 + 0.2**2

    row_page = page[post]
    columns = {"page": row_page, "post": post, "type": _TYPES[kind[post]], "age": age, "day": day}
    fan_columns = [f"fans_{d}" for d in range(n_bins)]
    shown_columns = [f"shown_{d}" for d in range(n_bins)]
    expected, engagement = np.empty((n_bins, len(post))), np.zeros((2, len(post)), dtype=int)
    for d in range(n_bins):
        size = np.ceil(fans[d, row_page] * np.exp(rate[d, row_page] * day))
        tie = rng.normal(-1.0 + 0.4 * keenness[d], 0.3, n_pages)[row_page]
        expected[d] = size**0.9 * np.exp(tie + reach)
        noise = luck + rng.normal(0, 0.2, len(post)) - variance / 2
        shown = rng.poisson(expected[d] * np.exp(noise))
        engaged = rng.binomial(shown, expit(intercept[d] + log_odds))
        engagement += engaged
        shown += np.rint(virality * engaged[0]).astype(int)
        columns |= {fan_columns[d]: size.astype(int), shown_columns[d]: shown}
    columns |= {name: content[:, j][post] for j, name in enumerate(names)}
    columns |= dict(zip(effects, engagement, strict=True))
    order = ["page", "post", "type", "age", "day", *fan_columns, *shown_columns, *names, *effects]
    return Bunch(
        frame=pd.DataFrame({name: columns[name] for name in order}, copy=False),
        audience=fan_columns,
        impressions=shown_columns,
        content=names,
        coef=coef,
        intercept=intercept,
        type_reach=pd.Series(_TYPE_REACH, _TYPES),
        age_reach=pd.Series(age_reach),
        expected_impressions=expected.T,
    )


def _starting_fans(rng: np.random.Generator, median: float, spread: float, tilt: Array) -> Array:
    mix = np.exp(tilt + rng.normal(0, 0.4, tilt.shape))
    return median * rng.lognormal(0, spread, tilt.shape[1]) * mix / mix.mean(axis=0)
