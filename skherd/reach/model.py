"""The first stage's model.

In each bin, a post's impressions ``n`` on one day follow::

    log(n + 1) = f + noise
    f = page + s(audience) + type + age + covariates
    E[n] = exp(f + h(f) + c[age])

The Gaussian family fits ``n`` itself, and has ``log(1 + max(f, 0))`` for ``f`` in the third line.
In the count families ``E[n] = exp(f)``.
"""

from typing import NamedTuple

import numpy as np

from skherd._base.typing import Array
from skherd.reach.calibration import Calibration
from skherd.reach.new_pages import NewPages
from skherd.reach.panel import Panel
from skherd.reach.spline import SplineCurve

COUNT_FAMILIES = ["poisson", "negative_binomial"]
LOG_FAMILIES = ["lognormal", *COUNT_FAMILIES]  # whose f is a logarithm
FAMILIES = ["lognormal", "gaussian", *COUNT_FAMILIES]
_LINK_LIMIT = 60.0


def response(family: str, n: Array) -> Array:
    """Return, as a new array, what a family fits."""
    return np.log1p(n, dtype=float) if family == "lognormal" else n.astype(float)


def log_scale(family: str, f: Array) -> Array:
    """Return a fit on the scale of log impressions."""
    return np.log1p(np.maximum(f, 0)) if family == "gaussian" else f


class BinModel(NamedTuple):
    """One bin's coefficients. A page without training rows has an effect of NaN.

    ``s`` is ``basis`` times ``spline``. ``terms`` has the type, the age and the covariates.
    """

    family: str
    pages: Array
    basis: SplineCurve | None
    spline: Array
    terms: Array
    calibration: Calibration | None
    new_pages: NewPages

    def link(self, panel: Panel, audience: Array | None, *, for_mean: bool) -> Array:
        """Return each row's ``f``. The page after the last stands for all new ones."""
        by_unit = np.append(self.pages, np.nan).take(panel.units.page)
        is_new = np.isnan(by_unit)
        if self.basis is not None and audience is not None:
            by_unit = self.basis.times(self.spline).extrapolate(audience, by_unit)
        if is_new.any():
            level = self.new_pages.level(None if audience is None else audience[is_new])
            by_unit[is_new] = level + for_mean * self.new_pages.spread
        return panel.to_rows(by_unit, panel.terms @ self.terms)

    def mean(self, f: Array, age: Array) -> Array:
        """Return each row's ``E[n]``."""
        f = log_scale(self.family, f).clip(-_LINK_LIMIT, _LINK_LIMIT)
        return np.exp(f if self.calibration is None else f + self.calibration(f, age))
