"""The engagement estimator."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skherd._clusters import Clusters
from skherd._columns.labels import match_labels, read_labels
from skherd._columns.sample import Sample, read_sample
from skherd._columns.table import Table
from skherd._columns.terms import count_rows, term_name
from skherd._core.ridge import count_terms
from skherd._fitting import (
    check_columns,
    check_level,
    check_number,
    check_option,
    fitting,
    read_as_fitted,
)
from skherd._metrics import mean_poisson_d2
from skherd._saving import from_plain, to_plain
from skherd._summary import Estimates, term_index
from skherd._typing import Array
from skherd.engagement import inputs, tables
from skherd.engagement.diagnostics import object_to_rows, warn_of_ids
from skherd.engagement.exposure import EXPOSURES, split, warn_of_excess
from skherd.engagement.luck import Luck
from skherd.engagement.outcome import Fitted, Start
from skherd.engagement.prediction import Prediction, intervals, predict_rates, read_impressions
from skherd.engagement.replicates import FittedRows, with_effects
from skherd.engagement.result import EngagementFit, Layout, from_format_1
from skherd.engagement.text import Texts
from skherd.engagement.training import EngagementProblem, Settings
from skherd.reach.inputs import FirstStageColumns
from skherd.reach.problem import FirstStageProblem
from skherd.reach.regressor import EdgeRankRegressor, fit_encoded, predict_bins
from skherd.resampling.plan import Plan

_LUCK_ROWS = 20_000


def _used(stage: EdgeRankRegressor) -> set[int]:
    """List the columns that the first stage's predictions read."""
    return set(stage.result_.layout.roles.positions())


def _unknown_reach(stage: EdgeRankRegressor, table: Table) -> Array | float:
    """Return the variance of log reach that comes of not knowing each row's page."""
    layout, bins = stage.result_.layout, stage.result_.bins
    if layout.roles.page is None:
        return 0
    is_new = match_labels(table.column(layout.roles.page), layout.pages, allow_new=True) < 0
    return is_new * 2 * np.mean([fit.model.new_pages.spread for fit in bins])


