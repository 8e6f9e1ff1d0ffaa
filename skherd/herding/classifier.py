"""The herding classifier."""

from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skherd._base.checks import FitFailed, as_generator, check_number, check_option, warn
from skherd._base.summary import summary_table
from skherd._base.typing import Array, ColumnSpec, Seed, TableLike
from skherd._tables.fitting import check_columns, for_each_row, read_as_fitted
from skherd._tables.labels import match_labels
from skherd._tables.sample import Sample
from skherd._tables.source import Source
from skherd._tables.table import Table, is_dask
from skherd._tables.terms import level_names
from skherd.herding.inputs import TrainingRows, read_counted, read_epsilon
from skherd.herding.intervals import find_intervals
from skherd.herding.model import MODELS
from skherd.herding.result import HerdingFit, HerdingIntervals, from_format_1
from skherd.herding.search import PSEUDOCOUNT
from skherd.herding.simulation import draw_choices
from skherd.herding.solver import read_off, solve
from skherd.resampling.estimator import Estimator, Plan


@dataclass(eq=False, repr=False)
class HerdingClassifier(Estimator[TrainingRows], ClassifierMixin, BaseEstimator):
    """Predict a choice from the counts of earlier choices.

    X holds one count column per class, as `EarlierChoices` makes them, and any covariates. y is
    the choice made, and the fit is by maximum likelihood. The classifier predicts. Whether people
    copy, and how much, is for `herding_test` and `measure_herding` to say, since threads with
    tastes of their own also make history a good predictor. In ``score``, a class that ``fit``
    never saw gets a small pseudocount.

    X and y may be on Dask, in the same partitions. Predictions are then lazy frames or series.
    The fit holds only the rows that differ in their counts or covariates, up to 10 million.

    Parameters
    ----------
    model : {"local", "global", "random"}, default="local"
        With counts ``x`` that sum to ``N``, a class is chosen in proportion to ``epsilon + x / N``
        (local), to ``epsilon + x`` (global) or to a fixed rate (random).
    epsilon : "per_class", "shared", float or array-like, default="per_class"
        The pull of each class apart from history. "per_class" estimates one value each, and
        "shared" one for all, which mistakes an option's own appeal for herding. Numbers are held
        fixed, in the order of ``classes``. The random model ignores it.
    classes : list, optional
        The classes, in the order of an array's columns. By default they are sorted, and a frame's
        column names count among them.
    covariates : columns, optional
        Columns that shift each class's log epsilon, and leave the sum of epsilon as it is. A
        number gets a slope. The levels of a category, such as the question or the thread, are
        random effects: each has a taste of its own, which is integrated out. Levels may have
        options of their own, such as the answers to each question.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    epsilon_ : ndarray of shape (n_classes,)
        Infinite where history carries no weight.
    base_rates_ : ndarray of shape (n_classes,)
        The chance of each class with no history, averaged over the covariates.
    history_weight_ : float
        The mean weight that a prediction puts on earlier choices. It is the share of copied
        choices only if the covariates hold all that makes threads differ.
    log_likelihood_ : float
        The total over the training rows, in natural logarithms, with tastes integrated out.
    result_ : HerdingFit
        All that predictions need.

    Examples
    --------
    >>> from skherd import EarlierChoices
    >>> from skherd.datasets import make_threads
    >>> log = make_threads(copying=0.4, random_state=0).frame
    >>> seen = EarlierChoices("choice", group="thread", time="time").fit_transform(log)
    >>> round(HerdingClassifier().fit(seen, log["choice"]).history_weight_, 1)
    0.4
    """

    model: str = "local"
    _: KW_ONLY
    epsilon: str | ArrayLike = "per_class"
    classes: ArrayLike | None = None
    covariates: ColumnSpec = None
    result_: HerdingFit = field(init=False)
    _intervals_: HerdingIntervals | Callable[[], HerdingIntervals] = field(init=False)

    def predict_proba(self, X: TableLike) -> Array:
        """Return the chance of each class.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of ``classes_``.
        """
        if not is_dask(X):
            table = read_as_fitted(self, X)
            return self.result_.chances(table)
        check_is_fitted(self)
        check_columns(self, X, reset=False)
        fit = self.result_
        return for_each_row(lambda part: fit.chances(Table(part)), X, pd.Index(self.classes_))

    def predict_log_proba(self, X: TableLike) -> Array:
        """Return the logarithm of the chance of each class.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of ``classes_``.
        """
        chances = self.predict_proba(X)
        return np.log(chances) if is_dask(X) else np.log(chances, out=chances)

    def predict(self, X: TableLike) -> Array:
        """Return the most likely class.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows,)
            One of ``classes_`` for each row.
        """
        if is_dask(X):
            return cast(pd.DataFrame, self.predict_proba(X)).idxmax(axis=1)
        table = read_as_fitted(self, X)
        return self.classes_[self.result_.likeliest(table)]

    def summary(self) -> pd.DataFrame:
        """Return the history weight, the base rates and the covariates' effects.

        The history weight has a 95% profile-likelihood interval, which is 0 to 1 where the data
        cannot tell it. It has no p-value, as it is no evidence of copying. An effect
        ``term:class`` is in log odds against the first class and the first level.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value``.
        """
        check_is_fitted(self)
        columns, effects, warning = self._found_intervals()
        if warning is not None:
            warn(warning)
        return summary_table(columns, pd.Index([*self._statistics().index, *effects], name="term"))

    def simulate(
        self,
        X: TableLike,
        n_events: int,
        *,
        window: int | None = None,
        n_threads: int = 1000,
        random_state: Seed = None,
    ) -> pd.DataFrame:
        """Continue a thread many times, taking the fitted parameters as known.

        Parameters
        ----------
        X : table or dict
            One row: the thread's counts so far, and any covariates.
        n_events : int
            How many events to add.
        window : int, optional
            Let each event see only the last so many, as in `EarlierChoices`. The counts given
            leave the window in proportion. By default, each sees all that came before it.
        n_threads : int, default=1000
            How many continuations to draw.
        random_state : int, Generator or RandomState, optional
            The seed.

        Returns
        -------
        DataFrame of shape (n_threads, n_classes)
            The counts at the end of each continuation, those given included.
        """
        check_number("n_events", n_events, integer=True)
        check_number("n_threads", n_threads, minimum=1, integer=True)
        check_number("window", window, minimum=1, integer=True, other=[None])
        if isinstance(X, dict):
            row = pd.DataFrame([X]).rename(columns=str)
            X = row[list(self.feature_names_in_)] if hasattr(self, "feature_names_in_") else row
        table, fit = read_as_fitted(self, X), self.result_
        if table.n_rows != 1:
            raise ValueError(f"simulate continues one thread, and X has {table.n_rows} rows.")
        start, rng = np.tile(fit.read_counts(table).T, (n_threads, 1)), as_generator(random_state)
        rates = next(fit.base_rates(table))[1].T
        drawn = draw_choices(fit.model, rates, fit.strength, start, n_events, rng, window=window)
        added = [np.bincount(thread, minlength=len(self.classes_)) for thread in drawn]
        return pd.DataFrame(start + added, columns=self.classes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        if hasattr(self, "result_"):
            self._found_intervals()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_format_1(state) if "_state_" in state else state)

    def _fit(self, source: Source) -> TrainingRows:
        check_option("model", self.model, MODELS)
        covariates = source.header.select(self.covariates, "covariates")
        if source.is_lazy:
            from skherd.herding.lazy import distinct_events

            counted, sample = distinct_events(source, covariates, self.classes)
        else:
            counted, sample = read_counted(source.sample, covariates, self.classes), source.sample
        self.classes_, rows = counted.classes, TrainingRows.of(self.model, counted, sample)
        if problem := self._solve(rows, rows.weights):
            warn(problem, ConvergenceWarning)
        return rows

    def _solve(
        self, rows: TrainingRows, weights: Array | None, copies: Array | None = None
    ) -> str | None:
        """Set the fitted attributes. Return a message if the fit did not converge."""
        states = rows.states._replace(weight=np.bincount(rows.state_of_row, weights).astype(float))
        model, epsilon = self.model, read_epsilon(self.epsilon, self.classes, len(self.classes_))
        search, best, _ = solution = solve(states, rows.design, model, epsilon, copies)
        strength = search.parameters(best).strength
        self.base_rates_ = search.base_rates(best)
        self.history_weight_ = search.history_weight(best)
        self.log_likelihood_ = search.log_likelihood(best)
        is_estimated = model != "random" and isinstance(epsilon, str)
        if is_estimated or model == "random":
            epsilon = self.base_rates_ * (1 / strength if strength else np.inf)
        self.epsilon_ = np.asarray(epsilon)
        unseen_rate = PSEUDOCOUNT / (search.n_events + PSEUDOCOUNT)
        effects = read_off(search, best, rows.covariates)
        self.result_ = HerdingFit(model, rows.counts, strength, *effects, unseen_rate)
        # Intervals cost more than the fit, and a search needs none.
        self._intervals_ = partial(find_intervals, solution, model, is_estimated, self.classes_)
        if best.converged:
            return None
        return f"The fit of {self.classes_.tolist()!r:.200} did not converge. Merge rare classes."

    def _found_intervals(self) -> HerdingIntervals:
        if callable(self._intervals_):
            self._intervals_ = self._intervals_()
        return self._intervals_

    def _score(self, sample: Sample) -> float:
        choice = match_labels(sample.only_y("choices"), self.classes_, allow_new=True)
        chances = self.result_.chance_of(sample.table, choice)
        return np.average(np.log(chances), weights=sample.weights)

    def _plan(self, rows: TrainingRows) -> Plan:
        blank = copy(self)
        del blank.result_, blank._intervals_  # sending those to a worker would work them out
        return Plan(partial(blank._refit, rows), rows.weights, rows.clusters(), bounds=(0, 1))

    def _refit(self, rows: TrainingRows, weights: Array) -> Self:
        fitted = copy(self)
        if problem := fitted._solve(rows, weights, rows.copies(weights)):
            raise FitFailed(problem)
        return fitted

    def _statistics(self) -> pd.Series:
        index = pd.Index(["history_weight", *level_names("base_rate", self.classes_)], name="term")
        return pd.Series([self.history_weight_, *self.base_rates_], index=index)
