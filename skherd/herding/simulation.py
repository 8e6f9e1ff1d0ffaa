"""Threads drawn from a herding model."""

import numpy as np

from skherd._typing import Array
from skherd.herding.likelihood import probability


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

    Each ``tie_size`` events in a row happen at once. The window covers the new events only.
    """
    n_threads, n_classes = counts.shape
    choices = np.empty((n_events, n_threads), dtype=np.int16)
    counts, threads = counts.astype(float), np.arange(n_threads)
    for now in range(0, n_events, tie_size):
        chances = probability(model, base, strength, counts, counts.sum(axis=1, keepdims=True))
        cumulative = np.cumsum(chances, axis=1)[:, : n_classes - 1]
        for event in range(now, min(now + tie_size, n_events)):
            choices[event] = (cumulative < rng.random((n_threads, 1))).sum(axis=1)
            counts[threads, choices[event]] += 1
            if window is not None and event >= window:
                counts[threads, choices[event - window]] -= 1
    return choices.T
