"""The daily cycle: ``c(h) = exp(sum_k a_k cos(k w h) + b_k sin(k w h))``, scaled to a mean of one.

``w`` is a full turn in 24 hours. The cycle is held on a grid of quarter hours, so that its mean
over any step is a difference of two running sums.
"""

from functools import cache

import numpy as np
from scipy import sparse

from skherd._base.arrays import ratio
from skherd._base.typing import Array

MAX_HARMONICS = 12
_SLOTS = 96
HOURS = (np.arange(_SLOTS) + 0.5) * 24 / _SLOTS


def cycle_names(harmonics: int) -> list[str]:
    """Name the cycle's coefficients."""
    return [f"cycle_{wave}[{k}]" for k in range(1, harmonics + 1) for wave in ("cos", "sin")]


@cache
def _waves(n_coefficients: int) -> Array:
    angles = np.outer(HOURS * 2 * np.pi / 24, np.arange(n_coefficients) // 2 + 1)
    return np.where(np.arange(n_coefficients) % 2, np.sin(angles), np.cos(angles))


def daily_cycle(coef: Array) -> Array:
    """Return ``c`` at `HOURS`, for each column of coefficients."""
    heights = np.exp(_waves(len(coef)) @ coef)
    return heights / heights.mean(axis=0)


def cycle_slopes(coef: Array) -> Array:
    """Return the derivative of ``c`` at `HOURS` in each of one column of coefficients."""
    cycle, waves = daily_cycle(coef), _waves(len(coef))
    return cycle * (waves - (cycle * waves).mean(axis=0))


def averaging_matrix(clock: Array, width: Array) -> sparse.csr_array:
    """Return the matrix that takes running sums at `HOURS` to means over steps.

    A step without a clock gets the mean of a whole day.
    """
    is_blank = np.isnan(clock)
    start = np.where(is_blank, 0, clock) * (_SLOTS / 24)
    length = np.where(is_blank, 24, width) * (_SLOTS / 24)
    end = start + length
    first, last = start.astype(np.int32), end.astype(np.int32)
    into, beyond, days = start - first, end - last, last // _SLOTS - first // _SLOTS
    first, last = first % _SLOTS, last % _SLOTS
    weights = np.column_stack([into - 1, -into, 1 - beyond, beyond, days])
    weights *= ratio(1, length)[:, None]
    edges = np.column_stack([first, first + 1, last, last + 1, np.full_like(first, _SLOTS)])
    rows = np.arange(0, edges.size + 1, 5, dtype=np.int32)
    return sparse.csr_array((weights.ravel(), edges.ravel(), rows), (len(clock), _SLOTS + 1))
