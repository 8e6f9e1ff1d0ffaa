"""How much counts vary beyond counting noise."""

import numpy as np
from scipy.optimize import brentq

from skherd._typing import Array


def estimate_dispersion(excess: Array, mean: Array, weights: Array | None) -> float:
    """Match squared residuals' ``excess`` over counting noise to ``dispersion * mean**2``.

    Each row is weighted by its precision.
    """
    excess, square = (x if weights is None else weights * x for x in (excess, mean * mean))

    def imbalance(log_dispersion: float) -> float:
        weight = 1 / (1 + np.exp(log_dispersion) * mean) ** 2
        return float(np.log(max(excess @ weight / (square @ weight), 1e-300)) - log_dispersion)

    low, high = np.log([1e-8, 1e3])
    if not square.any() or imbalance(low) <= 0:
        return 0.0
    return float(np.exp(high if imbalance(high) >= 0 else brentq(imbalance, low, high, xtol=1e-10)))
