"""Intervals from bootstrap samples."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from skherd._base.checks import warn
from skherd._base.summary import summary_table, t_columns
from skherd._base.typing import Array


@dataclass(frozen=True, eq=False)
class BootstrapResult:
    """What `bootstrap` returns.

    Attributes
    ----------
    estimate : Series
        Each statistic on the original data.
    samples : DataFrame
        One row per replicate and one column per statistic. A failed replicate is a row of NaN.
        A single NaN is a statistic that its replicate lacks, such as an age that was not drawn.
    failures : dict
        The reason for each failed replicate, by its row in ``samples``.
    n_clusters : int
        How many clusters each replicate draws.
    confidence_level : float
        The level of the intervals in `summary`.
    """

    estimate: pd.Series
    samples: pd.DataFrame = field(repr=False)
    failures: dict[int, str] = field(repr=False)
    n_clusters: int
    confidence_level: float
    _dof: Array | float = field(repr=False)
    _unmeasurable: Array | bool = field(repr=False)
    _bounds: tuple[Array | float, Array | float] = field(repr=False)
    _bias: Array | float = field(default=0.0, repr=False)

    @property
    def n_failed(self) -> int:
        """The number of replicates that could not be fitted."""
        return len(self.failures)

    def summary(self) -> pd.DataFrame:
        """Return each statistic with its standard error, interval and p-value.

        Percentile intervals cover too little when clusters are few or uneven, so these are t
        intervals on the effective number of clusters. Shares and rates, which are skewed near their
        bounds, get percentile intervals, widened by the same factor and cut off at those bounds. A
        warning says why an error is infinite.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value`` (against zero).
        """
        coef, level = self.estimate.to_numpy(), self.confidence_level
        dof = np.minimum(self._dof, self.n_clusters - 1)
        few_clusters = np.sqrt(self.n_clusters / (self.n_clusters - 1))
        std_err = few_clusters * spread(self.samples.to_numpy(), level)
        is_unknown = ~np.isfinite(coef)
        reasons = {
            "the data give no finite estimate": is_unknown,
            "it rests on one cluster, whose noise resampling cannot show, or on a term without a "
            "finite estimate. Merge rare values, or collect more": self._unmeasurable,
            "too many replicates have no finite value, as when few clusters have any events. "
            "Merge rare values, or collect more": np.isinf(std_err),
        }
        is_infinite = np.zeros(len(coef), dtype=bool)
        for reason, marks in reasons.items():
            if names := self.estimate.index[marks & ~is_infinite].tolist():
                message = f"The error of {names!r:.300} is infinite: {reason}."
                warn(message)
            is_infinite |= marks
        std_err[is_infinite] = np.inf
        columns = t_columns(np.where(is_unknown, 0, coef), std_err, dof, level, self._bias)
        bounds = np.column_stack(np.broadcast_arrays(*self._bounds, coef)[:2])
        if (has_bound := np.isfinite(bounds).any(axis=1) & ~is_infinite).any():
            tail, samples = (1 - level) / 2, self.samples.loc[:, has_bound]
            widening = few_clusters * stdtrit(dof, tail) / ndtri(tail) * np.ones(len(coef))
            # Interpolating towards an infinite sample would give NaN.
            ends = samples.clip(-1e300, 1e300).quantile([tail, 1 - tail]).to_numpy()
            ends = coef[has_bound] + widening[has_bound] * (ends - coef[has_bound])
            columns[has_bound, 2:4] = ends.clip(*bounds[has_bound].T).T
            columns[has_bound, 4] = (1 + (samples <= 0).sum()) / (1 + samples.count())
        columns[:, 0], columns[is_unknown, 4] = coef, np.nan
        columns[is_infinite, 2:4] = bounds[is_infinite]
        return summary_table(columns, self.estimate.index)


def spread(samples: Array, level: float) -> Array:
    """Return each column's standard deviation, without its NaNs.

    Infinite samples count as the most extreme finite ones, if they are too few to reach into an
    interval of the given level. Otherwise the result is infinite.
    """
    finite = pd.DataFrame(np.where(np.isfinite(samples), samples, np.nan))
    deviation = pd.DataFrame(samples.clip(finite.min().to_numpy(), finite.max().to_numpy())).std()
    outside = np.maximum(np.isposinf(samples).sum(axis=0), np.isneginf(samples).sum(axis=0))
    is_open = outside > (1 - level) / 2 * np.count_nonzero(~np.isnan(samples), axis=0)
    return np.where(is_open | (finite.count() < 2), np.inf, deviation)
