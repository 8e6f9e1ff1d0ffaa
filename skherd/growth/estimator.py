"""The Bass regressor."""

from collections import deque
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skherd._base.arrays import blocks
from skherd._base.checks import as_generator, check_level, check_number, check_option, warn
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, ColumnSpec, Seed, TableLike
from skherd._tables.fitting import read_as_fitted
from skherd._tables.sample import Sample
from skherd._tables.source import Source
from skherd._tables.table import Table
from skherd.growth.clock import Until
from skherd.growth.curves import LAWS, Fading
from skherd.growth.cycle import MAX_HARMONICS
from skherd.growth.forecasting import continue_threads, read_present
from skherd.growth.model import SMALLEST_MEAN, log_chance
from skherd.growth.result import GrowthFit
from skherd.growth.steps import Observed, read_arrivals
from skherd.growth.training import GrowthTraining, fit_growth, read_training, refit_growth
from skherd.resampling.estimator import Estimator, Plan


@dataclass(eq=False, repr=False)
class BassRegressor(Estimator[GrowthTraining], RegressorMixin, BaseEstimator):
    """Predict how threads grow, among people who wake and sleep.

    X is a table of steps from `count_arrivals`, and y is its ``arrivals``, which are not read from
    X. The fit is by maximum likelihood, with weak priors that matter only where steps are few.
    Threads that differ in appeal look just like imitation, so no term shows that people copy.
    Steps of no width are taken as given, and score zero.

    Parameters
    ----------
    model : {"fading", "classic"}, default="fading"
        With ``X`` arrivals so far, ``R`` of them recent, the rate is ``own(age) + recent(age) R +
        hot(age) R^2 / (R + 5) + total(age) X`` (fading) or ``(m - X) (p + q X / m)`` (classic).
        Real threads fade. The classic model suits a market that fills up, and gives all threads
        the same one.
    cycle : int, default=2
        The number of harmonics in the daily cycle that multiplies the rate: waves of 24 hours, 12
        hours, 8 hours and so on. With 0 there is no cycle.
    covariates : columns, optional
        Further columns of X, numbers or categories, that multiply the rate. A forecast holds them
        at their last values.

    Attributes
    ----------
    innovation_, imitation_, market_ : float
        The classic model's ``p`` and ``q``, per unit of age, and ``m``. The market is infinite, and
        ``p`` is zero, where growth shows no sign of slowing.
    curves_ : DataFrame
        The fading model's ``own``, ``recent``, ``hot`` and ``total``, per unit of age, by age.
    cycle_ : DataFrame
        The ``rate`` at each hour of the day against the day's mean, with a 95% band for the true
        cycle from ``ci_low`` to ``ci_high``. The band allows for the harmonics that are left out.
    log_likelihood_ : float
        The total over the training steps, in natural logarithms.
    converged_ : bool
        Whether the search reached the maximum.
    result_ : GrowthFit
        All that the fit leaves, as a named tuple.

    Examples
    --------
    >>> from skherd import count_arrivals
    >>> from skherd.datasets import make_arrivals
    >>> data = make_arrivals(50, market=200, random_state=0)
    >>> steps = count_arrivals(data.frame["time"], group=data.frame["thread"], posted=data.posted,
    ...                        until=data.until)
    >>> round(BassRegressor("classic").fit(steps, steps["arrivals"]).market_, -1)
    200.0
    """

    model: str = "fading"
    _: KW_ONLY
    cycle: int = 2
    covariates: ColumnSpec = None
    result_: GrowthFit = field(init=False)

    def predict(self, X: TableLike) -> Array:
        """Return the expected arrivals in each step, given what was known at its start.

        Parameters
        ----------
        X : table
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_steps,)
            To look further ahead than one step, use `forecast`.
        """
        return self._predict(read_as_fitted(self, X))[0][:, 0]

    def forecast(
        self, steps: TableLike, until: Until, *, level: float = 0.9, random_state: Seed = None
    ) -> pd.DataFrame:
        """Forecast each thread's total, by continuing it many times from its last step.

        Parameters
        ----------
        steps : table
            What `count_arrivals` made of the threads so far, with any covariates. They may be of
            any ages, and need not be those of ``fit``.
        until : age or time
            The horizon: a ``Timedelta`` since each thread's start, a time, or an age as a number
            if the times were numbers.
        level : float, default=0.9
            The chance that an interval holds the total. It allows for the thread's own luck, and
            for the uncertainty of the fit.
        random_state : int, Generator or RandomState, optional
            The seed.

        Returns
        -------
        DataFrame
            Indexed by thread: the arrivals ``seen`` so far, and the total's ``median``, ``ci_low``
            and ``ci_high``.
        """
        check_is_fitted(self)
        check_level("level", level)
        present, rng = read_present(self.result_, Table(steps), until), as_generator(random_state)
        tails = max(1 - level, 1e-3)
        n_draws = int(np.clip(3e5 / len(present.threads), 40 / tails, 400 / tails))
        ranks = (np.array([0.5, (1 - level) / 2, (1 + level) / 2]) * n_draws).astype(int)
        with single_threaded_blas():
            parts = continue_threads(self.result_, present, n_draws, rng)
            added = np.vstack([np.sort(deque(part, 1)[0].added)[:, ranks] for part in parts])
        totals = present.steps.seen[:, None] + np.pad(added, [(0, 0), (1, 0)])
        return pd.DataFrame(totals, present.threads, ["seen", "median", "ci_low", "ci_high"])

    def simulate(
        self, steps: TableLike, until: Until, *, n_draws: int = 1000, random_state: Seed = None
    ) -> pd.DataFrame:
        """Continue each thread many times, and return the whole paths.

        Parameters
        ----------
        steps : table
            As in `forecast`.
        until : age or time
            As in `forecast`.
        n_draws : int, default=1000
            How many continuations to draw. Each has its own plausible coefficients, which all
            threads share, so a sum over threads has the right spread.
        random_state : int, Generator or RandomState, optional
            The seed.

        Returns
        -------
        DataFrame
            Running totals, indexed by thread and age from now to the horizon, a column per draw.
        """
        check_is_fitted(self)
        check_number("n_draws", n_draws, minimum=1, integer=True)
        present, rng = read_present(self.result_, Table(steps), until), as_generator(random_state)
        with single_threaded_blas():
            parts = continue_threads(self.result_, present, n_draws, rng)
            states = [state for part in parts for state in part]
        threads = np.concatenate([np.arange(len(present.threads))[s.rows] for s in states])
        totals = np.vstack([s.added for s in states]) + present.steps.seen[threads, None]
        keys = [present.threads[threads], np.concatenate([s.age for s in states])]
        paths = pd.DataFrame(totals, pd.MultiIndex.from_arrays(keys, names=["thread", "age"]))
        return paths[~paths.index.duplicated()].sort_index().rename_axis(columns="draw")

    def summary(self) -> pd.DataFrame:
        """Return the model's terms, with 95% intervals.

        First come ``innovation``, ``imitation`` and ``market``, or the curves at some ages.
        They have no p-value. Then come the cycle's waves and the covariates, on the scale of the
        log rate. Errors come from leaving out each thread, or each step of a single thread.

        Returns
        -------
        DataFrame
            Columns ``coef``, ``std_err``, ``ci_low``, ``ci_high`` and ``p_value``.
        """
        check_is_fitted(self)
        return self.result_.summary()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # opening it makes the tables anew
        return {name: value for name, value in state.items() if name not in ("curves_", "cycle_")}

    def _fit(self, source: Source) -> GrowthTraining:
        source.require_memory("BassRegressor", "Count a sample of whole threads")
        check_option("model", self.model, LAWS)
        check_number("cycle", self.cycle, integer=True)
        if self.cycle > MAX_HARMONICS:
            raise ValueError(
                f"cycle counts the harmonics of a day, at most {MAX_HARMONICS}, and is not a "
                f"period. Try 2 in place of {self.cycle}."
            )
        training = read_training(source.sample, self.covariates)
        self._store(fit_growth(training, self.model, int(self.cycle)))
        if not self.converged_:
            message = f"The {self.model} model did not converge. Try fewer terms, or the other."
            warn(message, ConvergenceWarning)
        return training

    def _store(self, result: GrowthFit) -> None:
        self.result_, self.cycle_ = result, result.cycle()
        self.log_likelihood_, self.converged_ = result.log_likelihood, result.converged
        if isinstance(law := result.model.law, Fading):
            self.curves_ = result.curves(law)
        else:
            self.innovation_, self.imitation_, self.market_ = result.summary()["coef"].tolist()[:3]

    def _predict(self, table: Table) -> tuple[Array, Array, Array]:
        """Return each step's mean, dispersion and width."""
        model, coef = self.result_.model, self.result_.coef[:, None]
        steps = self.result_.read(table)
        mean, alpha = np.empty((2, table.n_rows, 1))
        for rows in blocks(table.n_rows, 16_384):
            prepared = model.prepare(steps.take(rows))
            mean[rows], alpha[rows] = model.distribution(model.split(coef), prepared)
        return np.maximum(mean, SMALLEST_MEAN), alpha, steps.width

    def _score(self, sample: Sample) -> float:
        mean, alpha, width = self._predict(sample.table)
        values = log_chance(read_arrivals(sample), mean, alpha)[:, 0]
        return np.average(values * (width > 0), weights=sample.weights)

    def _plan(self, rows: GrowthTraining) -> Plan:
        refit, bounds = partial(self._refit, rows.observed), (self.result_.lowest(), np.inf)
        return Plan(refit, rows.observed.weights, rows.clusters, bounds=bounds)

    def _refit(self, observed: Observed, weights: Array) -> Self:
        return self._copy_with(refit_growth(self.result_, observed._replace(weights=weights)))

    def _statistics(self) -> pd.Series:
        return self.result_.summary()["coef"].rename(None)
