"""The engagement estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skherd._base.checks import check_level, check_number, check_option
from skherd._base.summary import Estimates, term_index
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, ColumnSpec, TableLike
from skherd._tables.fitting import check_columns, column_names, for_each_row, read_as_fitted
from skherd._tables.metrics import mean_poisson_d2
from skherd._tables.sample import Sample
from skherd._tables.source import Source, open_source
from skherd._tables.table import Table
from skherd._tables.terms import term_name
from skherd.engagement import tables
from skherd.engagement.fitting import fit_engagement
from skherd.engagement.inputs import unwrap
from skherd.engagement.prediction import Forecaster
from skherd.engagement.problem import Resampler
from skherd.engagement.result import EngagementFit, from_format_1, with_effects
from skherd.reach.regressor import EdgeRankRegressor
from skherd.resampling.estimator import Estimator, Plan


@dataclass(eq=False, repr=False)
class SelectionCorrectedEngagement(
    Estimator[Resampler], MultiOutputMixin, RegressorMixin, BaseEstimator
):
    """Estimate what content earns, allowing for whom the feed showed it to.

    A row is one post, or one post on one day. ``y`` has its total engagement, with a column for
    each outcome, such as likes and comments. With impressions ``E_d`` in bin ``d``, their sum
    ``E`` and the row's content ``m``::

        rate = sum(E_d / E * logistic(intercept_d + m @ coef));  y ~ Binomial(E, rate)

    Parameters
    ----------
    first_stage : EdgeRankRegressor, optional
        The model of reach, with its roles named. A clone is fitted to the ``impressions``
        columns, unless it is a ``FrozenEstimator``. Its post type and age are always controls.
    impressions : columns
        Observed impressions, one column per bin. Where the first stage is fitted, ``predict``
        does not read them, and they may be blank.
    content : columns, optional
        The attributes whose effects are wanted. Numbers get a slope. Strings and categoricals get
        a term for each level but the reference. By default, every column with no other role, or
        none if there is a ``text``.
    text : column, optional
        Raw text, whose features become shrunken terms. Errors allow for rows that share a text.
    vectorizer : transformer, optional
        Turns a list of texts into features. By default, TF-IDF of words, pairs of words, and runs
        of two to five letters. For one plain effect per word, use a ``CountVectorizer``.
    interactions : list of tuples of columns, optional
        Content columns whose products are further terms, as in ``[("humor", "price")]``. With a
        control, as in ``[("humor", "bin")]``, the content gets an effect at each of its levels.
    reference : dict, optional
        The reference level of a content column. By default, the first in sorted order that has
        engagement and occurs in more than one cluster.
    controls : columns, optional
        Further columns to hold fixed, such as the week. A column with fractions gets a slope.
        Any other gets a fixed effect, with any number of levels.
    within_page : bool, default=True
        Whether the first stage's page is a control. Without it, content that well-liked pages
        favour is credited with their appeal.
    post : column, optional
        The post's id, by which errors are clustered when there are fewer than 20 pages.
    cluster : one or two columns, optional
        Cluster the errors by these instead. Two, such as the page and the week, allow for luck
        that rows share through either.
    exposure : {"auto", "observed", "predicted", "pooled"}, default="auto"
        Where ``E_d`` comes from. "observed" gives the effect per view. "auto" does too, and with a
        first stage also gives the effect on reach, and predicts from the first stage. "predicted"
        is the published estimator's, and assumes that the feed ignores content. "pooled" ignores
        the bins: it is the uncorrected logit.
    dispersion : float or "auto", default=0.0
        Adds ``dispersion * mean**2`` to the variance, which moves weight from impressions
        towards posts. "auto" estimates it.
    alpha : float or "auto", default=0.0
        Adds ``alpha / 2 * sum(coef**2)`` to the negative log-likelihood. "auto" picks it from the
        data. With a ``text``, it applies to the text's terms alone, and 0 means "auto".
    bin_alpha : float or "auto", default="auto"
        The same for the bin intercepts' distances from their mean. "auto" is the Pearson
        dispersion over ``0.5**2``: a prior spread of 0.5 in log odds between bins.
    n_jobs : int, optional
        The number of threads in both stages. -1 uses all cores.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_outcomes, n_terms)
        The content effects, in log odds. One with no finite estimate is infinite, or NaN.
    reach_coef_ : ndarray of shape (n_terms,) or None
        Their effects on log impressions, with ``exposure="auto"`` and a first stage.
    terms_ : ndarray of shape (n_terms,)
        Their names.
    reference_ : dict
        The reference level of each categorical content column.
    controls_ : list
        The columns that were controls, the first stage's among them.
    intercept_ : ndarray of shape (n_bins,) or (n_outcomes, n_bins)
        Each bin's log odds with no content, at the average of the fixed effects.
    dispersion_ : float or ndarray of shape (n_outcomes,)
        The dispersion that was used.
    alpha_ : float or ndarray of shape (n_outcomes,)
        The ridge that was used.
    bin_alpha_ : float or ndarray of shape (n_outcomes,)
        The penalty on the bins that was used.
    first_stage_ : EdgeRankRegressor or None
        The fitted first stage, where exposure is "auto" or "predicted".
    vectorizer_ : transformer or None
        The fitted vectorizer, where there is a ``text``.
    clustered_by_ : str
        What the errors are clustered by, such as "page", "post" or "row".
    n_clusters_ : int
        The number of those clusters.

    Examples
    --------
    >>> from skherd.datasets import make_feed
    >>> feed = make_feed(random_state=0)
    >>> model = SelectionCorrectedEngagement(
    ...     impressions=feed.impressions, content=["humor", "price"], post="post"
    ... ).fit(feed.frame, feed.frame["likes"])
    >>> model.summary().index.tolist()
    ['humor', 'price']
    """

    first_stage: EdgeRankRegressor | FrozenEstimator | None = None
    _: KW_ONLY
    impressions: ColumnSpec = None
    content: ColumnSpec = None
    text: ColumnSpec = None
    vectorizer: BaseEstimator | None = None
    interactions: Sequence[ColumnSpec] | None = None
    reference: Mapping[Hashable, object] | None = None
    controls: ColumnSpec = None
    within_page: bool = True
    post: ColumnSpec = None
    cluster: ColumnSpec = None
    exposure: str = "auto"
    dispersion: float | str = 0.0
    alpha: float | str = 0.0
    bin_alpha: float | str = "auto"
    n_jobs: int | None = None
    result_: EngagementFit = field(init=False)

    def predict(self, X: TableLike) -> Array:
        """Return the expected engagement.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``; a data frame needs only those that the prediction uses. A
            new level of a control gets the average effect.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outcomes)
            Shaped as ``y`` was.
        """
        return self._predict(X, rates_only=False)

    def predict_rate(self, X: TableLike) -> Array:
        """Return the expected engagement per impression.

        Parameters
        ----------
        X : table
            As in ``predict``. Rows without impressions get the training rows' mix of bins.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outcomes)
            Shaped as ``y`` was.
        """
        return self._predict(X, rates_only=True)

    def predict_interval(self, X: TableLike, level: float = 0.9) -> pd.DataFrame:
        """Return the range of engagement that each row may get, its own luck included.

        That is luck in its rate and, where a first stage predicts its impressions, in its reach.
        A new page or a new level of a control widens the range.

        Parameters
        ----------
        X : table
            As in ``predict``.
        level : float, default=0.9
            The share of rows that the ranges should hold.

        Returns
        -------
        DataFrame
            Columns ``expected``, ``ci_low`` and ``ci_high``, beneath the outcome where there are
            several.
        """
        check_level("level", level)
        forecaster, names = self._forecaster, ["expected", "ci_low", "ci_high"]
        outcomes = forecaster.fit.layout.outcomes
        columns = pd.MultiIndex.from_product([outcomes, names]) if outcomes[1:] else pd.Index(names)

        def predict(rows: TableLike) -> pd.DataFrame:
            index = rows.index if isinstance(rows, pd.DataFrame) else None
            return pd.DataFrame(forecaster.intervals(self._read(rows), level), index, columns)

        return for_each_row(predict, X, columns)

    def summary(self) -> pd.DataFrame:
        """Return the content effects in log odds, with 95% intervals from the cluster jackknife.

        Clusters are ``cluster``, else pages given 20 or more, else ``post``, else rows. A term
        that rests on one cluster has an infinite error. Intervals and p-values also allow for the
        bias that shrinking the bins can leave. Terms under a ridge get the intervals of their
        posterior instead, which allow for their own shrinkage.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value``, indexed by
            term, beneath the outcome where there are several.
        """
        check_is_fitted(self)
        return tables.summary(self.result_, self.terms_.tolist())

    def effects(
        self,
        X: TableLike | None = None,
        y: TableLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Return the content effects as ratios, with 95% intervals.

        Parameters
        ----------
        X : table, optional
            The training data. With it, the same model is fitted again with all bins in one.
        y : array-like, optional
            The training outcomes, needed with ``X``.
        sample_weight : array-like of shape (n_rows,), optional
            The training weights.

        Returns
        -------
        DataFrame
            ``odds_ratio``, ``ci_low``, ``ci_high`` and ``p_value`` are those of ``summary``. With
            ``exposure="auto"`` and a first stage, ``reach_ratio`` is the effect on impressions
            and ``total_ratio`` the product of the two. Given the data, ``uncorrected`` is the odds
            ratio without the bins. Each of those has a ``_low`` and a ``_high`` column. If any
            content is categorical, ``reference`` names the level that each term is compared with.
        """
        check_is_fitted(self)
        layout, table = self.result_.layout, tables.effects(self.result_, self.terms_.tolist())
        if X is not None:
            check_columns(self, X, reset=False)
            with single_threaded_blas(), open_source(X, y, sample_weight) as source:
                uncorrected = self._without_bins(source)
            names = ["uncorrected", "uncorrected_low", "uncorrected_high"]
            table = table.assign(**tables.ratios(uncorrected.reindex(table.index), names))
        if self.reference_:
            table["reference"] = layout.content.reference_of_terms() * len(layout.outcomes)
        return table

    def covariance(self) -> pd.DataFrame:
        """Return the covariance of the content effects, in squared log odds.

        A contrast ``c`` of the effects has the variance ``c @ covariance @ c``.

        Returns
        -------
        DataFrame
            Indexed both ways as ``summary``, whose squared errors are its diagonal. Past 2,000
            terms, it leaves out those under a ridge. An entry that is not known is NaN.
        """
        check_is_fitted(self)
        return tables.covariance(self.result_, self.terms_.tolist())

    def bin_rates(self) -> pd.DataFrame:
        """Return each bin's share of the impressions and its rate of engagement.

        The rates are those that the bins would have on the same posts, and average to the overall
        rate. They are shrunk together, and their 95% intervals allow for that.

        Returns
        -------
        DataFrame
            Columns ``share``, ``rate``, ``ci_low`` and ``ci_high``, indexed by the columns of
            impressions, beneath the outcome where there are several.
        """
        check_is_fitted(self)
        layout, names = self.result_.layout, column_names(self)
        bins = [term_name(names[i]) for i in layout.impressions]
        return tables.bin_rates(self.result_, ["all"] if layout.exposure == "pooled" else bins)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "within_page" in state else from_format_1(state))
        if "first_stage_" in state:  # which may have been saved frozen
            self.first_stage_ = unwrap(state["first_stage_"])

    def _fit(self, source: Source) -> Resampler:
        check_option("exposure", self.exposure, ["auto", "observed", "predicted", "pooled"])
        check_option("within_page", self.within_page, [False, True, np.False_, np.True_])
        for name in ("dispersion", "alpha", "bin_alpha"):
            check_number(name, getattr(self, name), other=["auto"])
        forecaster, rows = fit_engagement(source, self.get_params(deep=False), pool=False)
        self.first_stage_, self.vectorizer_ = forecaster.first_stage, forecaster.vectorizer
        self.terms_ = np.array(rows.problem.terms, dtype=object)
        self.clustered_by_, self.n_clusters_ = rows.clusters.kind, rows.n_clusters
        self._store(forecaster.fit)
        return rows

    @property
    def _forecaster(self) -> Forecaster:
        check_is_fitted(self)
        return Forecaster(self.result_, self.first_stage_, self.vectorizer_, self.n_jobs)

    def _read(self, X: TableLike, *, rates_only: bool = False) -> Table:
        needed = self._forecaster.needed(column_names(self), rates_only=rates_only)
        return read_as_fitted(self, X, needed)

    def _predict(self, X: TableLike, *, rates_only: bool) -> Array:
        def predict(rows: TableLike) -> Array:
            found = forecaster(self._read(rows, rates_only=rates_only), rates_only=rates_only)
            return self._shaped(found.rates if rates_only else found.counts).T

        forecaster, layout = self._forecaster, self.result_.layout
        return for_each_row(predict, X, None if layout.is_flat else pd.Index(layout.outcomes))

    def _score(self, sample: Sample) -> float:
        expected = self._forecaster(sample.table).counts
        return mean_poisson_d2(sample, expected, self.result_.layout.outcomes)

    def _store(self, result: EngagementFit) -> None:
        self.result_, names, outcomes = result, column_names(self), result.outcomes
        self.coef_ = self._shaped(np.array([own.effects.coef for own in outcomes]))
        self.intercept_ = self._shaped(np.array([own.predictor.intercept for own in outcomes]))
        self.dispersion_ = self._shaped(np.array([own.dispersion for own in outcomes]))
        self.alpha_ = self._shaped(np.array([own.alpha for own in outcomes]))
        self.bin_alpha_ = self._shaped(np.array([own.bin_alpha for own in outcomes]))
        self.reach_coef_ = None if result.reach is None else result.reach.effects.coef
        self.reference_ = result.layout.content.references(names)
        self.controls_ = [names[control.position] for control in result.layout.controls]

    def _shaped(self, by_outcome: Array) -> Array:
        return by_outcome[0] if self.result_.layout.is_flat else by_outcome

    def _without_bins(self, source: Source) -> pd.DataFrame:
        """Summarise the same terms, against the same levels, on the same impressions in one bin."""
        specs, layout = self.get_params(deep=False), self.result_.layout
        specs |= {"reference": self.reference_, "exposure": "pooled"}
        if layout.exposure == "predicted":
            specs |= {"first_stage": FrozenEstimator(self.first_stage_), "exposure": "predicted"}
        pooled, rows = fit_engagement(source, specs, pool=True)
        if (names := pooled.fit.layout.outcomes) != layout.outcomes:
            raise ValueError(f"y is {names}, but fit saw {layout.outcomes}. Pass the same.")
        return tables.summary(pooled.fit, rows.problem.terms)

    def _plan(self, rows: Resampler) -> Plan:
        if rows.first_stage is not None:
            rows = rows._replace(first_stage=rows.first_stage.for_resampling(rows.clusters))
        _, std_err, dof, bias = Estimates.joined([own.effects for own in self.result_.outcomes])
        refit, quick = (partial(self._refit, own) for own in (rows, rows.for_effects_alone()))
        plan = Plan(refit, rows.problem.rows.whole().weights, rows.clusters, dof, np.isinf(std_err))
        move = partial(self._moved, rows.typical_content())
        return plan._replace(bias=bias, move=move, quick_refit=quick)

    def _refit(self, rows: Resampler, weights: Array) -> Self:
        result, first_stage = rows.refit(self.result_, self.first_stage_, weights)
        fitted = self._copy_with(result)
        fitted.first_stage_ = first_stage
        return fitted

    def _moved(self, typical: Array, values: Array) -> Self:
        return self._copy_with(with_effects(self.result_, typical, values))

    def _statistics(self) -> pd.Series:
        index = term_index(self.terms_.tolist(), "outcome", self.result_.layout.outcomes)
        return pd.Series(np.ravel(self.coef_), index)
