"""Simulated comment threads."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skherd._base.checks import as_generator, check_option
from skherd._base.typing import Array, Seed
from skherd.herding.model import MODELS, softmax
from skherd.herding.simulation import draw_choices


def make_threads(
    n_threads: int = 200,
    n_events: int = 50,
    *,
    model: str = "local",
    copying: float = 0.3,
    base_rates: Sequence[float] = (0.7, 0.3),
    n_questions: int = 1,
    question_spread: float = 1.0,
    taste_spread: float = 0.0,
    window: int | None = None,
    tie_size: int = 1,
    random_state: Seed = None,
) -> Bunch:
    """Simulate threads in which people may copy earlier choices.

    Parameters
    ----------
    n_threads : int, default=200
        The number of threads.
    n_events : int, default=50
        The number of events in each.
    model : {"local", "global", "random"}, default="local"
        As in `HerdingClassifier`.
    copying : float, default=0.3
        The chance of copying for an event that sees one earlier event: ``1 / (1 + sum(epsilon))``.
        It stays so in the local model, and grows with the thread in the global one.
    base_rates : sequence of float, default=(0.7, 0.3)
        The appeal of each option.
    n_questions : int, default=1
        Threads take turns among this many questions.
    question_spread : float, default=1.0
        With several questions, the standard deviation of their shifts in log appeal.
    taste_spread : float, default=0.0
        The standard deviation of each thread's own shifts in log appeal.
    window : int, optional
        People read only the last so many events.
    tie_size : int, default=1
        How many events share each time.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    Bunch
        ``frame`` has ``thread``, ``question``, ``time`` and ``choice``, in time order. The truth
        is in ``epsilon``, ``base_rates`` (averaged over threads) and ``history_weight``.
    """
    check_option("model", model, MODELS)
    if not 0 <= copying < 1:
        raise ValueError(f"copying must be at least 0 and below 1, not {copying!r}.")
    rng, n_classes = as_generator(random_state), len(base_rates)
    question = np.arange(n_threads) % n_questions
    shifts = rng.normal(0, question_spread * (n_questions > 1), (n_questions, n_classes))[question]
    shifts += rng.normal(0, taste_spread, shifts.shape)
    base = softmax((np.log(base_rates) + shifts).T).T
    strength = 0.0 if model == "random" else copying / (1 - copying)
    choices = draw_choices(
        model, base, strength, np.zeros_like(base), n_events, rng, window=window, tie_size=tie_size
    )
    time = np.arange(n_events) // tie_size
    digits = len(str(n_classes - 1))
    names = np.array([f"option_{k:0{digits}}" for k in range(n_classes)], dtype=object)
    frame = pd.DataFrame(
        {
            "thread": np.tile(np.arange(n_threads), n_events),
            "question": [f"q{q}" for q in question] * n_events,
            "time": np.repeat(time, n_threads),
            "choice": names[choices.T.ravel()],
        }
    )
    seen: Array = np.minimum(time * tie_size, window or n_events)
    weight = strength * (seen if model == "global" else seen > 0)
    return Bunch(
        frame=frame,
        epsilon=base.mean(axis=0) * (1 / strength if strength else np.inf),
        base_rates=base.mean(axis=0),
        history_weight=float(np.mean(weight / (1 + weight))),
    )
