"""The reach regressor."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skherd._base.checks import FitFailed, check_number, check_option, warn
from skherd._base.typing import Array, ColumnSpec, TableLike
from skherd._tables.fitting import column_names, for_each_row, read_as_fitted
from skherd._tables.metrics import mean_poisson_d2
from skherd._tables.sample import Sample
from skherd._tables.source import Source
from skherd._tables.table import Table
from skherd._tables.terms import describe_dependence
from skherd.reach.bins import BinSettings
from skherd.reach.fitting import Read, fit_first_stage
from skherd.reach.inputs import FirstStageRoles, find_roles, match_columns
from skherd.reach.model import FAMILIES
from skherd.reach.problem import FirstStageProblem
from skherd.reach.result import FirstStageFit, from_format_1
from skherd.resampling.estimator import Estimator, Plan


@dataclass(eq=False, repr=False, kw_only=True)
class EdgeRankRegressor(
    Estimator[FirstStageProblem], MultiOutputMixin, RegressorMixin, BaseEstimator
):
    """Predict a post's impressions in each demographic bin, from what the feed acts on.

    A row is one post on one day. ``y`` has its impressions, with a column for each bin, and each
    bin has a model of its own::

        log(impressions + 1) = page + s(audience) + post type + post age + covariates + noise

    Every role is optional. Once any is named, only named columns are used; with none named,
    every column is a covariate.

    Parameters
    ----------
    audience : columns, optional
        The page's fans: one column per bin, in the order of ``y``, or one for all.
    page : column, optional
        The page's id. Each page gets a fixed effect; a new page is predicted from its audience.
    post_type : column, optional
        A label, such as photo or link. A type that ``fit`` never saw is an error.
    post_age : column, optional
        Days since posting, with one effect per value. A later age counts as the oldest known.
    covariates : columns, optional
        Further numbers or categories. Content belongs in the second stage, not here.
    post : column, optional
        The post's id, by which errors are clustered when there are fewer than 20 pages.
    family : {"lognormal", "gaussian", "poisson", "negative_binomial"}, default="lognormal"
        Least squares on ``log(n + 1)`` or on ``n``, or a count model with a log link.
    n_knots : int, default=10
        The size of the spline's basis.
    smoothing : "gcv" or float, default="gcv"
        The weight of the spline's penalty, or "gcv" to choose it in each bin.
    monotonic : bool, default=False
        Whether reach may never fall as the audience grows. This needs pyGAM.
    solver : {"auto", "pygam"}, default="auto"
        "auto" uses pyGAM only for ``monotonic``. pyGAM is far slower, and limited in size.
    n_jobs : int, optional
        The number of threads over bins. -1 uses all cores.

    Attributes
    ----------
    gcv_ : ndarray of shape (n_bins,)
        The GCV score.
    edf_ : ndarray of shape (n_bins,)
        The effective degrees of freedom, page effects included.
    r2_ : ndarray of shape (n_bins,)
        The share of deviance explained: for the default family, R squared on the log scale.
    smoothing_ : ndarray of shape (n_bins,)
        The weight of the penalty; NaN where the spline drops out.
    theta_ : ndarray of shape (n_bins,)
        The negative binomial's shape; NaN for other families.
    reference_ : dict
        Each category's reference level: the first, in sorted order, that has impressions on more
        than one cluster.
    clustered_by_ : str
        What the errors are clustered by, such as "page", "post" or "row".
    n_clusters_ : int
        The number of those clusters.

    Examples
    --------
    >>> from skherd.datasets import make_feed
    >>> feed = make_feed(random_state=0)
    >>> reach = EdgeRankRegressor(
    ...     audience=feed.audience, page="page", post_type="type", post_age="age"
    ... ).fit(feed.frame, feed.frame[feed.impressions])
    >>> reach.predict(feed.frame.head(3)).shape
    (3, 6)
    """

    audience: ColumnSpec = None
    page: ColumnSpec = None
    post_type: ColumnSpec = None
    post_age: ColumnSpec = None
    covariates: ColumnSpec = None
    post: ColumnSpec = None
    family: str = "lognormal"
    n_knots: int = 10
    smoothing: str | float = "gcv"
    monotonic: bool = False
    solver: str = "auto"
    n_jobs: int | None = None
    result_: FirstStageFit = field(init=False)

    def predict(self, X: TableLike) -> Array:
        """Return expected impressions, which are positive and calibrated.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_bins)
            Shaped as ``y`` was.
        """
        return self._predict(X, as_link=False)

    def predict_link(self, X: TableLike) -> Array:
        """Return the fit itself: for the default family, the mean of ``log(impressions + 1)``.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_bins)
            Shaped as ``y`` was.
        """
        return self._predict(X, as_link=True)

    def summary(self) -> pd.DataFrame:
        """Return the effects of type, age and covariates in each bin, with 95% intervals.

        Effects are on the scale of the fit, against the levels in ``reference_``. Errors are
        clustered by page given 20 pages or more, else by ``post``, else by row. A term that rests
        on one cluster has an infinite error. So has one without a finite estimate, whose ``coef``
        is -inf or inf, or NaN if even its sign is unknown.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value``, indexed by
            term, beneath the bin where there are several.
        """
        check_is_fitted(self)
        result, effects = self.result_, self.result_.effects
        if result.why_no_errors:
            raise ValueError(result.why_no_errors)
        result.warn_of_unbounded()
        if (is_lost := np.isinf(effects.std_err) & np.isfinite(effects.coef)).any():
            warn(
                f"The effect on reach of {result.describe(is_lost)} rests on one cluster (one "
                f"{self.clustered_by_}), whose noise cannot be measured, so its error is infinite. "
                "Merge rare values."
            )
        return effects.table(result.index)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_format_1(state) if "_state_" in state else state)

    def _fit(self, source: Source) -> FirstStageProblem:
        problem, _ = fit_source(self, source, n_jobs=None, read=None)
        # The second stage needs only predictions, so there this waits for summary().
        self.result_.warn_of_unbounded()
        self.result_ = self.result_._replace(is_unbounded=None)
        return problem

    def _store(self, result: FirstStageFit) -> None:
        self.result_, names = result, column_names(self)
        figures = [(fit.gcv, fit.edf, fit.r2, fit.smoothing, fit.theta) for fit in result.bins]
        self.gcv_, self.edf_, self.r2_, self.smoothing_, self.theta_ = np.transpose(figures)
        self.reference_ = {names[i]: level for i, level in result.layout.reference_levels().items()}

    def _predict(self, X: TableLike, as_link: bool) -> Array:
        def predict(rows: TableLike) -> Array:
            by_bin = predict_bins(self, read_as_fitted(self, rows), self.n_jobs, as_link=as_link)
            return by_bin[0] if self.result_.is_flat else by_bin.T

        check_is_fitted(self)
        columns = None if self.result_.is_flat else pd.Index(self.result_.names)
        return for_each_row(predict, X, columns)

    def _score(self, sample: Sample) -> float:
        expected = predict_bins(self, sample.table, self.n_jobs)
        return mean_poisson_d2(sample, expected, self.result_.names)

    def _plan(self, problem: FirstStageProblem) -> Plan:
        clusters, (_, std_err, dof, _) = problem.clusters, self.result_.effects
        again = partial(self._refit, problem.for_resampling(clusters))
        plan = Plan(again, problem.rows.whole().weights, clusters, dof, np.isinf(std_err))
        return plan._replace(move=partial(self._moved, problem.typical_terms()))

    def _refit(self, problem: FirstStageProblem, weights: Array) -> "EdgeRankRegressor":
        return refit(self, problem, weights)[0]

    def _moved(self, typical: Array, values: Array) -> Self:
        pairs = zip(self.result_.bins, np.split(values, len(self.result_.bins)), strict=True)
        bins = [fit.with_effects(coef, typical) for fit, coef in pairs]
        return self._copy_with(self.result_._replace(bins=bins))

    def _statistics(self) -> pd.Series:
        return pd.Series(self.result_.effects.coef, self.result_.index)


# The second stage reads the table once for both stages, and so enters through these functions.


def roles_of(stage: EdgeRankRegressor, table: Table) -> FirstStageRoles:
    """Find the roles' columns: by name in another table, once fitted."""
    if not hasattr(stage, "result_"):
        return find_roles(table, stage.get_params())
    names = column_names(stage)
    specs = {
        role: None if found is None else [names[i] for i in np.atleast_1d(found)]
        for role, found in stage.result_.layout.roles._asdict().items()
    }
    return find_roles(table, specs)