class SelectionCorrectedEngagement(RegressorMixin, BaseEstimator):
    """Estimate what content earns, allowing for whom the feed showed it to.

    With impressions ``E_d`` in bin ``d``, their sum ``E`` and the row's content ``m``::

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

    def __init__(
        self,
        first_stage: Any = None,
        *,
        impressions: Any = None,
        content: Any = None,
        text: Any = None,
        vectorizer: BaseEstimator | None = None,
        interactions: Any = None,
        reference: Any = None,
        controls: Any = None,
        within_page: bool = True,
        post: Any = None,
        cluster: Any = None,
        exposure: str = "auto",
        dispersion: float | str = 0.0,
        alpha: float | str = 0.0,
        bin_alpha: float | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.first_stage = first_stage
        self.impressions = impressions
        self.content = content
        self.text = text
        self.vectorizer = vectorizer
        self.interactions = interactions
        self.reference = reference
        self.controls = controls
        self.within_page = within_page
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
            The columns seen in ``fit``; a data frame needs only those that the prediction uses. A
            new level of a control gets the average effect.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outcomes)
            Shaped as ``y`` was.
        """
        return self._shaped(self._predict(self._read(X)).counts).T

    def predict_rate(self, X: Any) -> Array:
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
        return self._shaped(self._predict(self._read(X, rates_only=True), True).rates).T

    def predict_interval(self, X: Any, level: float = 0.9) -> pd.DataFrame:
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
        table, outcomes = self._read(X), self.result_.layout.outcomes
        in_reach = np.zeros(table.n_rows)
        if stage := inputs.unwrap(self.first_stage_):
            in_reach += _unknown_reach(stage, table)
        values = intervals(self.result_, self._predict(table), in_reach, level)
        columns = term_index(["expected", "ci_low", "ci_high"], "outcome", outcomes)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(
            values, index, columns.set_names(None, level=-1) if outcomes[1:] else list(columns)
        )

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
        sample = read_sample(self._read(X), y, sample_weight)
        return mean_poisson_d2(
            sample, self._predict(sample.table).counts, self.result_.layout.outcomes
        )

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

    def effects(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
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
            uncorrected = self._without_bins(X, y, sample_weight).summary()
            names = ["uncorrected", "uncorrected_low", "uncorrected_high"]
            table = table.join(tables.ratios(uncorrected, names))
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
        layout, names = self.result_.layout, self._column_names()
        bins = [term_name(names[i]) for i in layout.impressions]
        return tables.bin_rates(self.result_, ["all"] if layout.exposure == "pooled" else bins)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.target_tags.positive_only = True
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"result_": to_plain(state["result_"])} if "result_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "within_page" in state else from_format_1(state))
        if hasattr(self, "result_"):
            self._store(from_plain(EngagementFit, self.result_))

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None, *, pool: bool = False
    ) -> FittedRows:
        with fitting(self):
            self._check_parameters()
            sample, specs = read_sample(Table(X), y, sample_weight, groups), self.get_params(False)
            check_columns(self, X)
            table, weights = sample.table, sample.weights
            stage = inputs.unwrap(self.first_stage)
            has_stage = inputs.fits_first_stage(stage, self.exposure)
            self.first_stage_: Any = clone(self.first_stage, safe=False) if has_stage else None

            roles = inputs.find_roles(
                table, inputs.unwrap(clone(self.first_stage, safe=False)), specs
            )
            first = inputs.read_first_stage(sample, roles, has_stage)
            texts = Texts.read(table.column(roles.text[0])) if roles.text else None
            first_clusters, clusters = inputs.read_clusters(sample, roles, first, texts)
            counts = {name: values.astype(float) for name, values in sample.counts().items()}
            terms = inputs.read_terms(sample, roles, first, counts, clusters, texts, specs)
            self.vectorizer_, spec = terms.vectorizer, terms.content.spec

            source, expected = self._fit_first_stage(X, sample, roles, first, first_clusters)
            total = None if expected is None else expected.sum(axis=0)
            is_predicted = self.exposure == "predicted"
            if expected is None or not is_predicted:
                expected = read_impressions(table, roles.impressions)
            exposure = split(expected, weights)
            if pool or self.exposure == "pooled":
                exposure = exposure.pooled()
            for name, values in counts.items():
                warn_of_excess(name, values, exposure.total, weights)

            problem = EngagementProblem(
                terms.design(len(exposure.mix), list(terms.controls.terms.values())),
                counts,
                terms.content.names(table, self.vectorizer_),
                spec.is_shrunk,
                spec.is_split,
                terms.pages,
                None if total is None or is_predicted else terms.reach_problem(exposure.total),
                Settings(self.dispersion, self.bin_alpha, self.alpha or ("auto" if texts else 0)),
            )
            outcomes, reach, correlations = problem.fit(
                exposure, total, weights, clusters, self.n_jobs
            )
            if clusters.kind == "row":
                why_no_errors = object_to_rows(table, roles.positions(), terms.content, outcomes)
                clusters = clusters._replace(why_no_errors=why_no_errors)
            warn_of_ids(table, terms.content, outcomes, clusters)

            layout = Layout(
                "observed" if self.exposure == "auto" and not has_stage else self.exposure,
                roles.impressions,
                spec,
                terms.controls.specs(),
                list(counts),
                sample.is_flat,
            )
            self.terms_ = np.array(problem.terms, dtype=object)
            self.clustered_by_, self.n_clusters_ = clusters.kind, clusters.n_clusters
            fits = [outcome.fit for outcome in outcomes]
            self._store(
                EngagementFit(
                    layout, fits, reach, exposure.mix, clusters.why_no_errors, correlations
                )
            )
            self._measure_luck(sample, roles.first.post, outcomes)
            starts = [Start(own.fit, own.coef, own.near.sums) for own in outcomes]
            held = None if is_predicted and source is not None else exposure
            return FittedRows(weights, clusters, problem, starts, source, held, total)

    def _measure_luck(self, sample: Sample, post: int | None, outcomes: list[Fitted]) -> None:
        table, weights = sample.table, sample.weights
        rows = np.arange(table.n_rows)
        if len(rows) > _LUCK_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(len(rows), _LUCK_ROWS, replace=False))
        n_posts = count_rows(table.n_rows, weights)
        if post is not None:
            n_posts = len(read_labels(table.column(post)).levels)
        means, fits = [own.rate[rows] * own.likelihood.model.trials[rows] for own in outcomes], []
        if self.first_stage_ is not None:
            means = list(self._predict(table.take(rows)).counts)
        for fitted, mean in zip(outcomes, means, strict=True):
            counts, own = (
                fitted.likelihood.model.counts[rows],
                None if weights is None else weights[rows],
            )
            n_terms = min(count_terms(fitted.near.system), 0.8 * n_posts)
            fits.append(fitted.fit._replace(luck=Luck.of(counts, mean, own, n_posts, n_terms)))
        self.result_: EngagementFit = self.result_._replace(outcomes=fits)

    def _read(self, X: Any, *, rates_only: bool = False) -> Table:
        check_is_fitted(self)
        layout, stage = self.result_.layout, inputs.unwrap(self.first_stage_)
        needed = layout.positions()
        if stage is not None:
            needed |= _used(stage)
        elif not rates_only:
            needed |= set(layout.impressions)
        return read_as_fitted(self, X, needed)

    def _check_parameters(self) -> None:
        check_option("exposure", self.exposure, EXPOSURES)
        check_option("within_page", self.within_page, [False, True, np.False_, np.True_])
        check_number("dispersion", self.dispersion, other=["auto"])
        check_number("alpha", self.alpha, other=["auto"])
        check_number("bin_alpha", self.bin_alpha, other=["auto"])

    def _fit_first_stage(
        self,
        X: Any,
        sample: Sample,
        roles: inputs.Roles,
        first: FirstStageColumns,
        clusters: Clusters,
    ) -> tuple[FirstStageProblem | None, Array | None]:
        """Return what refitting the first stage needs, and its expected impressions."""
        stage, table = self.first_stage_, sample.table
        if not isinstance(stage, EdgeRankRegressor):
            return None, None if stage is None else self._expected(table, len(roles.impressions))
        shown = sample._replace(y=[table.column(i) for i in roles.impressions], is_flat=False)
        check_columns(stage, X)
        n_jobs = stage.n_jobs or self.n_jobs
        return fit_encoded(stage, shown, first, clusters, n_jobs, with_expected=True)

    def _expected(self, table: Table, n_bins: int) -> Array:
        """Return the fitted first stage's ``(n_bins, n_rows)`` impressions."""
        stage = inputs.unwrap(self.first_stage_)
        assert stage is not None
        check_is_fitted(stage)
        if len(stage.gcv_) != n_bins:
            raise ValueError(
                f"first_stage has {len(stage.gcv_)} bins, but impressions names {n_bins} columns. "
                "Name one for each."
            )
        return predict_bins(stage, table, stage.n_jobs or self.n_jobs)

    def _store(self, result: EngagementFit) -> None:
        self.result_, names, outcomes = result, self._column_names(), result.outcomes
        self.coef_ = self._shaped(np.array([own.effects.coef for own in outcomes]))
        self.intercept_ = self._shaped(np.array([own.predictor.intercept for own in outcomes]))
        self.dispersion_ = self._shaped(np.array([own.dispersion for own in outcomes]))
        self.alpha_ = self._shaped(np.array([own.alpha for own in outcomes]))
        self.bin_alpha_ = self._shaped(np.array([own.bin_alpha for own in outcomes]))
        self.reach_coef_ = None if result.reach is None else result.reach.effects.coef
        self.reference_ = result.layout.content.references(names)
        self.controls_ = [names[control.position] for control in result.layout.controls]

    def _column_names(self) -> list[Any]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _shaped(self, by_outcome: Array) -> Array:
        return by_outcome[0] if self.result_.layout.is_flat else by_outcome

    def _predict(self, table: Table, rates_only: bool = False) -> Prediction:
        layout = self.result_.layout
        if self.first_stage_ is not None:
            impressions = self._expected(table, len(layout.impressions))
        elif rates_only and all(table.column(i).isna().all() for i in layout.impressions):
            impressions = np.zeros((len(layout.impressions), table.n_rows))
        else:
            impressions = read_impressions(table, layout.impressions)
        if layout.exposure == "pooled":
            impressions = impressions.sum(axis=0, keepdims=True)
        return predict_rates(self.result_, table, self.vectorizer_, impressions)

    def _without_bins(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """Fit the same terms, against the same levels, to the same impressions in one bin."""
        read_as_fitted(self, X)
        pooled, layout = clone(self).set_params(reference=self.reference_), self.result_.layout
        if layout.exposure == "predicted":
            stage = FrozenEstimator(inputs.unwrap(self.first_stage_))
            pooled.set_params(first_stage=stage, exposure="predicted")
        else:
            pooled.set_params(exposure="pooled")
        pooled._fit(X, y, sample_weight, pool=True)
        if (names := pooled.result_.layout.outcomes) != layout.outcomes:
            raise ValueError(f"y is {names}, but fit saw {layout.outcomes}. Pass the same.")
        return pooled

    def _fit_for_bootstrap(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Plan:
        rows = self._fit(X, y, sample_weight, groups)
        codes, weights = rows.clusters.to_resample(), rows.weights
        if rows.first_stage is not None and rows.clusters.crossed is None:
            rows = rows._replace(first_stage=rows.first_stage.for_resampling(codes))
        _, std_err, dof, bias = Estimates.joined([own.effects for own in self.result_.outcomes])
        return Plan(
            partial(self._refit, rows),
            np.ones(len(rows.clusters.codes)) if weights is None else weights,
            codes,
            dof,
            np.isinf(std_err),
            move=partial(self._moved, rows.typical_content()),
            bias=bias,
            crossed=rows.clusters.crossed,
            quick_refit=partial(self._refit, rows.for_effects_alone()),
        )

    def _refit(self, rows: FittedRows, weights: Array) -> Self:
        fitted = copy.copy(self)
        result, fitted.first_stage_ = rows.refit(self.result_, self.first_stage_, weights)
        fitted._store(result)
        return fitted

    def _moved(self, typical: Array, values: Array) -> Self:
        moved = copy.copy(self)
        moved._store(with_effects(self.result_, typical, values))
        return moved

    def _statistics(self) -> pd.Series:
        index = term_index(self.terms_.tolist(), "outcome", self.result_.layout.outcomes)
        return pd.Series(np.ravel(self.coef_), index)
