"""The base of the four estimators: how each is fitted, and what it hands to the bootstrap."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from skherd._base.saving import SavedPlainly
from skherd._base.typing import Array, TableLike
from skherd._tables.clusters import Clusters
from skherd._tables.fitting import check_columns, fitting, read_as_fitted
from skherd._tables.sample import Sample, read_sample
from skherd._tables.source import Source, open_source
from skherd._tables.table import Table

Encoded = TypeVar("Encoded")
Refit: TypeAlias = Callable[[Array], "Estimator"]  # which returns a fitted copy


class Plan(NamedTuple):
    """How to refit an estimator on its own, already encoded, training rows."""

    refit: Refit  # given a frequency weight for each row
    weights: Array | None  # of the original fit, unless all are one
    clusters: Clusters  # what a replicate draws

    # What resampling cannot show of the estimator's statistics, for all or for each:
    dof: Array | float = np.inf  # their degrees of freedom, where clusters are uneven
    unmeasurable: Array | bool = False  # that they rest on one cluster, and so vary too little
    bounds: tuple[Array | float, Array | float] = (-np.inf, np.inf)  # their lowest and highest
    bias: Array | float = 0.0  # a bound on their bias

    # Given other values for those statistics, a copy that has them, with the fit of a typical row
    # unchanged. It shows which terms a caller's statistic depends on.
    move: Refit | None = None
    quick_refit: Refit | None = None  # which leaves out all that those statistics do not depend on


class Estimator(SavedPlainly, ABC, Generic[Encoded]):
    """An estimator whose fit leaves a ``result_``, and whose encoded rows can be resampled.

    List it before scikit-learn's mixins, whose ``score`` it replaces, and ``BaseEstimator`` last.
    """

    def fit(self, X: TableLike, y: TableLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : table
            The rows that the class describes. Its parameters name their columns.
        y : array-like of shape (n_rows,) or (n_rows, n_columns)
            What the class predicts: choices, impressions, engagement or arrivals.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit_table(X, y, sample_weight, None)
        return self

    def score(self, X: TableLike, y: TableLike, sample_weight: ArrayLike | None = None) -> float:
        """Score the predictions for some rows. Higher is better.

        Parameters
        ----------
        X : table
            As in ``predict``.
        y : array-like of shape (n_rows,) or (n_rows, n_columns)
            As in ``fit``.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        float
            For choices and arrivals, the mean log-likelihood per row. For impressions and
            engagement, the share of Poisson deviance explained, averaged over the columns of y.
            That is at most 1, comparable between families, and finite even where y is all zero.
        """
        return float(self._score(read_sample(self._read(X), y, sample_weight)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = isinstance(self, RegressorMixin)  # all predict counts
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "result_" in state:
            self._store(self.result_)

    def _fit_table(
        self, X: TableLike, y: TableLike, weights: ArrayLike | None, groups: ArrayLike | None
    ) -> Encoded:
        with fitting(self), open_source(X, y, weights, groups) as source:
            check_columns(self, X)
            return self._fit(source)

    def _read(self, X: TableLike) -> Table:
        return read_as_fitted(self, X)

    def _store(self, result: Any) -> None:
        """Keep a result, and set the attributes that are read off it."""
        self.result_ = result

    def _copy_with(self, result: object) -> Self:
        twin = copy(self)
        twin._store(result)
        return twin

    @abstractmethod
    def _fit(self, source: Source) -> Encoded:
        """Check the parameters, fit, and return the encoded rows."""

    @abstractmethod
    def _score(self, sample: Sample) -> float:
        """Return the score of some rows."""

    @abstractmethod
    def _plan(self, rows: Encoded) -> Plan:
        """Say how to refit on those rows."""

    @abstractmethod
    def _statistics(self) -> pd.Series:
        """Return the estimates that the bootstrap reports by default."""
