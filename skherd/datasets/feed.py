"""A simulated feed, in which pages write what suits their audience."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch

from skherd._base.checks import as_generator, check_number
from skherd._base.groups import place_in_run
from skherd._base.typing import Array, Seed

_TYPES = np.array(["app", "link", "photo", "status", "video"], dtype=object)
_TYPE_SHARES = [0.05, 0.25, 0.35, 0.25, 0.10]
_TYPE_REACH = np.array([0.0, 0.1, 0.6, 0.5, 0.3])
_TYPE_APPEAL = np.array([0.0, -0.1, 0.3, 0.1, 0.2])
_CONTENT = ["humor", "price", "emotion", "deal", "question", "holiday"]
_LIKE_EFFECTS = [0.3, -0.25, 0.2, 0.0, -0.1, 0.1]
_COMMENT_EFFECTS = [0.1, -0.1, 0.0, 0.2, 0.5, -0.2]
_DAYS = 330
_POST_LUCK, _DAY_LUCK, _BIN_LUCK = 0.4, 0.3, 0.2  # standard deviations of log impressions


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
    steering: float = 0.0,
    mix_spread: float = 0.0,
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
    steering : float, default=0.0
        How strongly the feed sends a page's posts to the bins that suit their content: each
        attribute multiplies the keenest bin's share by about ``exp(steering)`` or its inverse, in
        turn. A post's total reach stays as it is.
    mix_spread : float, default=0.0
        The standard deviation of each post's own tilt towards keen bins, on the same scale.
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
        ``content_reach``, ``type_reach`` and ``age_reach`` (effects on log impressions), and
        ``expected_impressions`` (before virality).
    """
    if paper_size:
        n_pages, n_posts, max_age, n_bins, n_content = 782, 106_316, 16, 14, 24
    check_number("n_pages", n_pages, minimum=1, integer=True)
    check_number("n_posts", n_posts, minimum=1, integer=True)
    check_number("max_age", max_age, minimum=1, integer=True)
    check_number("n_bins", n_bins, minimum=1, integer=True)
    check_number("n_content", n_content, minimum=1, integer=True)
    check_number("growth", growth, minimum=-0.99)
    check_number("post_shock", post_shock)
    check_number("virality", virality)
    rng = as_generator(random_state)
    keenness = np.linspace(-1, 1, n_bins) if n_bins > 1 else np.zeros(1)
    leaning, appeal = rng.normal(size=(2, n_pages))

    suits_keen = np.resize([-1.0, 1.0], n_content)
    taste = np.outer(leaning, suits_keen) - 0.5
    taste[:, -1] += appeal_bias * appeal
    page, kind, content = _write_posts(rng, n_posts, taste, size_spread)
    shock = rng.normal(0, post_shock, n_posts)
    post, age, day = _follow_posts(rng, n_posts, max_age)

    coef = _true_effects(n_content)
    own_appeal = _TYPE_APPEAL[kind] + page_appeal * appeal[page] + shock
    post_odds = content @ coef.to_numpy() + own_appeal[:, None]
    post_odds[:, 0] += interaction * content[:, :2].prod(axis=1)
    log_odds = post_odds[post].T - 0.05 * age - [[0.0], [2.0]]
    intercept = -5.0 + keenness

    fans = _starting_fans(rng, audience, size_spread, np.outer(keenness, leaning))
    rate = np.log1p(growth) * rng.uniform(0.5, 1.5, fans.shape) / _DAYS
    age_reach = -1.2 * np.log1p(np.arange(max_age))
    post_reach = _TYPE_REACH[kind] + promotion * (post_odds[:, 0] - post_odds[:, 0].mean())
    reach, page = post_reach[post] + age_reach[age], page[post]
    luck = rng.normal(0, _POST_LUCK, n_posts)[post] + rng.normal(0, _DAY_LUCK, len(post))
    luck_variance = _POST_LUCK**2 + _DAY_LUCK**2 + _BIN_LUCK**2
    tilt = steering * (content - 0.5) @ suits_keen
    tilt = (tilt + rng.normal(0, mix_spread, n_posts) if mix_spread else tilt)[post]
    if tilt.any():
        usual = (fans**0.9 * np.exp(0.4 * keenness)[:, None])[:, page]
        reach -= np.log(np.average(np.exp(np.outer(keenness, tilt)), weights=usual, axis=0))

    sizes, shown = {}, {}
    expected, engagement = np.empty((n_bins, len(post))), np.zeros((2, len(post)), dtype=int)
    for d in range(n_bins):
        size = np.ceil(fans[d, page] * np.exp(rate[d, page] * day))
        tie = rng.normal(-1.0 + 0.4 * keenness[d], 0.3, n_pages)[page]
        expected[d] = size**0.9 * np.exp(tie + reach + keenness[d] * tilt)
        noise = luck + rng.normal(0, _BIN_LUCK, len(post)) - luck_variance / 2
        views = rng.poisson(expected[d] * np.exp(noise))
        engaged = rng.binomial(views, expit(intercept[d] + log_odds))
        engagement += engaged
        sizes[f"fans_{d}"] = size.astype(int)
        shown[f"shown_{d}"] = views + np.rint(virality * engaged[0]).astype(int)

    columns = {"page": page, "post": post, "type": _TYPES[kind[post]], "age": age, "day": day}
    columns |= sizes | shown | {name: content[post, j] for j, name in enumerate(coef.index)}
    return Bunch(
        frame=pd.DataFrame(columns | dict(zip(coef, engagement, strict=True)), copy=False),
        audience=list(sizes),
        impressions=list(shown),
        content=coef.index.tolist(),
        coef=coef,
        intercept=intercept,
        content_reach=promotion * coef["likes"],
        type_reach=pd.Series(_TYPE_REACH, _TYPES),
        age_reach=pd.Series(age_reach),
        expected_impressions=expected.T,
    )


