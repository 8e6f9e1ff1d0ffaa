"""Predicting a page that was not in the training data.

Page effects absorb page size, and the spline learns only from growth within pages, so neither
says anything of a new page alone. Their sum does, and it is regressed on the mean audience:
on its logarithm, where the levels are logarithms (``log``).
"""

from typing import NamedTuple

import numpy as np

from skherd._base.typing import Array
from skherd.reach.smoothing import Reduced, smooth
from skherd.reach.spline import SplineCurve, natural_spline

_PAGES_PER_KNOT = 10
_MAX_KNOTS = 5


class NewPages(NamedTuple):
    """A new page's level, and ``spread``: what not knowing it exactly adds to its log mean."""

    intercept: float
    curve: SplineCurve | None
    spread: float

    @classmethod
    def fit(cls, levels: Array, audience: Array | None, monotonic: bool, log: bool) -> "NewPages":
        """Regress the known pages' levels on their audiences: on a line, unless pages are many."""
        intercept, curve, n_pages = float(levels.mean()), None, len(levels)
        residual = levels - intercept
        if audience is not None and np.ptp(audience) > 1e-9 * audience.max():
            n_knots = 2 if monotonic else min(max(n_pages // _PAGES_PER_KNOT, 2), _MAX_KNOTS)
            basis, root = natural_spline(audience, n_knots, log=log)
            values = basis(audience)
            values -= (centre := values.mean(axis=0))
            gram, rhs, rss = values.T @ values, residual @ values, float(residual @ residual)
            problem = Reduced(gram, rhs, rss, 1, n_pages, 1e-13 * gram.trace())
            coef = smooth(problem, root, None).coef
            coef = np.maximum(coef, 0) if monotonic else coef
            intercept = intercept - centre @ coef
            curve = basis.times(coef)._replace(in_counts=not log)
            residual -= values @ coef
        spread = np.logaddexp.reduce(residual) - np.log(n_pages)
        return cls(intercept, curve, float(spread) if log else 0.0)

    def level(self, audience: Array | None) -> Array | float:
        """Return what stands in for the page effect and the spline together."""
        if self.curve is None or audience is None:
            return self.intercept
        return self.curve.extrapolate(audience, self.intercept)
