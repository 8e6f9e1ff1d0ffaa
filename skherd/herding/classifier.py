"""The herding classifier."""

import copy
import warnings
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skherd._columns.labels import match_labels, plain_array
from skherd._columns.numbers import read_counts
from skherd._columns.sample import Sample, read_sample
from skherd._columns.table import Table
from skherd._columns.terms import level_names, match_term, read_term
from skherd._fitting import (
    FitFailed,
    check_columns,
    check_number,
    check_option,
    fitting,
    read_as_fitted,
)
from skherd._random import as_generator
from skherd._summary import summary_table
from skherd._typing import Array, Seed
from skherd.herding.covariates import (
    Design,
    build_design,
    check_independent,
    effect_contrasts,
    standard_scales,
)
from skherd.herding.inputs import choice_column, own_and_total, read_counted
from skherd.herding.intervals import summary_columns
from skherd.herding.likelihood import (
    MODELS,
    Likelihood,
    States,
    collapse,
    history_weight,
    probability,
    softmax,
)
from skherd.herding.simulation import draw_choices
from skherd.herding.solver import PSEUDOCOUNT, Point, Problem, solve
from skherd.resampling.plan import Plan

_MAX_COEFFICIENTS = 2_000_000


class _Training(NamedTuple):
    states: States
    state_of_row: Array
    design: Design


