"""The reach regressor."""

import copy
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skherd._clusters import ASK_FOR_POST, Clusters
from skherd._columns.labels import read_clusters
from skherd._columns.numbers import outcome_columns, read_tallies, read_weights, take_rows
from skherd._columns.table import Table
from skherd._columns.terms import describe_dependence
from skherd._fitting import check_number, check_option, fitting
from skherd._metrics import mean_poisson_d2
from skherd._summary import summary_table, t_columns, term_index
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.reach import pygam_solver
from skherd.reach.bins import Settings, predict_link, to_impressions
from skherd.reach.errors import rest_on_one_cluster
from skherd.reach.families import FAMILIES
from skherd.reach.inputs import Columns, Roles, find_roles, match_columns, read_columns
from skherd.reach.panel import build_panel
from skherd.reach.training import Fitted, Training, fit_bins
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
        return self._shaped(self._predict(self._match(X), self.n_jobs))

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
        return self._shaped(self._predict(self._match(X), self.n_jobs, as_link=True))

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
        expected = self._predict(self._match(X), self.n_jobs)
        return mean_poisson_d2(Table(X), y, expected, self._state_["names"], sample_weight)

    def summary(self) -> pd.DataFrame:
        """Return the effects of type, age and covariates in each bin, with 95% intervals.

        Effects are on the scale of the fit, against each category's first level. Errors are
        clustered by page given 20 pages or more, else by ``post``, else by row.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value``, indexed by
            term, beneath the bin where there are several.
        """
        check_is_fitted(self)
        if self._state_["clusters"] == "unknown":
            raise ValueError(ASK_FOR_POST)
        coef = self._statistics()
        std_err = np.where(self._state_["single"], np.inf, self._by_bin("std_err")).ravel()
        std_err[np.isnan(coef.to_numpy())] = np.nan
        return summary_table(
            t_columns(coef.to_numpy(), std_err, self._by_bin("dof").ravel()), coef.index
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.target_tags.positive_only = True
        tags.input_tags.sparse = True
        return tags

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None
    ) -> tuple[Training, Clusters, Array | None]:
        with fitting(self):
            table = Table(X)
            rows, weights = read_weights(sample_weight, table.n_rows)
            shown, is_flat = outcome_columns(y, table)
            roles = self._roles(table)
            columns = read_columns(table.take(rows), roles, weights)
            chosen = read_clusters(groups, table, rows)
            clusters = (
                columns.clusters(table.take(rows), table.select_one(self.post, "post"), weights)
                if chosen is None
                else Clusters.of(chosen, "cluster")
            )
            impressions = {c.name: read_tallies(take_rows(c, rows)) for c in shown}
            training = self._fit_encoded(
                X, roles, columns, clusters, impressions, weights, self.n_jobs
            )
            self._state_["is_flat"] = is_flat
            return training, clusters, weights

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
        roles: Roles,
        columns: Columns,
        clusters: Clusters,
        impressions: dict[Any, Array],
        weights: Array | None,
        n_jobs: int | None,
        expected: Array | None = None,
    ) -> Training:
        """Fit on columns that are already read, so that the second stage reads them only once."""
        validate_data(self, X, np.empty(0), skip_check_array=True)
        settings = self._settings(columns)
        if len(roles.audience) not in (0, 1, len(impressions)):
            raise ValueError(
                f"audience names {len(roles.audience)} columns, but there are {len(impressions)} "
                f"columns of impressions, {list(impressions)!r:.200}. Give one for each bin, in the "
                "same order, or one for all."
            )
        n_pages, terms = len(columns.levels["pages"]), columns.term_names()
        if settings.use_pygam:
            pygam_solver.check_size(len(columns.page), n_pages + len(terms) + self.n_knots)
        panel = build_panel(
            columns.page,
            n_pages,
            clusters.codes,
            columns.audiences,
            columns.terms,
            columns.age_codes,
        )
        training = Training(panel, list(impressions.values()), settings)
        known = None if clusters.kind == "unknown" else clusters
        fitted = fit_bins(training, weights, clusters=known, expected=expected, n_jobs=n_jobs)
        self._state_: dict[str, Any] = {
            "roles": roles._asdict(),
            "levels": columns.levels,
            "terms": terms,
            "names": list(impressions),
            "family": self.family,
            "clusters": clusters.kind,
            "n_clusters": float(clusters.copies.sum()),
            "single": rest_on_one_cluster(panel, columns.terms, clusters),
            "is_flat": False,
        }
        self._store(fitted)
        for j, others in fitted.data.dependent.items():
            reason = describe_dependence(
                terms[j], [terms[i] for i in others], self.page if n_pages > 1 else None
            )
            warnings.warn(
                f"{reason}, so its effect on reach is not estimated. Drop it.", stacklevel=4
            )
        if trouble := self._not_converged():
            warnings.warn(trouble, ConvergenceWarning, stacklevel=4)
        return training._replace(smooths=fitted.smooths)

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

    def _store(self, fitted: Fitted) -> None:
        self._state_ = self._state_ | {"bins": fitted.bins, "identified": fitted.data.identified}
        for name in fitted.bins[0]["diagnostics"]:
            setattr(
                self, f"{name}_", np.array([model["diagnostics"][name] for model in fitted.bins])
            )

    def _not_converged(self) -> str | None:
        failed = [self._state_["names"][d] for d in np.flatnonzero(~self._by_bin("converged"))]
        if not failed:
            return None
        return f"The {self.family} fit of {failed} did not converge. Fix the smoothing, or use another family."

    def _by_bin(self, key: str) -> Array:
        return np.array([model[key] for model in self._state_["bins"]])

    def _match(self, X: Any) -> Columns:
        check_is_fitted(self)
        table = Table(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return match_columns(table, Roles(**self._state_["roles"]), self._state_["levels"])

    def _predict(self, columns: Columns, n_jobs: int | None, *, as_link: bool = False) -> Array:
        """Return ``(n_bins, n_rows)`` expected impressions, or fits."""
        bins, age, page = self._state_["bins"], columns.age_codes, columns.page
        panel = build_panel(
            page, len(columns.levels["pages"]) + 1, page, columns.audiences, columns.terms, age
        )
        result = np.empty((len(bins), len(page)))

        def predict_one(d: int) -> None:
            link = predict_link(bins[d], panel, panel.audience(d), for_mean=not as_link)
            if as_link:
                result[d] = link
            else:
                to_impressions(bins[d], self._state_["family"], link, age, result[d])

        map_threads(predict_one, range(len(bins)), n_jobs)
        return result

    def _shaped(self, by_bin: Array) -> Array:
        return by_bin[0] if self._state_["is_flat"] else by_bin.T

    def _fit_for_bootstrap(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Plan:
        training, clusters, weights = self._fit(X, y, sample_weight, groups)
        codes = clusters.to_resample()
        refit = partial(self._refit, training.for_resampling(weights, codes))
        weights = np.ones(len(clusters.codes)) if weights is None else weights
        return Plan(refit, weights, codes, self._by_bin("dof").ravel())

    def _refit(self, training: Training, weights: Array, expected: Array | None = None) -> Self:
        """Fit a copy on the rows that have weight, and write their expected impressions."""
        rows, fitted = np.flatnonzero(weights), copy.copy(self)
        fitted._store(fit_bins(training, weights[rows], rows=rows, expected=expected))
        if trouble := fitted._not_converged():
            raise ValueError(trouble)
        return fitted

    def _statistics(self) -> pd.Series:
        coef = np.where(self._state_["identified"], self._by_bin("terms"), np.nan)
        return pd.Series(
            coef.ravel(), term_index(self._state_["terms"], "bin", self._state_["names"])
        )
