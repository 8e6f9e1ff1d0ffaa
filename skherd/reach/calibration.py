"""From a fit on the log scale to expected impressions.

``exp(fit) - 1`` falls short of the mean, and one smearing factor goes negative on small posts.
So the mean is modelled as ``exp(fit + h(fit) + c[age])``, by Poisson regression on a table of
sums. The penalty shrinks ``h`` towards one constant factor, and ``c`` towards nothing. The ages
are needed in sparse bins, where ``log(n + 1)`` is far from additive.
"""

from typing import NamedTuple

import numpy as np

from skherd._base.arrays import blocks, ratio
from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._core.newton import KnownStep, Point, maximise

_GRID = 509  # a prime, so that evenly spaced fits do not land on the grid's edges
_KNOT_QUANTILES = np.array([0.2, 2, 5, 10, 18, 30, 43, 57, 70, 82, 92, 99]) / 100
_PRIOR_ROWS = 30.0
_TOLERANCE = 1e-5
_TRACE = 1e-3  # impressions added in all, so that an empty bin stays positive


class Calibration(NamedTuple):
    """``h`` at the middles of an even grid that starts at ``low``, and ``c`` by age."""

    low: float
    width: float
    curve: Array
    by_age: Array

    def __call__(self, fit: Array, age: Array) -> Array:
        """Return ``h(fit) + c[age]``. The even grid spares the search that np.interp makes."""
        place = fit - (self.low + self.width / 2)
        place *= 1 / self.width
        np.clip(place, 0, len(self.curve) - 1, out=place)
        index = place.astype(np.intp)
        place -= index
        place *= np.diff(self.curve, append=self.curve[-1]).take(index)
        index += age * len(self.curve)
        place += (self.by_age[:, None] + self.curve).take(index)
        return place


class FittedRows(NamedTuple):
    """Each row's fit on the log scale, its impressions, its age and its weight."""

    fit: Array
    y: Array
    age: Array
    weights: Array | None


def calibrate(parts: Parts[FittedRows], n_ages: int, monotonic: bool) -> tuple[Calibration, bool]:
    """Estimate ``h`` and ``c``, and say whether that converged."""
    ends = np.array(parts.collect(lambda part: (part.fit.min(), part.fit.max())))
    low, width = float(ends.min()), max(float(np.ptp(ends)), 1e-6) * (1 + 1e-9) / _GRID

    def tabulate(part: FittedRows) -> Array:
        fit, y, age, weights = part
        sums = np.zeros((2, n_ages * _GRID))
        for rows in blocks(len(fit)):
            index = ((fit[rows] - low) * (1 / width)).astype(np.intp)
            index += age[rows] * _GRID
            for table, amount in zip(sums, (np.exp(fit[rows]), y[rows].astype(float)), strict=True):
                np.add.at(table, index, amount if weights is None else weights[rows] * amount)
        return sums.reshape(2, n_ages, _GRID)

    exposure, observed = parts.sum(tabulate)
    observed = observed + _TRACE / exposure.sum() * exposure
    middles = low + width * (np.arange(_GRID) + 0.5)
    curve, by_age, converged = _poisson_regression(exposure, observed, exposure * np.exp(-middles))
    if monotonic:
        curve = np.maximum.accumulate(middles + curve) - middles
        curve += np.log(observed.sum() / (np.exp(by_age) @ exposure @ np.exp(curve)))
    return Calibration(low, width, curve, by_age), converged


def _poisson_regression(exposure: Array, observed: Array, rows: Array) -> tuple[Array, Array, bool]:
    by_fit, by_age = observed.sum(axis=0), observed.sum(axis=1)
    hats = _hat_functions(rows.sum(axis=0), by_fit)
    k = len(hats)
    # A large post's count is far noisier than Poisson, so the prior grows with the mean.
    knot_prior = 1 + _PRIOR_ROWS * ratio(hats @ by_fit, hats @ rows.sum(axis=0))
    steps = np.eye(k - 1, k, 1) - np.eye(k - 1, k)
    penalty = np.diag(np.append(np.zeros(k), 1 + _PRIOR_ROWS * ratio(by_age, rows.sum(axis=1))))
    penalty[:k, :k] = steps.T * np.minimum(knot_prior[1:], knot_prior[:-1]) @ steps
    target = np.append(hats @ by_fit, by_age)

    def likelihood(coef: Array, _: bool) -> Point[KnownStep]:
        age_factor, fit_factor = np.exp(coef[k:]), np.exp(coef[:k] @ hats)
        cross, pull = hats * fit_factor @ exposure.T * age_factor, penalty @ coef
        information = penalty + np.diag(np.append(np.zeros(k), cross.sum(axis=0)))
        information[:k, :k] += hats * (age_factor @ exposure * fit_factor) @ hats.T
        information[:k, k:], information[k:, :k] = cross, cross.T
        gradient = target - np.append(cross.sum(axis=1), cross.sum(axis=0)) - pull
        value = (target - pull / 2) @ coef - cross.sum()
        return Point(value, gradient, KnownStep(np.linalg.solve(information, gradient)))

    start = np.append(np.full(k, np.log(by_fit.sum() / exposure.sum())), np.zeros(len(by_age)))
    coef, _, _, converged = maximise(likelihood, start, _TOLERANCE)
    return coef[:k] @ hats, coef[k:], converged


def _hat_functions(rows: Array, impressions: Array) -> Array:
    """Place knots where the rows are and where the impressions are, half and half."""
    share = np.cumsum(rows / rows.sum() + impressions / impressions.sum()) / 2
    knots = np.unique(np.searchsorted(share, _KNOT_QUANTILES))
    place = np.interp(np.arange(_GRID), knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(place - np.arange(len(knots))[:, None]), 0)
