"""Predicting a page that was not in the training data.

Page effects absorb page size, and the spline learns only from growth within pages, so neither
says anything of a new page alone. Their sum does, and it is regressed on log mean audience.
"""

from typing import TypedDict

import numpy as np

from skherd._typing import Array
from skherd.reach.smoothing import Reduced, smooth
from skherd.reach.spline import Curve, evaluate, extrapolate, natural_spline, with_coefficients

_PAGES_PER_KNOT = 10
_MAX_KNOTS = 5


class NewPages(TypedDict):
    """A new page's level, and ``spread``: what not knowing it exactly adds to its log mean."""

    intercept: float
    curve: Curve | None
    spread: float


def fit_new_pages(levels: Array, audience: Array | None, monotonic: bool, log: bool) -> NewPages:
    """Regress the known pages' levels on their audiences: on a line, unless pages are many.

    ``log`` says that the levels are logarithms, as in all families but the Gaussian.
    """
    intercept, curve = float(levels.mean()), None
    residual = levels - intercept
    if audience is not None and np.ptp(audience) > 1e-9 * audience.max():
        n_knots = 2 if monotonic else min(max(len(levels) // _PAGES_PER_KNOT, 2), _MAX_KNOTS)
        basis, root = natural_spline(audience, n_knots, log=log)
        values = evaluate(basis, audience)
        centre = values.mean(axis=0)
        values -= centre
        gram = values.T @ values
        problem = Reduced(
            gram,
            residual @ values,
            float(residual @ residual),
            1,
            len(levels),
            1e-13 * gram.trace(),
        )
        coef = smooth(problem, root, None).coef
        coef = np.maximum(coef, 0) if monotonic else coef
        intercept, curve = intercept - centre @ coef, with_coefficients(basis, coef)
        residual -= values @ coef
    spread = residual.max() + np.log(np.exp(residual - residual.max()).mean())
    return NewPages(intercept=intercept, curve=curve, spread=float(spread) if log else 0.0)


def new_page_level(model: NewPages, audience: Array | None) -> Array | float:
    """Return what stands in for the page effect and the spline together."""
    if model["curve"] is None or audience is None:
        return model["intercept"]
    return model["intercept"] + extrapolate(model["curve"], audience)
