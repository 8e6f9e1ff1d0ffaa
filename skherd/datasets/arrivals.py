"""Simulated threads that grow among people who wake and sleep."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr
from sklearn.utils import Bunch

from skherd._base.checks import as_generator, check_number, check_option
from skherd._base.typing import Array, Seed

_MINUTES = np.arange(24 * 60 + 1) / 60
_LAST_AWAKE = 0.05
_REPLY_HOURS = 0.5
_FADING_HOURS = 6.0


def make_arrivals(
    n_threads: int = 100,
    *,
    model: str = "classic",
    market: int = 200,
    innovation: float = 0.01,
    imitation: float = 0.08,
    wake: float = 7.0,
    sleep: float = 23.0,
    habit_spread: float = 2.0,
    cycle: ArrayLike | None = None,
    appeal_spread: float = 0.0,
    hours: float = 48.0,
    random_state: Seed = None,
) -> Bunch:
    """Simulate, event by event, threads that people join only while they are awake.

    Parameters
    ----------
    n_threads : int, default=100
        The number of threads. They are posted at random times in one week.
    model : {"classic", "fading"}, default="classic"
        In "classic", each person who has not yet joined does so at the rate ``innovation +
        imitation * X / market``, where ``X`` have. In "fading", people come at the rate ``market *
        innovation``, and each brings replies at the rate ``imitation``, which halves in the next
        20 minutes or so. Both rates then fade, as ``1 / (1 + age / 6 hours) ** 2``.
    market : int, default=200
        The number of people who can join each thread.
    innovation : float, default=0.01
        Per hour, on average over the day.
    imitation : float, default=0.08
        Per hour, on average over the day. In "fading", replies die out only if it is below 2 or so.
    wake : float, default=7.0
        The hour at which people wake, on average.
    sleep : float, default=23.0
        The hour at which they go to sleep. One in twenty is up at any hour.
    habit_spread : float, default=2.0
        The standard deviation of those hours, between people and between days.
    cycle : array-like, optional
        How active people are at evenly spaced times from midnight, in place of the three above.
    appeal_spread : float, default=0.0
        The standard deviation of the logarithm of each thread's own factor on ``innovation``.
    hours : float, default=48.0
        How long each thread is watched.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    Bunch
        ``frame`` has ``thread`` and ``time``, in time order. ``posted`` has each thread's start,
        and ``until`` the age to which it was watched. The truth is in ``innovation``,
        ``imitation``, ``market`` and ``cycle``: the share of people awake at each hour, over its
        mean.
    """
    check_option("model", model, ["classic", "fading"])
    check_number("n_threads", n_threads, minimum=1, integer=True)
    check_number("market", market, minimum=1, integer=True)
    rates = {"innovation": innovation, "imitation": imitation, "hours": hours}
    for name, value in (rates | {"habit_spread": habit_spread}).items():
        check_number(name, value)
    awake = _share_awake(wake, sleep, habit_spread) if cycle is None else _by_minute(cycle)
    rng, cycle = as_generator(random_state), awake / awake.mean()
    starts = np.sort(rng.uniform(0, 7 * 24, n_threads))
    own = innovation * rng.lognormal(0, appeal_spread, n_threads)
    if model == "classic":
        joined = np.arange(market)
        joining = (market - joined) * (own[:, None] + imitation * joined / market)
        thread, ages = _fill_markets(starts, cycle, joining, hours, rng)
    else:
        thread, ages = _branch(starts, cycle, market * own, imitation, hours, rng)
    posted = pd.Timestamp("2026-01-05") + pd.to_timedelta(starts, unit="h")
    time = posted[thread] + pd.to_timedelta(ages, unit="h")
    return Bunch(
        frame=pd.DataFrame({"thread": thread, "time": time}).sort_values("time", ignore_index=True),
        posted=pd.Series(posted, pd.RangeIndex(n_threads, name="thread"), name="posted"),
        until=pd.Timedelta(hours=hours),
        innovation=innovation,
        imitation=imitation,
        market=market,
        cycle=pd.Series(cycle, pd.Index(_MINUTES[:-1], name="hour"), name="cycle"),
    )


def _share_awake(wake: float, sleep: float, spread: float) -> Array:
    """Return the share of people awake in each minute of the day."""
    since_waking = (_MINUTES[:-1] - wake) % 24 + np.array([[-24], [0], [24]])
    day, spread = (sleep - wake) % 24 or 24, max(spread, 1e-9)
    regular = (ndtr(since_waking / spread) - ndtr((since_waking - day) / spread)).sum(axis=0)
    return _LAST_AWAKE + (1 - _LAST_AWAKE) * regular


def _by_minute(cycle: ArrayLike) -> Array:
    values = np.asarray(cycle, dtype=float)
    if values.ndim != 1 or not len(values) or not (values > 0).all():
        raise ValueError(f"cycle must be a list of positive numbers, not {cycle!r:.80}.")
    return np.interp(_MINUTES[:-1], np.arange(len(values)) * 24 / len(values), values, period=24)


def _fill_markets(
    starts: Array, cycle: Array, rates: Array, hours: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw the waits in waking time, which runs as fast as the cycle, and map them to the clock."""
    waking = np.append(0, cycle.cumsum() / 60)
    begun = starts // 24 * 24 + np.interp(starts % 24, _MINUTES, waking)
    waits = rng.standard_exponential(rates.shape) / np.maximum(rates, 1e-12)
    days, rest = np.divmod(begun[:, None] + waits.cumsum(axis=1), 24)
    ages = 24 * days + np.interp(rest, waking, _MINUTES) - starts[:, None]
    return np.nonzero(ages <= hours)[0], ages[ages <= hours]


def _branch(
    starts: Array, cycle: Array, rate: Array, replies: float, hours: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw each generation as if all were awake, and keep each event by its chance of happening."""
    thread = np.arange(len(starts)).repeat(rng.poisson(cycle.max() * rate * _FADING_HOURS))
    ages, interest = _FADING_HOURS * rng.pareto(1, len(thread)), np.ones(len(thread))
    generations = [(thread[:0], ages[:0])]
    while len(thread):
        minute = ((starts[thread] + ages) % 24 * 60).astype(int)
        happens = (ages <= hours) & (cycle.max() * rng.random(len(ages)) < cycle[minute] * interest)
        thread, ages = thread[happens], ages[happens]
        generations.append((thread, ages))
        children = rng.poisson(cycle.max() * replies * _REPLY_HOURS, len(thread))
        thread = thread.repeat(children)
        ages = ages.repeat(children) + rng.exponential(_REPLY_HOURS, len(thread))
        interest = (1 + ages / _FADING_HOURS) ** -2
    threads, all_ages = zip(*generations, strict=True)
    return np.concatenate(threads), np.concatenate(all_ages)