def fit_source(
    stage: EdgeRankRegressor, source: Source, n_jobs: int | None, read: Read | None
) -> tuple[FirstStageProblem, Array | None]:
    """Fit a stage, and return what `refit` needs.

    The second stage has ``read`` the columns and clusters already. It also gets the expected
    impressions, if the rows are in memory.
    """
    roles = roles_of(stage, source.header) if read is None else read[0].layout.roles
    settings, n_jobs = _settings(stage), stage.n_jobs or n_jobs
    problem, fitted, result = fit_first_stage(source, roles, settings, n_jobs, read)
    stage._store(result)
    stage.clustered_by_ = problem.clusters.kind
    stage.n_clusters_ = problem.rows.sum(lambda part: part.clusters.n_clusters)
    if why := result.why_not_converged():
        warn(why, ConvergenceWarning)
    for j, others in fitted.data.dependent.items():
        absorbed = stage.page if len(result.layout.pages) > 1 else None
        why = describe_dependence(result.terms[j], [result.terms[i] for i in others], absorbed)
        warn(f"{why}, so its effect on reach is unknown. Drop it.")
    return problem, fitted.expected if fitted.expected.size else None


def refit(
    stage: EdgeRankRegressor, problem: FirstStageProblem, weights: Array, predict: bool = False
) -> tuple[EdgeRankRegressor, Array]:
    """Fit a copy to a replicate's weights. On request, predict the rows that have any."""
    replicate = problem.replicate(weights).fit(with_expected=predict)
    result = stage.result_._replace(bins=replicate.bins)
    if why := result.why_not_converged():
        raise FitFailed(why)
    return stage._copy_with(result), replicate.expected


def predict_bins(
    stage: EdgeRankRegressor, table: Table, n_jobs: int | None, *, as_link: bool = False
) -> Array:
    """Return ``(n_bins, n_rows)`` expected impressions, or fits."""
    layout = stage.result_.layout._replace(roles=roles_of(stage, table))
    return stage.result_.predict(match_columns(table, layout), n_jobs, as_link=as_link)


def _settings(stage: EdgeRankRegressor) -> BinSettings:
    check_option("family", stage.family, FAMILIES)
    check_option("solver", stage.solver, ["auto", "pygam"])
    check_option("monotonic", stage.monotonic, [False, True, np.False_, np.True_])
    check_number("n_knots", stage.n_knots, minimum=2, integer=True)
    check_number("smoothing", stage.smoothing, other=["gcv"])
    smoothing = None if isinstance(stage.smoothing, str) else float(stage.smoothing)
    use_pygam = stage.monotonic or stage.solver == "pygam"
    return BinSettings(stage.family, stage.n_knots, smoothing, stage.monotonic, use_pygam)
