"""Threads with a known chance of copying, simulated without any of the package's code."""

import numpy as np
import pandas as pd
from scipy.special import softmax


def log_appeal(rng, tastes, shape):
    """Draw tastes around classes of unequal appeal, as real ones are."""
    usual = np.linspace(1, 0, shape[1])
    if tastes == "none":
        return np.zeros(shape)
    if tastes == "Dirichlet":
        return np.log(rng.gamma(2 * shape[1] ** 0.5 * softmax(usual), size=shape) + 1e-300)
    if tastes == "logit-normal":
        return usual + rng.normal(0, 0.7, shape)
    assert tastes == "two-humped"
    camp = rng.choice([-0.6, 0.6], (shape[0], 1)) * (-1) ** np.arange(shape[1])
    return usual + camp + rng.normal(0, 0.15, shape)


def simulate(
    seed,
    copying,
    *,
    n_threads=400,
    length=30,
    n_classes=2,
    tastes="logit-normal",
    per_question=1,
    stars=False,
    own_options=False,
    fewest_options=None,
    tie=1,
    window=None,
    trend=0.0,
    calendar=0.0,
    people=None,
    rule="local",
):
    """Return a log in which each event copies with the given chance.

    ``length`` may be a range, drawn log-uniformly. ``trend`` moves the log odds from plus to minus
    so much over 30 positions, and ``calendar`` swings them twice while threads come and go.
    ``people`` is "panel" (the same, in the same order), "passers-by" (a few hundred, at random) or
    "crowd" (who also come back to a thread, and then mostly repeat themselves). ``rule`` says what
    is copied: a random earlier event ("local"), the same with a chance that grows ("global"), or
    the "majority". With ``fewest_options``, each question offers from so many classes to all.
    """
    rng = np.random.default_rng(seed)
    low, high = (length, length) if np.isscalar(length) else length
    sizes = np.sort(np.rint(np.exp(rng.uniform(np.log(low), np.log(high), n_threads))))[::-1]
    question = rng.permutation(n_threads) // per_question
    tilt = np.linspace(1, -1, n_classes) / (1 if stars else 2)
    if stars:
        appeal = np.exp(log_appeal(rng, tastes, (n_threads, 2)))
        appeal = np.log(appeal[:, :1] / appeal[:, 1:]) * tilt
    else:
        appeal = log_appeal(rng, tastes, (n_threads, n_classes))
    if fewest_options:
        n_options = rng.integers(fewest_options, n_classes + 1, (n_threads, 1))
        appeal[np.arange(n_classes) >= n_options] = -np.inf
    appeal, start = appeal[question], rng.uniform(0, 150, n_threads) * (calendar > 0)
    leniency = rng.normal(0, 1.0 * (people is not None), max(high, 300))
    said, who = np.zeros((2, n_threads, high), dtype=int)
    for i in range(high):
        n = np.count_nonzero(sizes > i)
        threads, now = np.arange(n), i // tie * tie
        oldest = max(now - (window or now), 0)
        who[:n, i] = rng.integers(300, size=n) if people in ("crowd", "passers-by") else i
        if people == "crowd" and i:
            back = who[threads, rng.integers(max(i - 3, 0), i, n)]
            who[:n, i] = np.where(rng.random(n) < 0.3, back, who[:n, i])
        shift = trend * (1 - 2 * min(i, 29) / 29) + leniency[who[:n, i]]
        shift = shift + calendar * np.sin((start[:n] + now) / 14)
        chances = softmax(appeal[:n] + shift[:, None] * tilt, axis=1)
        choice = (rng.random((n, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        if now:
            source, can_copy = rng.integers(oldest, now, n), True
            if people == "crowd":
                own = who[:n, :now] == who[:n, i, None]
                repeats = own.any(axis=1) & (rng.random(n) < 0.7)
                choice = np.where(repeats, said[threads, own.argmax(axis=1)], choice)
                source = oldest + (rng.random((n, now - oldest)) - own[:, oldest:]).argmax(axis=1)
                can_copy = ~own[threads, source]
            model = said[threads, source]
            if rule == "majority":
                votes = np.eye(n_classes)[said[:n, oldest:now]].sum(axis=1)
                model = (votes + rng.random(votes.shape) / 2).argmax(axis=1)
            chance = copying * now / (copying * now + 1 - copying) if rule == "global" else copying
            choice = np.where(can_copy & (rng.random(n) < chance), model, choice)
        said[:n, i] = choice
    thread, position = np.nonzero(np.arange(high) < sizes[:, None])
    return pd.DataFrame(
        {
            "thread": thread,
            "question": question[thread],
            "time": start[thread] + position // tie * tie,
            "person": who[thread, position],
            "choice": n_classes - said[thread, position] + 100 * thread * own_options,
        }
    )
