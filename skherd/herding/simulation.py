"""Threads drawn from a herding model."""

import numpy as np

from skherd._base.arrays import ratio
from skherd._base.typing import Array
from skherd.herding.model import probability


def draw_choices(
    model: str,
    base: Array,
    strength: float,
    counts: Array,
    n_events: int,
    rng: np.random.Generator,
    *,
    window: int | None = None,
    tie_size: int = 1,
) -> Array:
    """Continue threads from ``(n_threads, n_classes)`` counts, and return their choices.

    ``base`` is ``(n_threads, n_classes)``, or ``(n_events, 1, n_classes)`` where each event has
    rates of its own. Each ``tie_size`` events in a row happen at once. The order of the counts
    given is unknown, so they leave a window as a tie does: in proportion.
    """
    n_threads, n_classes = counts.shape
    choices = np.empty((n_events, n_threads), dtype=np.int16)
    bases = np.broadcast_to(base, (n_events, *counts.shape))
    added, threads = np.zeros(counts.shape), np.arange(n_threads)
    given = counts.sum(axis=1, keepdims=True)
    for event in range(n_events):
        if event % tie_size == 0:
            left = 1 if window is None else ratio(np.clip(window - event, 0, given), given)
            seen = added + left * counts
            totals = seen.sum(axis=1, keepdims=True)
        chances = probability(model, bases[event], strength, seen, totals)
        cumulative = np.cumsum(chances, axis=1)[:, : n_classes - 1]
        choices[event] = (cumulative < rng.random((n_threads, 1))).sum(axis=1)
        added[threads, choices[event]] += 1
        if window is not None and event >= window:
            added[threads, choices[event - window]] -= 1
    return choices.T
