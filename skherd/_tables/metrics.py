"""The score of both feed estimators."""

from collections.abc import Hashable

import numpy as np
from scipy.special import xlogy

from skherd._base.typing import Array
from skherd._tables.sample import Sample


def mean_poisson_d2(sample: Sample, expected: Array, names: list[Hashable]) -> float:
    """Average Poisson D squared over the columns of y, matched by name where names agree."""
    counts, weights = sample.counts(), sample.all_weights()
    if len(counts) != len(names):
        raise ValueError(f"y has {len(counts)} columns, but fit saw {len(names)}: {names!r:.200}.")
    pairs = zip(names if set(counts) == set(names) else counts, expected, strict=True)
    scores = [_poisson_d2(counts[name].astype(float), mean, weights) for name, mean in pairs]
    return float(np.mean(scores))


def _poisson_d2(observed: Array, expected: Array, weights: Array) -> float:
    """Return ``d2_tweedie_score(power=1)``, which takes twice as long and is not always finite."""
    total = weights @ observed
    saturated = weights @ (observed * np.log(np.maximum(observed, 1e-300)))
    fitted = weights @ (observed * np.log(np.maximum(expected, 1e-12)) - expected)
    null = saturated - xlogy(total, total / weights.sum())
    deviance = saturated - total - fitted
    if null <= 1e-12 * total:
        # Nothing to explain, as on an all-zero fold: 0 for a perfect answer, and down to -1.
        return float(np.expm1(-deviance / weights.sum()))
    return float(1 - deviance / null)
