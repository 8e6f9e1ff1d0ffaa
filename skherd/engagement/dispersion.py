"""How much counts vary beyond counting noise."""

import numpy as np
from scipy.optimize import brentq

from skherd._base.parts import Parts
from skherd._base.typing import Array


def estimate_dispersion(rows: Parts[tuple[Array, Array, Array | None]]) -> float:
    """Match squared residuals' excess over counting noise to ``dispersion * mean**2``.

    Each row has its excess, its mean and its frequency weight, and counts by its precision.
    """

    def sums(dispersion: float, excess: Array, mean: Array, copies: Array | None) -> Array:
        weight = (1 if copies is None else copies) / (1 + dispersion * mean) ** 2
        return np.array([excess @ weight, (mean * mean) @ weight])

    def imbalance(log_dispersion: float) -> float:
        excess, square = rows.sum(lambda own: sums(np.exp(log_dispersion), *own))
        return float(np.log(max(excess / (square or np.inf), 1e-300)) - log_dispersion)

    rows = rows.keep()
    low, high = np.log([1e-8, 1e3])
    if imbalance(low) <= 0:
        return 0.0
    return float(np.exp(high if imbalance(high) >= 0 else brentq(imbalance, low, high, xtol=1e-10)))
