"""The cluster bootstrap."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from skherd._base.checks import FitFailed, check_level, check_number, check_option, warn
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, Seed, TableLike
from skherd._tables.clusters import Clusters
from skherd._tables.table import refuse_lazy
from skherd.resampling.dependence import trace
from skherd.resampling.estimator import Estimator, Plan
from skherd.resampling.replicates import run_replicates
from skherd.resampling.result import BootstrapResult, spread

MIN_CLUSTERS = 5
Statistic: TypeAlias = Callable[[BaseEstimator], ArrayLike | pd.Series | dict[Hashable, float]]


def bootstrap(
    estimator: BaseEstimator,
    X: TableLike,
    y: TableLike,
    *,
    groups: ArrayLike | None = None,
    statistic: Statistic | None = None,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    n_jobs: int | None = None,
    random_state: Seed = None,
    progress: bool | str = "auto",
    sample_weight: ArrayLike | None = None,
) -> BootstrapResult:
    """Resample clusters of rows and refit an estimator, with all its stages, on each sample.

    Parameters
    ----------
    estimator : estimator or Pipeline
        One of skherd's estimators, or a Pipeline that ends in one. It is cloned. A Pipeline's
        earlier steps are fitted once, on all the data.
    X : table
        As in the estimator's ``fit``.
    y : array-like
        As in the estimator's ``fit``.
    groups : array-like of shape (n_rows,), optional
        Each row's cluster. By default, the clusters of the estimator's own ``summary``; for the
        herding classifier, its counted rows.
    statistic : callable, optional
        Takes the refitted estimator (or Pipeline) and returns a number, an array, a dict or a
        Series, whose labels are matched between replicates. It inherits the degrees of freedom, or
        the infinite error, of the terms that it depends on.
        By default, the estimates of the estimator's own ``summary``.
    n_resamples : int, default=1000
        The number of replicates.
    confidence_level : float, default=0.95
        The level of the intervals.
    n_jobs : int, optional
        The number of workers, on joblib's active backend. -1 uses all.
    random_state : int, Generator or RandomState, optional
        One seed gives the same samples for every ``n_jobs`` and backend.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar. "auto" shows it after two seconds.
    sample_weight : array-like of shape (n_rows,), optional
        Frequency weights. With metadata routing on, a Pipeline's earlier steps get them if they
        request them, as in ``fit``.

    Returns
    -------
    BootstrapResult
        With ``samples``, ``n_failed`` and ``summary()``.
    """
    check_number("n_resamples", n_resamples, minimum=2, integer=True)
    check_option("progress", progress, ["auto", True, False])
    check_level("confidence_level", confidence_level)
    refuse_lazy(X, "X")
    whole = clone(estimator)
    final = _final_step(whole)
    X = _fit_earlier_steps(whole, X, y, sample_weight)
    with single_threaded_blas():
        plan = final._plan(final._fit_table(X, y, sample_weight, groups))
    if plan.clusters.why_no_errors:
        raise ValueError(f"{plan.clusters.why_no_errors} Or pass it as groups=.")
    if (n_clusters := plan.clusters.n_clusters) < MIN_CLUSTERS:
        raise ValueError(
            f"The bootstrap needs at least {MIN_CLUSTERS} clusters, and there are {n_clusters}. "
            "Pass finer ones as groups=, such as each row's post."
        )
    if statistic is None and plan.quick_refit is not None:
        plan = plan._replace(refit=plan.quick_refit)
    replicate = _Replicate(plan, statistic, None if statistic is None else whole)
    estimate = replicate.measure(final)
    replicate = replace(replicate, index=estimate.index)
    outcomes = run_replicates(
        replicate, n_resamples, n_jobs=n_jobs, random_state=random_state, progress=progress
    )
    failures = {i: outcome for i, outcome in enumerate(outcomes) if isinstance(outcome, str)}
    _report(failures, n_resamples)
    terms = final._statistics().to_numpy()
    blank = np.full(len(estimate) + (0 if statistic is None else len(terms)), np.nan)
    rows = np.array([blank if isinstance(outcome, str) else outcome for outcome in outcomes])
    samples = pd.DataFrame(rows[:, : len(estimate)], columns=estimate.index)
    if statistic is not None:
        errors, term_errors = np.split(spread(rows, confidence_level), [len(estimate)])
        measure = None if plan.move is None else replicate.measure_at
        plan = trace(plan, measure, terms, term_errors, errors)
    details = plan.dof, plan.unmeasurable, plan.bounds, plan.bias
    return BootstrapResult(estimate, samples, failures, n_clusters, confidence_level, *details)


def _fit_earlier_steps(
    estimator: BaseEstimator, X: TableLike, y: TableLike, sample_weight: ArrayLike | None
) -> TableLike:
    if not isinstance(estimator, Pipeline):
        return X
    if len(estimator) > 1:
        earlier = estimator[:-1]
        X = earlier.fit_transform(X, y, **_requested_weights(earlier, sample_weight))
        estimator.steps[:-1] = earlier.steps
    return _fit_earlier_steps(estimator[-1], X, y, sample_weight)


def _requested_weights(steps: Pipeline, sample_weight: ArrayLike | None) -> dict[str, ArrayLike]:
    if sample_weight is None or not get_config()["enable_metadata_routing"]:
        return {}
    params = {"sample_weight": sample_weight}
    routed = get_routing_for_object(steps).route_params(caller="fit_transform", params=params)
    return params if any(any(methods.values()) for methods in routed.values()) else {}


def _with_final_step(estimator: BaseEstimator, final: Estimator) -> BaseEstimator:
    if not isinstance(estimator, Pipeline):
        return final
    name, last = estimator.steps[-1]
    return Pipeline([*estimator.steps[:-1], (name, _with_final_step(last, final))])


def _final_step(estimator: BaseEstimator) -> Estimator:
    if isinstance(estimator, Pipeline):
        return _final_step(estimator[-1])
    if isinstance(estimator, Estimator):
        return estimator
    if hasattr(estimator, "cv"):
        raise TypeError("A search cannot be bootstrapped. Fit it, and pass its best_estimator_.")
    raise TypeError(
        f"{type(estimator).__name__} cannot be bootstrapped. Pass one of skherd's estimators, "
        "or a Pipeline that ends in one."
    )


@dataclass(frozen=True)
class _Replicate:
    """Draws one sample and measures it. This is all that travels to the workers."""

    plan: Plan
    statistic: Statistic | None
    whole: BaseEstimator | None
    index: pd.Index | None = None

    def __call__(self, rng: np.random.Generator) -> Array | str:
        """Return the statistics, with the estimator's own after a caller's, or why it failed."""
        try:
            fitted = self.plan.refit(_draw_weights(self.plan.clusters, self.plan.weights, rng))
            values = self.measure(fitted).reindex(self.index).to_numpy()
        except FitFailed as error:
            return str(error)
        return values if self.statistic is None else np.append(values, fitted._statistics())

    def measure_at(self, terms: Array) -> Array:
        """Measure the original fit, with its terms moved to the given values."""
        assert self.plan.move is not None
        return self.measure(self.plan.move(terms)).reindex(self.index).to_numpy()

    def measure(self, fitted: Estimator) -> pd.Series:
        if self.statistic is None:
            return fitted._statistics()
        value = self.statistic(_with_final_step(self.whole, fitted))
        return pd.Series(
            value if isinstance(value, dict | pd.Series) else np.ravel(value), dtype=float
        )


def _draw_weights(clusters: Clusters, weights: Array | None, rng: np.random.Generator) -> Array:
    if clusters.kind == "row" and weights is not None and (weights != 1).any():
        copies = clusters.copies
        return rng.multinomial(clusters.n_clusters, copies / copies.sum()) * (weights / copies)
    # Two ways are drawn independently: the pigeonhole bootstrap (Owen, 2007).
    drawn = np.ones(len(clusters.codes)) if weights is None else weights
    for codes in (clusters.codes, clusters.crossed):
        if codes is not None:
            n = int(codes.max()) + 1
            drawn = drawn * np.bincount(rng.integers(n, size=n), minlength=n).take(codes)
    if not drawn.any():
        raise FitFailed("No row lies in the clusters that were drawn in both ways.")
    return drawn


def _report(failures: dict[int, str], n_resamples: int) -> None:
    if not failures:
        return
    reason = Counter(failures.values()).most_common(1)[0][0]
    message = f"{len(failures)} of {n_resamples} replicates failed, most often with: {reason}"
    if n_resamples - len(failures) < 2:
        raise ValueError(message)
    warn(f"{message} The summary leaves them out.", FitFailedWarning)
