"""What an impression of each level would cost at the common mix.

Dear audiences often respond more, so the price must be taken at the same mix as the rate::

    spend = impressions * price of the level * factor of the bin * factor of the placement

It is fitted by iterative proportional fitting: each factor in turn is set to match its own sums.
"""

import numpy as np

from skherd._base.arrays import ratio
from skherd._base.groups import combine, one_row_each
from skherd._base.typing import Array
from skherd.ranking.cells import PostBins

_MAX_ITERATIONS = 5000
_TOLERANCE = 1e-5


def common_prices(cells: PostBins, spend: Array) -> tuple[Array, bool]:
    """Return each level's price, which is NaN if it was never shown, and whether they converged."""
    # The level comes first, so that it keeps any part of the price that the data cannot place.
    keys = [cells.level, combine(cells.group, cells.bin)]
    keys += [] if cells.placement is None else [cells.placement]
    factors, fitted = [np.ones(key.max() + 1) for key in keys], cells.impressions.copy()
    spend = spend * (cells.impressions > 0)
    for _ in range(_MAX_ITERATIONS):
        change = 0.0
        for key, factor in zip(keys, factors, strict=True):
            sums = np.bincount(key, fitted)
            step = np.where(sums > 0, ratio(np.bincount(key, spend), sums), 1)
            factor *= step
            fitted *= step[key]
            change = max(change, np.abs(step - 1).max())
        if change < _TOLERANCE:
            break
    shown, group = cells.impressions, cells.group[one_row_each(cells.level)]
    of_audience = np.prod([f[key] for f, key in zip(factors[1:], keys[1:], strict=True)], axis=0)
    mean = ratio(np.bincount(cells.group, shown * of_audience), np.bincount(cells.group, shown))
    prices = np.where(np.bincount(cells.level, shown) > 0, factors[0] * mean[group], np.nan)
    return prices, change < _TOLERANCE
