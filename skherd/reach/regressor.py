"""The reach regressor."""

import copy
import warnings
from collections.abc import Hashable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skherd._clusters import Clusters, find_unnamed_posts
from skherd._columns.sample import Sample, read_sample
from skherd._columns.table import Table
from skherd._fitting import (
    FitFailed,
    check_columns,
    check_number,
    check_option,
    fitting,
    read_as_fitted,
)
from skherd._groups import one_row_each
from skherd._metrics import mean_poisson_d2
from skherd._summary import summary_table, t_columns, term_index
from skherd._threads import threads_for
from skherd._typing import Array
from skherd.reach.bins import Settings
from skherd.reach.families import FAMILIES
from skherd.reach.inputs import Columns, Roles, find_roles, match_columns, read_columns
from skherd.reach.messages import explain_infinite_errors, explain_one_cluster
from skherd.reach.prediction import predict_bins
from skherd.reach.references import choose_reference
from skherd.reach.saved import from_format_1
from skherd.reach.training import Fitted, Training, fit_bins, prepare
from skherd.resampling.plan import Plan


class EdgeRankRegressor(RegressorMixin, BaseEstimator):
    """Predict a post's impressions in each demographic bin, from what the feed acts on.

    A row is one post on one day, and each bin has a model of its own::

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

    _state_: dict[str, Any]

    def __init__(
        self,
        *,
        audience: Any = None,
        page: Any = None,
        post_type: Any = None,
        post_age: Any = None,
        covariates: Any = None,
        post: Any = None,
        family: str = "lognormal",
        n_knots: int = 10,
        smoothing: str | float = "gcv",
        monotonic: bool = False,
        solver: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.audience = audience
        self.page = page
        self.post_type = post_type
        self.post_age = post_age
        self.covariates = covariates
        self.post = post
        self.family = family
        self.n_knots = n_knots
        self.smoothing = smoothing
        self.monotonic = monotonic
        self.solver = solver
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each bin's model.

        Parameters
        ----------
        X : table
            One row per post and day.
        y : array-like of shape (n_rows,) or (n_rows, n_bins)
            Impressions.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        self
            The fitted regressor.
        """
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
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
        return self._shaped(self._predict(read_as_fitted(self, X), self.n_jobs))

    def predict_link(self, X: Any) -> Array:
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
        return self._shaped(self._predict(read_as_fitted(self, X), self.n_jobs, as_link=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of Poisson deviance explained, averaged over bins.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.
        y : array-like of shape (n_rows,) or (n_rows, n_bins)
            Impressions.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        float
            At most 1, and comparable between families.
        """
        sample = read_sample(read_as_fitted(self, X), y, sample_weight)
        return mean_poisson_d2(
            sample, self._predict(sample.table, self.n_jobs), self._state_["names"]
        )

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
        if objection := self._state_["objection"]:
            raise ValueError(objection)
        if (single := np.isinf(self._by_bin("std_err")) & (self._by_bin("limits") == 0)).any():
            terms, names = self._state_["terms"], self._state_["names"]
            warnings.warn(
                explain_one_cluster(single, terms, names, self.clustered_by_), stacklevel=2
            )
        coef = self._statistics()
        std_err, dof = (self._by_bin(key).ravel() for key in ("std_err", "dof"))
        columns = t_columns(np.where(np.isinf(coef), 0, coef), std_err, dof)
        columns[np.isinf(std_err), 2:4] = -np.inf, np.inf
        columns[:, 0], columns[np.isinf(coef), 4] = coef, np.nan
        return summary_table(columns, coef.index)

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if hasattr(self, "_state_") and "references" not in self._state_:
            self._state_ = from_format_1(self._state_)
            self.reference_ = self._reference_levels()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.target_tags.positive_only = True
        tags.input_tags.sparse = True
        return tags

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None
    ) -> tuple[Sample, Training]:
        with fitting(self):
            sample = read_sample(Table(X), y, sample_weight, groups)
            columns = read_columns(sample.table, self._roles(sample.table), sample.weights)
            if sample.groups is None:
                clusters = columns.clusters(sample)
            else:
                clusters = Clusters.of(sample.groups, "cluster")
            return sample, self._fit_encoded(X, sample, columns, clusters, self.n_jobs)

    def _roles(self, table: Table) -> Roles:
        """Find the roles' columns: by name in another table, once fitted."""
        if not hasattr(self, "_state_"):
            return find_roles(table, self.get_params())
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        specs = {
            role: None if found is None else [names[i] for i in np.atleast_1d(found)]
            for role, found in self._state_["roles"].items()
        }
        return find_roles(table, specs)

    def _fit_encoded(
        self,
        X: Any,
        sample: Sample,
        columns: Columns,
        clusters: Clusters,
        n_jobs: int | None,
        expected: Array | None = None,
    ) -> Training:
        """Fit on columns that are already read, so that the second stage reads them only once."""
        check_columns(self, X)
        impressions, n_jobs = sample.counts(), threads_for(sample.table.n_rows, n_jobs)
        columns = columns._replace(
            references=[choose_reference(t, impressions.values(), clusters) for t in columns.terms]
        )
        training = prepare(columns, impressions, clusters, self._settings(columns), n_jobs)
        fitted = fit_bins(training, sample.weights, expected=expected, n_jobs=n_jobs)
        if clusters.kind == "row":
            terms, root = [term.values for term in columns.terms], np.sqrt(sample.all_weights())
            residuals = [residual / root for residual in fitted.residuals]
            used, shown = columns.roles.positions(), training.impressions
            objection = find_unnamed_posts(sample.table, used, terms, shown, residuals)
            clusters = clusters._replace(objection=objection)
        self._state_ = {
            "roles": columns.roles._asdict(),
            "levels": columns.levels,
            "references": columns.references,
            "terms": columns.term_names(),
            "names": list(impressions),
            "family": self.family,
            "objection": clusters.objection,
            "is_flat": sample.is_flat,
        }
        self.clustered_by_, self.n_clusters_ = clusters.kind, round(clusters.copies.sum())
        self.reference_ = self._reference_levels()
        if trouble := self._store(fitted):
            warnings.warn(trouble, ConvergenceWarning, stacklevel=4)
        absorbed = self.page if training.panel.n_pages > 1 else None
        effects, names = self._state_["terms"], self._state_["names"]
        for message in explain_infinite_errors(fitted, effects, names, absorbed):
            warnings.warn(message, stacklevel=4)
        return training._replace(smooths=fitted.smooths, clusters=clusters)

    def _reference_levels(self) -> dict[Hashable, object]:
        state = self._state_
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        columns = Roles(**state["roles"]).terms()
        return {
            names[i]: levels.tolist()[code]
            for i, levels, code in zip(
                columns, state["levels"]["terms"], state["references"], strict=True
            )
            if levels is not None
        }

    def _settings(self, columns: Columns) -> Settings:
        check_option("family", self.family, FAMILIES)
        check_option("solver", self.solver, ["auto", "pygam"])
        check_option("monotonic", self.monotonic, [False, True, np.False_, np.True_])
        check_number("n_knots", self.n_knots, minimum=2, integer=True)
        check_number("smoothing", self.smoothing, other=["gcv"])
        smoothing = None if isinstance(self.smoothing, str) else float(self.smoothing)
        use_pygam = self.monotonic or self.solver == "pygam"
        return Settings(
            self.family, self.n_knots, smoothing, self.monotonic, use_pygam, columns.n_ages
        )

    def _store(self, fitted: Fitted) -> str | None:
        """Keep the fit, and describe it if it did not converge."""
        self._state_ = self._state_ | {"bins": fitted.bins}
        self.gcv_, self.edf_, self.r2_, self.smoothing_, self.theta_ = map(
            self._by_bin, ("gcv", "edf", "r2", "smoothing", "theta")
        )
        if failed := [self._state_["names"][d] for d in np.flatnonzero(~self._by_bin("converged"))]:
            cure = "Fix the smoothing, try fewer knots (n_knots), or change the family."
            return f"The fit of {failed} did not converge. {cure}"
        return None

    def _by_bin(self, key: str) -> Array:
        return np.array([model[key] for model in self._state_["bins"]])

    def _predict(self, table: Table, n_jobs: int | None, *, as_link: bool = False) -> Array:
        """Return ``(n_bins, n_rows)`` expected impressions, or fits."""
        state = self._state_
        columns = match_columns(table, self._roles(table), state["levels"], state["references"])
        return predict_bins(state["bins"], state["family"], columns, n_jobs, as_link=as_link)

    def _shaped(self, by_bin: Array) -> Array:
        return by_bin[0] if self._state_["is_flat"] else by_bin.T

    def _fit_for_bootstrap(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Plan:
        sample, training = self._fit(X, y, sample_weight, groups)
        codes = training.clusters.to_resample()
        refit = partial(self._refit, training.for_resampling(sample.weights, codes))
        single = np.isinf(self._by_bin("std_err")).ravel()
        cells = one_row_each(training.panel.cells.cluster)
        move = partial(self._moved, np.median(training.panel.terms[cells], axis=0))
        dof = self._by_bin("dof").ravel()
        return Plan(refit, sample.all_weights(), codes, dof, single, move=move)

    def _moved(self, typical: Array, values: Array) -> Self:
        """Return a copy with other effects, and the same fit where the terms are ``typical``."""
        moved, bins = copy.copy(self), copy.deepcopy(self._state_["bins"])
        for model, terms in zip(bins, np.split(values, len(bins)), strict=True):
            steps = np.where(np.isfinite(terms), terms - model["terms"], 0)
            model["terms"] += steps
            model["limits"][np.isfinite(terms)] = 0
            model["std_err"][np.isfinite(terms)] = np.nan
            model["pages"] -= steps @ typical
            model["new_pages"]["intercept"] -= steps @ typical
        moved._state_ = self._state_ | {"bins": bins}
        return moved

    def _refit(self, training: Training, weights: Array, expected: Array | None = None) -> Self:
        """Fit a copy on the rows that have weight, and write their expected impressions."""
        rows, fitted = np.flatnonzero(weights), copy.copy(self)
        if trouble := fitted._store(
            fit_bins(training, weights[rows], rows=rows, expected=expected)
        ):
            raise FitFailed(trouble)
        return fitted

    def _statistics(self) -> pd.Series:
        coef = self._by_bin("terms") + self._by_bin("limits")
        index = term_index(self._state_["terms"], "bin", self._state_["names"])
        return pd.Series(coef.ravel(), index)
