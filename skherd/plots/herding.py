"""Displays of a herding model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from sklearn.base import clone

from skherd._base.checks import as_generator, check_number
from skherd._base.typing import Array, Seed, TableLike
from skherd._tables.fitting import read_as_fitted
from skherd._tables.labels import match_labels
from skherd._tables.table import as_column
from skherd.herding.classifier import HerdingClassifier
from skherd.herding.simulation import draw_choices
from skherd.plots.base import ACCENT, MAIN, Axes, Display, check_estimator

_NO_HERDING = 1e15


@dataclass(eq=False)
class GoodnessDisplay(Display):
    """The log-likelihood against epsilon, or against a class's rate in the random model.

    Parameters
    ----------
    values : ndarray
        The parameter's values.
    log_likelihood : ndarray
        The total at each, in natural logarithms.
    optimum : tuple of float
        The fitted value and its log-likelihood. With no herding, epsilon is infinite.
    parameter : str
        The parameter's name.
    model : str
        The model's name.
    """

    values: Array
    log_likelihood: Array
    optimum: tuple[float, float]
    parameter: str
    model: str

    @classmethod
    def from_estimator(
        cls,
        estimator: HerdingClassifier,
        X: TableLike,
        y: ArrayLike,
        *,
        values: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Vary a fitted classifier's parameter, and plot the result.

        With an epsilon per class, their sum varies and their ratios stay as fitted.

        Parameters
        ----------
        estimator : HerdingClassifier
            A fitted classifier.
        X : table
            Its training counts.
        y : array-like
            Its training choices.
        values : array-like, optional
            Where to evaluate. By default, around the fit.
        sample_weight : array-like, optional
            Its training weights.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        GoodnessDisplay
            The drawn display.
        """
        check_estimator(estimator, HerdingClassifier)
        rates, model = estimator.base_rates_, estimator.model
        if model == "random":
            parameter, best = f"rate of {estimator.classes_[0]}", rates[0]
            values = expit(logit(best) + np.linspace(-1.5, 1.5, 61)) if values is None else values
            others = rates[1:] / rates[1:].sum()
            epsilons = [_NO_HERDING * np.r_[p, (1 - p) * others] for p in np.ravel(values)]
        else:
            is_shared = np.ndim(estimator.epsilon) == 0 and estimator.epsilon != "per_class"
            parameter = "epsilon" if is_shared else "sum of epsilon"
            best = estimator.epsilon_.mean() if is_shared else estimator.epsilon_.sum()
            low, high = (best / 10, best * 10) if np.isfinite(best) else (0.1, 1e4)
            values = np.geomspace(low, high, 61) if values is None else values
            epsilons = [value if is_shared else value * rates for value in np.ravel(values)]
        held = clone(estimator).set_params(model="local" if model == "random" else model)
        fits = (held.set_params(epsilon=epsilon).fit(X, y, sample_weight) for epsilon in epsilons)
        curve, optimum = [fit.log_likelihood_ for fit in fits], (best, estimator.log_likelihood_)
        return cls(np.asarray(values), np.array(curve), optimum, parameter, model).plot(ax)

    def _draw(self, ax: Axes) -> None:
        best, height = self.optimum
        ax.plot(self.values, self.log_likelihood, color=MAIN)
        if np.isfinite(best):
            ax.plot(best, height, "o", color=ACCENT)
            ax.axvline(best, color=ACCENT, linestyle=":", label=f"{height:.2f} at {best:.3g}")
        else:
            ax.axhline(height, color=ACCENT, linestyle="--", label=f"{height:.2f} with no herding")
        ax.set_xscale("linear" if self.model == "random" else "log")
        ax.set(xlabel=self.parameter, ylabel="log-likelihood", title=f"{self.model} model")
        ax.legend(loc="lower center", framealpha=1, edgecolor="none")


@dataclass(eq=False)
class ThreadDisplay(Display):
    """One class's running share in a thread, against bands from simulated threads.

    Parameters
    ----------
    observed : ndarray of shape (n_events,)
        The share after each event.
    bands : ndarray of shape (4, n_events)
        The simulated shares' 2.5%, 25%, 75% and 97.5% points.
    label : object
        The class.
    """

    observed: Array
    bands: Array
    label: object

    @classmethod
    def from_estimator(
        cls,
        estimator: HerdingClassifier,
        X: TableLike,
        y: ArrayLike,
        *,
        label: object = None,
        window: int | None = None,
        n_threads: int = 1000,
        random_state: Seed = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Simulate threads from a fitted classifier, and plot a real one against them.

        Parameters
        ----------
        estimator : HerdingClassifier
            A fitted classifier.
        X : table
            The thread's counted rows, in time order. Simulations start from the first one's
            counts, and give each event its own row's covariates.
        y : array-like
            The thread's choices, in the same order.
        label : object, optional
            The class to follow. By default, the thread's most chosen.
        window : int, optional
            The window that X was counted with.
        n_threads : int, default=1000
            The number of simulated threads.
        random_state : int, Generator or RandomState, optional
            The seed.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        ThreadDisplay
            The drawn display.
        """
        check_estimator(estimator, HerdingClassifier)
        check_number("window", window, minimum=1, integer=True, other=[None])
        table, classes, fit = read_as_fitted(estimator, X), estimator.classes_, estimator.result_
        choices = match_labels(as_column(y, "y", table.n_rows), classes)
        if label is None:
            k = np.bincount(choices).argmax()
        else:
            [k] = match_labels(as_column([label], "label"), classes)
        counts = fit.read_counts(table)
        totals, fewest = counts.sum(axis=0), min(window or np.inf, (len(choices) - 1) / 2)
        if np.diff(totals).min(initial=0) < -1e-6 or totals.max() < fewest - 1e-6:
            raise ValueError(
                "X must be one thread in time order. If it has a window, pass window=."
            )
        start, rng = np.tile(counts[:, 0], (n_threads, 1)), as_generator(random_state)
        rates = np.hstack([block for _, block in fit.base_rates(table)]).T[:, None]
        drawn = draw_choices(fit.model, rates, fit.strength, start, len(rates), rng, window=window)
        shares = np.cumsum(np.vstack([choices, drawn]) == k, axis=1) / (np.arange(len(choices)) + 1)
        bands = np.quantile(shares[1:], [0.025, 0.25, 0.75, 0.975], axis=0)
        return cls(shares[0], bands, classes[k]).plot(ax)

    def _draw(self, ax: Axes) -> None:
        events = np.arange(1, len(self.observed) + 1)
        for rows, opacity, label in (([0, 3], 0.15, "95% band"), ([1, 2], 0.3, "50% band")):
            low, high = self.bands[rows]
            ax.fill_between(events, low, high, color=MAIN, alpha=opacity, linewidth=0, label=label)
        ax.plot(events, self.observed, color=ACCENT, label="observed")
        ax.set(xlabel="events so far", ylabel=f"share of {self.label}")
        ax.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
