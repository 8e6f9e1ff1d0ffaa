"""What an estimator hands to the bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from skherd._typing import Array


@dataclass(frozen=True)
class Plan:
    """How to refit an estimator on its own, already encoded, training rows.

    Attributes
    ----------
    refit : callable
        Takes a frequency weight for each row, and returns a fitted copy of the estimator.
    weights : ndarray
        The weights of the original fit.
    clusters : ndarray or None
        Each row's cluster, numbered without gaps. With ``None``, rows are resampled.
    dof : ndarray or float
        Degrees of freedom of each of the estimator's statistics, where clusters are uneven.
    bounds : tuple of float
        The range that those statistics lie in.
    """

    refit: Callable[[Array], Any]
    weights: Array
    clusters: Array | None
    dof: Array | float = np.inf
    bounds: tuple[float, float] = (-np.inf, np.inf)


@runtime_checkable
class Resamplable(Protocol):
    """An estimator that the bootstrap can serve."""

    def _fit_for_bootstrap(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Plan:
        """Fit in place, and say how to refit."""

    def _statistics(self) -> pd.Series:
        """Return the estimates that the bootstrap reports by default."""
