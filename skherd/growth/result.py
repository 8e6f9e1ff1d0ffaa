"""A fitted growth model, and the tables made from it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.summary import summary_table, t_columns
from skherd._base.typing import Array
from skherd._tables.table import Table
from skherd.growth.covariates import Covariate, covariate_matrix, covariate_names
from skherd.growth.curves import CURVES, Classic, Fading
from skherd.growth.cycle import HOURS, cycle_names, daily_cycle
from skherd.growth.inference import Uncertainty
from skherd.growth.model import GrowthLayout, GrowthModel
from skherd.growth.steps import Observed, Steps, read_steps


class GrowthFit(NamedTuple):
    """All that a fit leaves.

    ``ladder`` holds the ages at which the training steps ended. ``luck`` is the variance of a
    factor that stays with a thread's rate. ``few_steps`` holds the training steps if they are few
    enough for forecasts to weigh coefficients by them. A bootstrap's refit has no ``uncertainty``.
    """

    layout: GrowthLayout
    covariates: list[Covariate]
    ladder: Array
    has_clock: bool
    coef: Array
    luck: float
    log_likelihood: float
    converged: bool
    uncertainty: Uncertainty | None
    cycle_band: Array
    few_steps: Observed | None

    def read(self, table: Table) -> Steps:
        """Read new steps, whose times must be of the same kind as in ``fit``."""
        steps = read_steps(table, covariate_matrix(table, self.covariates))
        if np.isnan(steps.clock).all() == self.has_clock:
            kind = "datetimes" if self.has_clock else "numbers or durations"
            raise ValueError(f"The model was fitted on {kind}. Count these steps from {kind} too.")
        return steps

    @property
    def model(self) -> GrowthModel:
        """The equations that the coefficients belong to."""
        return GrowthModel(self.layout)

    def summary(self) -> pd.DataFrame:
        """Return the terms in their own units, with their intervals."""
        law, rows = self.model.law, self.model.split(np.eye(len(self.coef)))
        growth = self._classic_rows(law) if isinstance(law, Classic) else self._fading_rows(law)
        growth[:, 4] = np.nan
        units = np.array([c.unit for c in self.covariates for _ in c.names]).reshape(-1, 1)
        slopes = np.vstack([rows.cycle, rows.covariates / units])
        names = [*law.names, *cycle_names(self.layout.harmonics), *covariate_names(self.covariates)]
        columns = np.vstack([growth, self._columns(slopes @ self.coef, slopes)])
        return summary_table(columns, pd.Index(names, name="term"))

    def lowest(self) -> Array:
        """Return the lowest values that the summary's terms can have."""
        law, n_free = self.model.law, 2 * self.layout.harmonics + self.layout.n_covariates
        rates = [law.scales.largest if name == "market" else 0 for name in law.names]
        return np.append(rates, np.full(n_free, -np.inf))

    def curves(self, law: Fading) -> pd.DataFrame:
        """Return the fading model's curves at their knots."""
        rates = self._fading_rows(law)[:, 0].reshape(len(CURVES), -1)
        return pd.DataFrame(rates.T, pd.Index(law.ages, name="age"), CURVES)

    def cycle(self) -> pd.DataFrame:
        """Return the daily cycle by the hour of the day, with 95% intervals."""
        values = np.c_[daily_cycle(self.model.split(self.coef[:, None]).cycle), self.cycle_band]
        return pd.DataFrame(values, pd.Index(HOURS, name="hour"), ["rate", "ci_low", "ci_high"])

    def _columns(self, values: Array, slopes: Array) -> Array:
        if self.uncertainty is None:
            return t_columns(values, np.nan * values, np.nan)
        return self.uncertainty.columns(values, slopes)

    def _classic_rows(self, law: Classic) -> Array:
        """Find intervals for ``p = a s``, ``q`` and ``s``, and turn the last into ``m = 1 / s``."""
        (a, q, s), scales = law.rates(self.coef), self.layout.scales
        slopes = np.zeros((3, len(self.coef)))
        slopes[0, 0], slopes[0, 2] = a * s, a / scales.largest
        slopes[1, 1], slopes[2, 2] = 1 / scales.span, 1 / scales.largest
        columns = self._columns(np.array([a * s, q, s]), slopes).clip(0)
        _, std_err, low, high, _ = columns[2]
        with np.errstate(divide="ignore"):
            columns[2, :4] = 1 / s, std_err / s**2, np.maximum(1 / high, scales.largest), 1 / low
        return columns

    def _fading_rows(self, law: Fading) -> Array:
        """Find intervals for the curves' logarithms, and turn them into rates per unit of age."""
        knots = np.tile(np.arange(len(law.ages)), len(CURVES))
        own = knots + law.n_knots * np.arange(len(CURVES)).repeat(len(law.ages))
        values = self.coef[own] - knots - np.log(law.scales.first)
        logs = self._columns(values, np.eye(len(self.coef))[own])
        with np.errstate(over="ignore"):
            columns = np.exp(logs)
        columns[:, 1] = columns[:, 0] * logs[:, 1]
        return columns