def _write_posts(
    rng: np.random.Generator, n_posts: int, taste: Array, spread: float
) -> tuple[Array, Array, Array]:
    """Return each post's page, type and content. Every page writes at least one."""
    n_pages, n_content = taste.shape
    if n_posts < n_pages:
        raise ValueError(f"n_posts must be at least n_pages, {n_pages}, not {n_posts}.")
    activity = rng.lognormal(0, spread / 2, n_pages)
    per_page = 1 + rng.multinomial(n_posts - n_pages, activity / np.sum(activity))
    page = np.repeat(np.arange(n_pages), per_page)
    kind = rng.choice(len(_TYPES), n_posts, p=_TYPE_SHARES)
    return page, kind, (rng.random((n_posts, n_content)) < expit(taste[page])).astype(np.int8)


def _follow_posts(
    rng: np.random.Generator, n_posts: int, max_age: int
) -> tuple[Array, Array, Array]:
    """Return each row's post, age and day. Most posts are followed to the end."""
    days = np.where(rng.random(n_posts) < 0.535, max_age, rng.integers(1, max_age + 1, n_posts))
    post = np.repeat(np.arange(n_posts), days)
    age = place_in_run(post)
    return post, age, rng.integers(_DAYS, size=n_posts)[post] + age


def _true_effects(n_content: int) -> pd.DataFrame:
    names = [*_CONTENT, *(f"topic_{j}" for j in range(len(_CONTENT), n_content))][:n_content]
    effects = {"likes": _LIKE_EFFECTS, "comments": _COMMENT_EFFECTS}
    return pd.DataFrame({y: np.resize(values, n_content) for y, values in effects.items()}, names)


def _starting_fans(rng: np.random.Generator, median: float, spread: float, tilt: Array) -> Array:
    mix = np.exp(tilt + rng.normal(0, 0.4, tilt.shape))
    return median * rng.lognormal(0, spread, tilt.shape[1]) * mix / mix.mean(axis=0)
