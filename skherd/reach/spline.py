"""Penalised cubic splines, held as polynomial pieces."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline

from skherd._base.typing import Array


class SplineCurve(NamedTuple):
    """Cubic pieces, as in SciPy's ``PPoly``, in the audience or with ``log`` in ``log1p`` of it.

    With a third axis of ``powers`` it is a basis, and without one a fitted function. ``in_counts``
    says that its values are impressions, and not their logarithms.
    """

    breaks: Array
    powers: Array
    log: bool
    in_counts: bool = False

    @classmethod
    def of_pieces(cls, breaks: Array, pieces: Array, log: bool) -> "SplineCurve":
        """Take four rows for each interval: the rising powers of the share of it that is passed."""
        by_power = pieces.reshape(len(breaks) - 1, 4, *pieces.shape[1:]).swapaxes(0, 1)
        scaled = (by_power.T / np.diff(breaks)[:, None] ** np.arange(4)).T
        return cls(breaks, np.ascontiguousarray(scaled[::-1]), log)

    @property
    def audiences(self) -> Array:
        """The audience at each break."""
        return np.expm1(self.breaks) if self.log else self.breaks

    def __call__(self, audience: Array) -> Array:
        """Evaluate it, holding the audience within the range of the breaks."""
        x = np.clip(np.log1p(audience) if self.log else audience, *self.breaks[[0, -1]])
        # PPoly does the same, but in twice the time and without letting other bins' threads run.
        piece = np.searchsorted(self.breaks[1:-1], x, side="right")
        t, n_pieces = x - self.breaks.take(piece), len(self.breaks) - 1
        local = np.stack([t * t * t, t * t, t, np.ones(len(t))], axis=-1)[:, None]
        rows = sparse.bsr_array((local, piece, np.arange(len(t) + 1)), (len(t), 4 * n_pieces))
        return rows @ np.concatenate(self.powers.swapaxes(0, 1))

    def times(self, coef: Array) -> "SplineCurve":
        """Return the function that a basis and its coefficients make."""
        return self._replace(powers=self.powers @ coef)

    def extrapolate(self, audience: Array, base: Array | float) -> Array:
        """Add a function to a base. Past its range, reach grows at most as the audience does."""
        values, edges = base + self(audience), self.audiences[[0, 1, -2, -1]]
        if edges[0] <= audience.min() and audience.max() <= edges[-1]:
            return values
        x, logs, heights = np.log1p(audience), np.log1p(edges), self(edges)[:, None] + base
        heights = np.log(np.maximum(heights, 1)) if self.in_counts else heights
        low, high = np.clip(np.diff(heights, axis=0)[::2] / np.diff(logs)[::2, None], 0, 1)
        growth = low * np.minimum(x - logs[0], 0) + high * np.maximum(x - logs[-1], 0)
        return values * np.exp(growth) if self.in_counts else values + growth


class Smooth(NamedTuple):
    """A basis without the constant, and a root ``R`` of its penalty ``|R @ coef|**2``."""

    basis: SplineCurve
    root: Array


def natural_spline(audience: Array, n_knots: int, *, log: bool = False) -> Smooth:
    """Build the natural cubic spline with knots at quantiles of the distinct values.

    Its coefficients are its values at all knots but the first. The penalty is the integrated
    squared second derivative, with the range scaled to 1. Two distinct values are needed.
    """
    distinct = np.unique(np.log1p(audience) if log else audience)
    k, last = min(n_knots, len(distinct)), len(distinct) - 1
    knots = np.interp(np.linspace(0, last, k), np.arange(last + 1.0), distinct)
    powers, span = CubicSpline(knots, np.eye(k)[:, 1:], bc_type="natural").c, knots[-1] - knots[0]
    # The second derivative is linear between the inner knots (Green and Silverman, section 2.1).
    # Cholesky reads only the lower triangle.
    widths, bends = np.diff(knots) / span, 2 * span**2 * powers[1, 1:]
    overlap = np.diag((widths[:-1] + widths[1:]) / 3) + np.eye(k - 2, k=-1) * widths[1:] / 6
    return Smooth(SplineCurve(knots, powers, log), np.linalg.cholesky(overlap).T @ bends)
