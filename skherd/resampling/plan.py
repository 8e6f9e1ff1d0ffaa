"""What an estimator hands to the bootstrap."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._base.typing import Array, TableLike


class Plan(NamedTuple):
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
    unmeasurable : ndarray or bool
        Marks those that rest on one cluster. Their samples vary far less than they should.
    bounds : tuple of float or ndarray
        The lowest and highest values of those statistics, for all or for each.
    move : callable or None
        Takes other values for those statistics, and returns a copy of the fit that has them, with
        the fit of a typical row unchanged. It shows which terms a caller's statistic depends on.
    bias : ndarray or float
        A bound on the bias of each of those statistics, which resampling cannot show.
    crossed : ndarray or None
        A second way of clustering, whose clusters are drawn too.
    quick_refit : callable or None
        A ``refit`` that leaves out all that those statistics do not depend on.
    """

    refit: Callable[[Array], "Resamplable"]
    weights: Array
    clusters: Array | None
    dof: Array | float = np.inf
    unmeasurable: Array | bool = False
    bounds: tuple[Array | float, Array | float] = (-np.inf, np.inf)
    move: Callable[[Array], "Resamplable"] | None = None
    bias: Array | float = 0.0
    crossed: Array | None = None
    quick_refit: Callable[[Array], "Resamplable"] | None = None


@runtime_checkable
class Resamplable(Protocol):
    """An estimator that the bootstrap can serve."""

    def _fit_for_bootstrap(
        self, X: TableLike, y: TableLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> Plan:
        """Fit in place, and say how to refit."""

    def _statistics(self) -> pd.Series:
        """Return the estimates that the bootstrap reports by default."""
