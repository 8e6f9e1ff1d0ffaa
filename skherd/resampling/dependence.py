"""Tracing a caller's statistic back to the estimator's own terms.

Resampling cannot see the noise of a term that rests on one cluster, and sees it poorly where there
are a few. Whatever is computed from such a term has the same defect. So each term is moved in turn,
to see which statistics follow.
"""

from collections.abc import Callable

import numpy as np

from skherd._base.arrays import ratio
from skherd._base.typing import Array
from skherd.resampling.estimator import Plan

_MAX_MOVES = 200
_WELL_SUPPORTED = 25


def trace(
    plan: Plan,
    measure: Callable[[Array], Array] | None,
    terms: Array,
    term_errors: Array,
    errors: Array,
) -> Plan:
    """Restate what the plan says of each term for each of the caller's statistics.

    ``measure`` gives the statistics at other values of the ``terms``. Both kinds of errors are
    the standard deviations of the samples.
    """
    dof = np.broadcast_to(plan.dof, terms.shape)
    typical = np.median(np.sort(dof)[-_WELL_SUPPORTED:]) if len(dof) else np.inf
    traced = Plan(plan.refit, plan.weights, plan.clusters, typical)
    if measure is None:
        return traced
    estimate = measure(terms)
    # Irregular steps, so that no sum or difference of terms cancels.
    sizes = np.random.default_rng(0).uniform(1, 2, len(terms))

    def change(values: Array) -> Array:
        with np.errstate(all="ignore"):
            moved = measure(values)
            same = np.isclose(moved, estimate, 1e-9, 1e-6 * np.nan_to_num(errors), equal_nan=True)
            return np.where(same, 0, np.nan_to_num(np.abs(moved - estimate), nan=np.inf))

    is_lost = (plan.unmeasurable | np.isinf(terms) | np.isinf(term_errors)) & ~np.isnan(terms)
    start = np.nan_to_num(terms, posinf=0, neginf=0)
    # Far, and both ways, so that a sign, a rank or a maximum follows too.
    far = 2 * np.abs(start) + 100 * np.nan_to_num(term_errors, posinf=0)
    far = np.where(far > 0, far, 1) * sizes
    unmeasurable = np.zeros(len(estimate), dtype=bool)
    for sign in (1, -1) if is_lost.any() else ():
        unmeasurable |= change(np.where(is_lost, start + sign * far, terms)) > 0

    explained, excess, bias = np.zeros((3, len(estimate)))
    bias_in_errors = ratio(np.broadcast_to(plan.bias, terms.shape), term_errors)
    for group in _groups(np.flatnonzero(~is_lost & (term_errors > 0)), dof):
        values = terms.copy()
        values[group] += np.where(sizes[group] < 1.5, 1, -1) * term_errors[group]
        variance = np.minimum(change(values), 1e100) ** 2
        explained += variance
        bias += np.sqrt(variance) * bias_in_errors[group].max()
        excess += variance * (1 / dof[group].min() - 1 / typical)
    # The inverse degrees of freedom are the terms' own, averaged by their shares of the variance.
    inverse = 1 / typical + ratio(excess, np.fmax(explained, errors**2))
    with np.errstate(divide="ignore"):
        return traced._replace(dof=1 / np.maximum(inverse, 0), unmeasurable=unmeasurable, bias=bias)


def _groups(positions: Array, dof: Array) -> list[Array]:
    """Move each term alone or, where there are very many, with others that are as well known."""
    order = positions[np.argsort(dof[positions], kind="stable")]
    return np.array_split(order, min(len(order), _MAX_MOVES)) if len(order) else []
