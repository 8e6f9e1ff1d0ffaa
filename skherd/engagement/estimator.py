"""The engagement estimator."""

import copy
import warnings
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skherd._clusters import Clusters
from skherd._columns.numbers import read_tallies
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
from skherd._typing import Array
from skherd.engagement import inputs
from skherd.engagement.content import read_content, term_names
from skherd.engagement.design import build_design
from skherd.engagement.exposure import EXPOSURES, Exposure, split, stack_observed, warn_of_excess
from skherd.engagement.outcome import OutcomeModel
from skherd.engagement.prediction import predict_rates
from skherd.engagement.training import Training, fit_outcomes
from skherd.reach.inputs import Columns
from skherd.reach.regressor import EdgeRankRegressor
from skherd.reach.training import Training as ReachTraining
from skherd.resampling.plan import Plan


class _Rows(NamedTuple):
    """What the bootstrap needs of a fit. ``reach`` is None if exposure is held fixed."""

    sample: Sample
    training: Training
    reach: ReachTraining | None
    exposure: Exposure
    clusters: Clusters


class SelectionCorrectedEngagement(RegressorMixin, BaseEstimator):
    """Estimate what content earns, allowing for whom the feed showed it to.

    With impressions ``E_d`` in bin ``d``, their sum ``E`` and the row's content ``m``::

        rate = sum(E_d / E * logistic(intercept_d + m @ coef));  y ~ Binomial(E, rate)

    Parameters
    ----------
    first_stage : EdgeRankRegressor, optional
        The model of reach, with its roles named. A clone is fitted to the ``impressions``
        columns, unless it is a ``FrozenEstimator``. Its post type and age always enter as
        controls, and so does its page where there are 2 to 19 pages.
    impressions : columns
        Observed impressions, one column per bin. With predicted exposure, ``predict`` allows
        them to be blank.
    content : columns, optional
        The attributes whose effects are wanted; by default every column with no other role.
        Strings and categoricals get one term for each level but the reference.
    interactions : list of tuples of columns, optional
        Content columns whose products are further terms, as in ``[("humor", "price")]``.
    reference : dict, optional
        The reference level of a content column. By default, its first in sorted order.
    controls : columns, optional
        Further fixed effects, with any number of levels. "page" compares posts within a page.
    post : column, optional
        The post's id, by which errors are clustered when there are fewer than 20 pages.
    cluster : column, optional
        Cluster the errors by this column instead.
    exposure : {"predicted", "observed", "pooled"}, default="predicted"
        Where ``E_d`` comes from. "observed" is more precise unless reach reacts to engagement,
        and needs no first stage. "pooled" ignores the bins: it is the uncorrected logit.
    dispersion : float or "auto", default=0.0
        Adds ``dispersion * mean**2`` to the variance, which moves weight from impressions
        towards posts. "auto" estimates it.
    alpha : float, default=0.0
        Adds ``alpha / 2 * sum(coef**2)`` to the negative log-likelihood.
    bin_alpha : float, default=1.0
        The same for the bin intercepts' distances from their mean.
    n_jobs : int, optional
        The number of threads in both stages. -1 uses all cores.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_outcomes, n_terms)
        The content effects, in log odds.
    terms_ : ndarray of shape (n_terms,)
        Their names.
    intercept_ : ndarray of shape (n_bins,) or (n_outcomes, n_bins)
        Each bin's log odds with no content, at the average of the controls.
    dispersion_ : float or ndarray of shape (n_outcomes,)
        The dispersion that was used.
    first_stage_ : EdgeRankRegressor or None
        The fitted first stage, where exposure is predicted.
    clustered_by_ : str
        What the errors are clustered by, such as "page", "post" or "row".
    n_clusters_ : int
        The number of those clusters.

    Examples
    --------
    >>> from skherd.datasets import make_feed
    >>> feed = make_feed(random_state=0)
    >>> model = SelectionCorrectedEngagement(
    ...     impressions=feed.impressions,
    ...     content=["humor", "price"],
    ...     post="post",
    ...     exposure="observed",
    ... ).fit(feed.frame, feed.frame["likes"])
    >>> model.summary().index.tolist()
    ['humor', 'price']
    """

    def __init__(
        self,
        first_stage: Any = None,
        *,
        impressions: Any = None,
        content: Any = None,
        interactions: Any = None,
        reference: Any = None,
        controls: Any = None,
        post: Any = None,
        cluster: Any = None,
        exposure: str = "predicted",
        dispersion: float | str = 0.0,
        alpha: float = 0.0,
        bin_alpha: float = 1.0,
        n_jobs: int | None = None,
    ) -> None:
        self.first_stage = first_stage
        self.impressions = impressions
        self.content = content
        self.interactions = interactions
        self.reference = reference
        self.controls = controls
        self.post = post
        self.cluster = cluster
        self.exposure = exposure
        self.dispersion = dispersion
        self.alpha = alpha
        self.bin_alpha = bin_alpha
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit both stages, and the standard errors.

        Parameters
        ----------
        X : table
            One row per post, or per post and day.
        y : array-like of shape (n_rows,) or (n_rows, n_outcomes)
            Each row's total engagement, such as likes and comments.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """Return the expected engagement.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``. A new level of a control gets the average effect.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outcomes)
            Shaped as ``y`` was.
        """
        rates, total = self._predict(read_as_fitted(self, X))
        return self._shaped(rates * total).T

    def predict_rate(self, X: Any) -> Array:
        """Return the expected engagement per impression.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outcomes)
            Shaped as ``y`` was.
        """
        rates, _ = self._predict(read_as_fitted(self, X))
        return self._shaped(rates).T

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of Poisson deviance explained, averaged over outcomes.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.
        y : array-like of shape (n_rows,) or (n_rows, n_outcomes)
            Each row's total engagement.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        float
            At most 1, and finite even where ``y`` is all zero.
        """
        sample = read_sample(read_as_fitted(self, X), y, sample_weight)
        rates, total = self._predict(sample.table)
        return mean_poisson_d2(sample, rates * total, self._state_["names"])

    def summary(self) -> pd.DataFrame:
        """Return the content effects in log odds, with 95% intervals from the cluster jackknife.

        Clusters are ``cluster``, else pages given 20 or more, else ``post``, else rows. A term
        that rests on one cluster has an infinite error.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value``, indexed by
            term, beneath the outcome where there are several.
        """
        check_is_fitted(self)
        if objection := self._state_["objection"]:
            raise ValueError(objection)
        coef, std_err, dof = map(self._by_outcome, ("content", "std_err", "dof"))
        return summary_table(t_columns(coef, std_err, dof), self._statistics().index)

    def effects(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """Return odds ratios with 95% intervals, and beside them the uncorrected ones.

        Parameters
        ----------
        X : table, optional
            The training data. With it, the same model is fitted with ``exposure="pooled"``.
        y : array-like, optional
            The training outcomes, needed with ``X``.
        sample_weight : array-like of shape (n_rows,), optional
            The training weights.

        Returns
        -------
        DataFrame
            Columns ``odds_ratio``, ``ci_low``, ``ci_high`` and ``p_value``; given the data, also
            ``uncorrected``, ``uncorrected_low`` and ``uncorrected_high``.
        """
        summary = self.summary()
        with np.errstate(over="ignore"):
            table = np.exp(summary[["coef", "ci_low", "ci_high"]]).rename(
                columns={"coef": "odds_ratio"}
            )
        table["p_value"] = summary["p_value"]
        if X is not None:
            pooled = clone(self).set_params(exposure="pooled").fit(X, y, sample_weight)
            if (names := pooled._state_["names"]) != self._state_["names"]:
                raise ValueError(
                    f"y is {names}, but fit saw {self._state_['names']}. Pass the same."
                )
            columns = ["uncorrected", "uncorrected_low", "uncorrected_high"]
            table[columns] = pooled.effects().iloc[:, :3]
        return table

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.target_tags.positive_only = True
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> _Rows:
        with fitting(self):
            check_option("exposure", self.exposure, EXPOSURES)
            check_number("dispersion", self.dispersion, other=["auto"])
            check_number("alpha", self.alpha)
            check_number("bin_alpha", self.bin_alpha)
            sample = read_sample(Table(X), y, sample_weight, groups)
            check_columns(self, X)
            table, weights = sample.table, sample.weights

            stage = clone(self.first_stage) if inputs.unwrap(self.first_stage) else None
            roles = inputs.find_roles(table, inputs.unwrap(stage), self.get_params(deep=False))
            first = inputs.read_first_stage(sample, roles, self.exposure)
            first_clusters, clusters = inputs.read_clusters(sample, roles, first)
            training = self._read_training(sample, roles, first, clusters)

            self.first_stage_: Any = stage if self.exposure == "predicted" else None
            if isinstance(self.first_stage_, EdgeRankRegressor):
                shown = sample._replace(
                    y=[table.column(i) for i in roles.impressions], is_flat=False
                )
                expected, n_jobs = np.empty((len(shown.y), table.n_rows)), self._first_stage_jobs()
                source = self.first_stage_._fit_encoded(
                    X, shown, first, first_clusters, n_jobs, expected
                )
            else:
                source, expected = None, self._impressions(table)
            exposure = split(expected, weights)
            for name, counts in training.outcomes.items():
                warn_of_excess(name, counts, exposure.total, weights)

            known = None if clusters.objection else clusters
            models, starts = fit_outcomes(training, exposure, weights, known, self.n_jobs)
            if trouble := self._store(models, exposure):
                warnings.warn(trouble, ConvergenceWarning, stacklevel=3)
            return _Rows(sample, training._replace(starts=starts), source, exposure, clusters)

    def _read_training(
        self, sample: Sample, roles: inputs.Roles, first: Columns, clusters: Clusters
    ) -> Training:
        table, weights = sample.table, sample.weights
        outcomes = {name: counts.astype(float) for name, counts in sample.counts().items()}
        content = read_content(table, roles.content, self.interactions, self.reference, weights)
        inputs.check_content(content, outcomes, self.alpha, self.content is None)
        controls = inputs.read_controls(table, roles, first, weights)
        terms = term_names(table, content)
        self.clustered_by_, self.n_clusters_ = clusters.kind, round(clusters.copies.sum())
        self.terms_ = np.array(terms, dtype=object)
        self._state_: dict[str, Any] = {
            "exposure": self.exposure,
            "impressions": roles.impressions,
            "content": content.spec,
            "controls": {position: term.levels for position, term in controls.items()},
            "post_type": roles.first.post_type,
            "post_age": roles.first.post_age,
            "names": list(outcomes),
            "is_flat": sample.is_flat,
            "objection": clusters.objection,
        }
        n_bins = 1 if self.exposure == "pooled" else len(roles.impressions)
        design = build_design(
            table.n_rows, n_bins, content.dense_columns(), content.sparse, list(controls.values())
        )
        return Training(design, outcomes, terms, self.dispersion, self.alpha, self.bin_alpha)

    def _first_stage_jobs(self) -> int | None:
        return self.first_stage_.n_jobs or self.n_jobs

    def _impressions(self, table: Table) -> Array:
        """Return a new ``(n_bins, n_rows)`` matrix, from the fitted first stage or the table."""
        stage, positions = inputs.unwrap(self.first_stage_), self._state_["impressions"]
        if stage is None:
            if (first := table.column(positions[0])).isna().all():
                raise ValueError(
                    f"Column {first.name!r} is blank (NaN), and this exposure needs impressions. "
                    "For drafts, use exposure='predicted', or fill in those that you plan to buy."
                )
            observed = [read_tallies(table.column(i)) for i in positions]
            return stack_observed(observed, self._state_["exposure"] == "pooled")
        check_is_fitted(stage)
        if len(stage.gcv_) != len(positions):
            raise ValueError(
                f"first_stage has {len(stage.gcv_)} bins, but impressions names {len(positions)} "
                "columns. Name one for each."
            )
        return stage._predict(table, self._first_stage_jobs())

    def _store(self, models: list[OutcomeModel], exposure: Exposure) -> str | None:
        """Keep the fit, and describe it if it did not converge."""
        self._state_ = self._state_ | {"outcomes": models, "mix": exposure.mix}
        self.coef_ = self._shaped(self._by_outcome("content"))
        self.intercept_ = self._shaped(self._by_outcome("intercept"))
        self.dispersion_ = self._shaped(self._by_outcome("dispersion"))
        failed = [self._state_["names"][i] for i in np.flatnonzero(~self._by_outcome("converged"))]
        if failed:
            return f"The fit of {failed} did not converge. Raise bin_alpha, or merge rare bins."
        return None

    def _by_outcome(self, key: str) -> Array:
        return np.array([model[key] for model in self._state_["outcomes"]])

    def _shaped(self, by_outcome: Array) -> Array:
        return by_outcome[0] if self._state_["is_flat"] else by_outcome

    def _predict(self, table: Table) -> tuple[Array, Array]:
        """Return each outcome's rates, and each row's impressions."""
        exposure = split(self._impressions(table), mix=self._state_["mix"])
        return predict_rates(self._state_, table, exposure.shares), exposure.total

    def _fit_for_bootstrap(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Plan:
        sample, training, reach, exposure, clusters = self._fit(X, y, sample_weight, groups)
        codes = clusters.to_resample()
        training = training.for_resampling(exposure, sample.weights, codes)
        source = exposure if reach is None else reach.for_resampling(sample.weights, codes)
        refit = partial(self._refit, training, source)
        dof, std_err = (self._by_outcome(key).ravel() for key in ("dof", "std_err"))
        design = training.design
        typical = np.median(design.content[:, one_row_each(clusters.codes)], axis=1)
        move = partial(self._moved, np.pad(typical + design.centres, (0, design.n_sparse)))
        return Plan(refit, sample.all_weights(), codes, dof, np.isinf(std_err), move=move)

    def _moved(self, typical: Array, values: Array) -> Self:
        """Return a copy with other effects, and the same fit where content is ``typical``."""
        moved, models = copy.copy(self), copy.deepcopy(self._state_["outcomes"])
        for model, content in zip(models, np.split(values, len(models)), strict=True):
            model["intercept"] -= (content - model["content"]) @ typical
            model["content"] = content
        moved._state_ = self._state_ | {"outcomes": models}
        moved.coef_, moved.intercept_ = (
            self._shaped(moved._by_outcome(key)) for key in ("content", "intercept")
        )
        return moved

    def _refit(self, training: Training, source: ReachTraining | Exposure, weights: Array) -> Self:
        rows, fitted = np.flatnonzero(weights), copy.copy(self)
        if isinstance(source, Exposure):
            exposure = source.take(rows)
        else:
            expected = np.empty((len(source.impressions), len(rows)))
            fitted.first_stage_ = self.first_stage_._refit(source, weights, expected)
            exposure = split(expected, weights[rows])
        models, _ = fit_outcomes(training.take(rows, weights), exposure, weights[rows])
        if trouble := fitted._store(models, exposure):
            raise FitFailed(trouble)
        return fitted

    def _statistics(self) -> pd.Series:
        index = term_index(self.terms_.tolist(), "outcome", self._state_["names"])
        return pd.Series(self._by_outcome("content").ravel(), index)
