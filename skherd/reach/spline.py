"""Penalised cubic splines, held as polynomial pieces."""

from typing import NamedTuple, TypedDict

import numpy as np

from skherd._groups import blocks, unsort
from skherd._typing import Array


class Curve(TypedDict):
    """Cubic pieces in the audience, or with ``log`` in ``log1p`` of it.

    ``pieces`` has four rows per interval, for the powers of the position within it. With several
    columns it is a basis, and with one dimension a fitted function.
    """

    breaks: Array
    pieces: Array
    log: bool


class Smooth(NamedTuple):
    """A basis without the constant, and a root ``R`` of its penalty ``|R @ coef|**2``."""

    basis: Curve
    root: Array


def natural_spline(audience: Array, n_knots: int, *, log: bool = False) -> Smooth:
    """Build the natural cubic spline with knots at quantiles of the distinct values.

    Its coefficients are its values at all knots but the first. The penalty is the integrated
    squared second derivative, with the range scaled to 1. Two distinct values are needed.
    """
    distinct = np.unique(np.log1p(audience) if log else audience)
    k = min(n_knots, len(distinct))
    places = np.linspace(0, len(distinct) - 1, k)
    below = np.minimum(places.astype(int), len(distinct) - 2)
    knots = distinct[below] + (places - below) * (distinct[below + 1] - distinct[below])
    widths = (knots[1:] - knots[:-1]) / (knots[-1] - knots[0])

    values = np.eye(k)[:, 1:]
    rises = values[1:] - values[:-1]
    slopes = rises / widths[:, None]
    # A continuous slope ties the inner second derivatives to the changes of slope.
    overlap = np.diag((widths[:-1] + widths[1:]) / 3) + np.eye(k - 2, k=1) * widths[:-1] / 6
    overlap += np.triu(overlap, 1).T
    bends = np.zeros((k, k - 1))
    bends[1:-1] = np.linalg.solve(overlap, slopes[1:] - slopes[:-1])
    left, right = (part * widths[:, None] ** 2 / 6 for part in (bends[:-1], bends[1:]))
    pieces = np.stack([values[:-1], rises - 2 * left - right, 3 * left, right - left], axis=1)
    root = np.linalg.cholesky(overlap).T @ bends[1:-1]
    return Smooth(Curve(breaks=knots, pieces=pieces.reshape(-1, k - 1), log=log), root)


def evaluate(curve: Curve, audience: Array) -> Array:
    """Evaluate a basis or a function, holding the audience within the range of the breaks."""
    values = np.empty((len(audience), *curve["pieces"].shape[1:]))
    for rows in blocks(len(audience)):
        values[rows] = _evaluate_block(curve, audience[rows])
    return values


def _evaluate_block(curve: Curve, audience: Array) -> Array:
    breaks = curve["breaks"]
    x = np.clip(np.log1p(audience) if curve["log"] else audience, breaks[0], breaks[-1])
    interval = np.zeros(len(x), dtype=np.int16)
    for inner in breaks[1:-1]:  # quicker than a binary search, for so few
        interval += x >= inner
    interval = interval.astype(np.intp)
    t = (x - breaks.take(interval)) / (breaks[1:] - breaks[:-1]).take(interval)
    if curve["pieces"].ndim == 1:
        a, b, c, d = (power.take(interval) for power in curve["pieces"].reshape(-1, 4).T)
        return a + t * (b + t * (c + t * d))
    # Sorted by interval, each run of rows is one small product with that interval's piece.
    order = np.argsort(interval.astype(np.int16), kind="stable")
    powers = np.ones((4, len(x)))
    t.take(order, out=powers[1])
    np.multiply(powers[1], powers[1], out=powers[2])
    np.multiply(powers[2], powers[1], out=powers[3])
    values, start = np.empty((len(x), curve["pieces"].shape[1])), 0
    for j, stop in enumerate(np.bincount(interval).cumsum()):
        np.matmul(
            powers[:, start:stop].T, curve["pieces"][4 * j : 4 * j + 4], out=values[start:stop]
        )
        start = stop
    return values.take(unsort(np.arange(len(x)), order), axis=0)


def with_coefficients(basis: Curve, coef: Array) -> Curve:
    """Return the function that a basis and its coefficients make."""
    return Curve(breaks=basis["breaks"], pieces=basis["pieces"] @ coef, log=basis["log"])


def extrapolate(curve: Curve, audience: Array) -> Array:
    """Evaluate a function. Beyond its range, reach grows at most in proportion to audience."""
    values = evaluate(curve, audience)
    edges = curve["breaks"][[0, 1, -2, -1]]
    edges = np.expm1(edges) if curve["log"] else edges
    if edges[0] <= audience.min() and audience.max() <= edges[-1]:
        return values
    logs, heights = np.log1p(edges), evaluate(curve, edges)
    low, high = np.clip((heights[1::2] - heights[::2]) / (logs[1::2] - logs[::2]), 0, 1)
    x = np.log1p(audience)
    return values + low * np.minimum(x - logs[0], 0) + high * np.maximum(x - logs[-1], 0)