class HerdingClassifier(ClassifierMixin, BaseEstimator):
    """Predict a choice from the counts of earlier choices.

    X holds one count column per class, as `EarlierChoices` makes them. The classifier predicts;
    whether people copy is for `herding_test` to decide, since threads with tastes of their own
    also make history a good predictor.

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
        Columns that shift each class's log epsilon, and leave the sum of epsilon as it is.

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
        choices only if threads share one baseline.
    log_likelihood_ : float
        The total over the training rows, in natural logarithms.

    Examples
    --------
    >>> from skherd import EarlierChoices
    >>> from skherd.datasets import make_threads
    >>> log = make_threads(copying=0.4, random_state=0).frame
    >>> seen = EarlierChoices("choice", group="thread", time="time").fit_transform(log)
    >>> round(HerdingClassifier().fit(seen, log["choice"]).history_weight_, 1)
    0.4
    """

    def __init__(
        self,
        model: str = "local",
        *,
        epsilon: Any = "per_class",
        classes: Any = None,
        covariates: Any = None,
    ) -> None:
        self.model = model
        self.epsilon = epsilon
        self.classes = classes
        self.covariates = covariates

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood.

        Parameters
        ----------
        X : table
            One count column per class, and any covariates.
        y : array-like of shape (n_rows,)
            The choice made.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._fit(X, y, sample_weight)
        return self

    def predict_proba(self, X: Any) -> Array:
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
        counts, rates, pattern = self._read_new(read_as_fitted(self, X))
        stacked = np.array(counts, dtype=float)
        return self._probability(rates.take(pattern, axis=1), stacked, stacked.sum(axis=0)).T

    def predict_log_proba(self, X: Any) -> Array:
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
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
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
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood per event.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.
        y : array-like of shape (n_rows,)
            The choice made. A class that ``fit`` never saw gets a small pseudocount.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights.

        Returns
        -------
        float
            Higher is better. Accuracy would not move with a shared epsilon.
        """
        sample = read_sample(read_as_fitted(self, X), y, sample_weight)
        counts, rates, pattern = self._read_new(sample.table)
        choice = match_labels(choice_column(sample), self.classes_, allow_new=True)
        base = np.where(choice < 0, self._state_["unseen_rate"], rates[choice, pattern])
        chances = self._probability(base, *own_and_total(counts, choice))
        return float(np.average(np.log(chances), weights=sample.weights))

    def summary(self) -> pd.DataFrame:
        """Return the history weight, the base rates and the covariates' effects.

        The history weight has a 95% profile-likelihood interval, which may start at zero. An
        effect ``term:class`` is in log odds against the first class and the first level. All of
        it assumes that threads share one baseline, given the covariates.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value``.
        """
        check_is_fitted(self)
        effects = [f"{term}:{k}" for term in self._state_["effects"] for k in self.classes_[1:]]
        index = pd.Index([*self._statistics().index, *effects], name="term")
        return summary_table(self._state_["summary"], index)

    def simulate(
        self, X: Any, n_events: int, *, n_threads: int = 1000, random_state: Seed = None
    ) -> pd.DataFrame:
        """Continue a thread many times, taking the fitted parameters as known.

        Parameters
        ----------
        X : table or dict
            One row: the thread's counts so far, and any covariates.
        n_events : int
            How many events to add. Each sees all that came before it.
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
        if isinstance(X, dict):
            row = pd.DataFrame([X]).rename(columns=str)
            X = row[list(self.feature_names_in_)] if hasattr(self, "feature_names_in_") else row
        start, drawn = self._continue(X, n_events, n_threads, random_state)
        added = [np.bincount(thread, minlength=len(self.classes_)) for thread in drawn]
        return pd.DataFrame(start + added, columns=self.classes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Plan:
        with fitting(self):
            check_option("model", self.model, MODELS)
            table = Table(X)
            check_columns(self, X)
            sample = read_sample(table, y, sample_weight, groups)
            training, contrasts = self._read_training(sample)
            problem, best = self._solve(training, sample.weights)
            if not best.converged:
                warnings.warn(self._not_converged(), ConvergenceWarning, stacklevel=3)
            free_level = self.model != "random" and isinstance(self.epsilon, str)
            self._state_["summary"] = summary_columns(problem, best, free_level, contrasts)
            return Plan(
                partial(self._refit, training), sample.all_weights(), sample.groups, bounds=(0, 1)
            )

    def _read_training(self, sample: Sample) -> tuple[_Training, Any]:
        table, weights = sample.table, sample.weights
        covariates = table.select(self.covariates, "covariates")
        self.classes_, positions, choice, own, totals = read_counted(
            sample, covariates, self.classes
        )
        limit = _MAX_COEFFICIENTS // len(positions)
        terms = [read_term(table.column(position), weights, limit) for position in covariates]
        scales = standard_scales(terms, weights)
        design, pattern = build_design(terms, scales, table.n_rows)
        check_independent(terms, design)
        effects, contrasts = effect_contrasts(terms, design) if terms else ([], None)
        self._state_: dict[str, Any] = {
            "model": self.model,
            "counts": positions,
            "covariates": [(i, term.levels) for i, term in zip(covariates, terms, strict=True)],
            "scales": scales,
            "effects": effects,
        }
        return _Training(*collapse(self.model, choice, own, totals, pattern), design), contrasts

    def _solve(self, training: _Training, weights: Array | None) -> tuple[Problem, Point]:
        weight = np.bincount(training.state_of_row, weights).astype(float)
        states, epsilon = training.states._replace(weight=weight), self._checked_epsilon()
        problem, best = solve(states, training.design, len(self.classes_), self.model, epsilon)
        strength, coef = problem.strength(best.level), problem.centred(best.coef)
        self.base_rates_ = problem.mean_rates(coef)
        self.history_weight_ = history_weight(states, strength)
        self.log_likelihood_ = float(Likelihood(states, training.design.matrix)(coef, strength)[0])
        if self.model != "random" and not isinstance(epsilon, str):
            self.epsilon_ = epsilon
        else:
            self.epsilon_ = self.base_rates_ * (1 / strength if strength else np.inf)
        unseen_rate = PSEUDOCOUNT / (problem.n_events + PSEUDOCOUNT)
        self._state_ = self._state_ | {
            "coef": coef,
            "strength": strength,
            "unseen_rate": unseen_rate,
        }
        return problem, best

    def _checked_epsilon(self) -> str | Array:
        if isinstance(self.epsilon, str):
            check_option("epsilon", self.epsilon, ["per_class", "shared"])
            return self.epsilon
        values, n_classes = np.asarray(self.epsilon, dtype=float), len(self.classes_)
        if values.shape not in [(), (n_classes,)] or not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(
                f"epsilon must be 'per_class', 'shared', a positive number or one for each of the "
                f"{n_classes} classes, not {self.epsilon!r}. For no herding, use model='random'."
            )
        order = slice(None) if self.classes is None else np.argsort(plain_array(self.classes))
        return np.full(n_classes, values)[order]

    def _not_converged(self) -> str:
        return f"The fit of {self.classes_.tolist()!r:.200} did not converge. Merge rare classes."

    def _read_new(self, table: Table) -> tuple[list[Array], Array, Array]:
        """Return the count columns, the base rates of each pattern, and each row's pattern."""
        state = self._state_
        counts = [read_counts(table.column(position)) for position in state["counts"]]
        terms = [
            match_term(table.column(i), levels, allow_new=True) for i, levels in state["covariates"]
        ]
        design, pattern = build_design(terms, state["scales"], table.n_rows)
        return counts, softmax((design.matrix @ state["coef"]).T), pattern

    def _continue(
        self, X: Any, n_events: int, n_threads: int, random_state: Seed, window: int | None = None
    ) -> tuple[Array, Array]:
        """Return the counts that each continuation starts from, and the choices that follow."""
        counts, rates, pattern = self._read_new(read_as_fitted(self, X))
        if len(pattern) != 1:
            raise ValueError(f"simulate continues one thread, and X has {len(pattern)} rows.")
        start, rng = np.tile(np.concatenate(counts), (n_threads, 1)), as_generator(random_state)
        model, strength = self._state_["model"], self._state_["strength"]
        drawn = draw_choices(model, rates[:, 0], strength, start, n_events, rng, window=window)
        return start, drawn

    def _probability(self, base: Array, counts: Array, totals: Array) -> Array:
        return probability(self._state_["model"], base, self._state_["strength"], counts, totals)

    def _fit_for_bootstrap(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Plan:
        return self._fit(X, y, sample_weight, groups)

    def _refit(self, training: _Training, weights: Array) -> Self:
        fitted = copy.copy(self)
        if not fitted._solve(training, weights)[1].converged:
            raise FitFailed(self._not_converged())
        fitted._state_["summary"] = np.full_like(self._state_["summary"], np.nan)
        return fitted

    def _statistics(self) -> pd.Series:
        index = pd.Index(["history_weight", *level_names("base_rate", self.classes_)], name="term")
        return pd.Series([self.history_weight_, *self.base_rates_], index=index)
