"""Likelihood-based intervals for a fitted herding model."""

from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from skherd._summary import t_columns
from skherd._typing import Array
from skherd.herding.likelihood import history_weight
from skherd.herding.solver import MAX_LEVEL, Point, Problem

_Z = float(ndtri(0.975))
_MAX_COEFFICIENTS = 1000


def summary_columns(problem: Problem, best: Point, free_level: bool, contrasts: Any) -> Array:
    """Return summary rows: the history weight, the base rates, then the covariates' effects."""
    low = high = centre = best
    p_value = np.nan
    if free_level and problem.mean_pull > 0:
        null = problem.maximise(0.0, best.coef) if best.level else best
        distance = _distance(best, null)
        # Under no herding half of all estimates are exactly zero, so the test has one tail.
        p_value = ndtr(-distance) if best.level else 1.0
        low = null if distance <= _Z else _profile_end(problem, best, 0.0)
        high = _profile_end(problem, best, MAX_LEVEL)
        if low.level == 0:
            # Herding that cannot be ruled out also blurs the base rates.
            centre = problem.maximise(max(best.level, high.level / 2), best.coef)
    weight, *ends = (
        history_weight(problem.states, problem.strength(p.level)) for p in (best, low, high)
    )
    if free_level and problem.mean_pull == 0:
        ends = [np.nan, np.nan]
    std_err = (ends[1] - weight) / _Z if low.level == 0 else (ends[1] - ends[0]) / (2 * _Z)
    rest = _wald_rows(problem, best, centre, (low, high), contrasts)
    return np.vstack([[weight, std_err, *ends, p_value], rest])


def _distance(best: Point, other: Point) -> float:
    return float(np.sqrt(2 * max(best.value - other.value, 0)))


def _profile_end(problem: Problem, best: Point, limit: float) -> Point:
    """Walk from the estimate towards a limit, until the likelihood ratio rejects."""
    side = np.sign(limit - best.level)
    inside, outside = 0.0, abs(limit - best.level)
    step, point = min(_Z / np.sqrt(problem.n_events), outside / 2), best
    for _ in range(60):
        point = problem.maximise(best.level + side * step, point.coef)
        distance = _distance(best, point)
        inside, outside = (step, outside) if distance < _Z else (inside, step)
        if abs(distance - _Z) < 1e-4 or outside - inside < 1e-6 * outside:
            break
        # The distance is close to linear in the level, which suits Newton's method.
        step += (_Z - distance) * distance / max(-side * point.slope, 1e-300)
        if not inside < step < outside:
            step = (inside + outside) / 2
    return point


def _wald_rows(
    problem: Problem, best: Point, centre: Point, ends: tuple[Point, Point], contrasts: Any
) -> Array:
    n_classes = best.coef.shape[1]

    def estimates(coef: Array) -> Array:
        rates = problem.mean_rates(coef).clip(1e-300, 1 - 1e-16)
        effects = contrasts @ (coef[:, 1:] - coef[:, :1]) if len(coef) > 1 else []
        return np.append(logit(rates), effects)

    coef = estimates(best.coef)
    # The variance at a known level, plus what the level's own uncertainty moves.
    moved = np.max([np.abs(estimates(end.coef) - coef) for end in ends], axis=0) / _Z
    std_err = np.sqrt(_variance(problem, centre, estimates) + moved**2)
    rows = t_columns(coef, std_err, 1e12)
    rates = expit(rows[:n_classes])
    rates[:, 1], rates[:, 4] = std_err[:n_classes] * rates[:, 0] * (1 - rates[:, 0]), np.nan
    return np.vstack([rates, rows[n_classes:]])


def _variance(problem: Problem, point: Point, estimates: Any) -> Array | float:
    """Apply the delta method, with slopes and curvature by finite differences."""
    size = len(problem.scale)
    if not 0 < size <= _MAX_COEFFICIENTS:
        return np.nan if size else 0.0

    def probe(shift: Array) -> Array:
        coef = point.coef.copy()
        coef[problem.free] += shift * problem.scale
        gradient = problem.objective(coef, point.level)[1][problem.free] * problem.scale
        return np.append(-gradient, estimates(coef))

    step = 1e-5
    slopes = (
        np.array([probe(shift) for shift in step * np.eye(size)]) - probe(np.zeros(size))
    ) / step
    curvature, vectors = np.linalg.eigh((slopes[:, :size] + slopes[:, :size].T) / 2)
    # A shift shared by all classes has no curvature, and moves no estimate either.
    return (1 / np.maximum(curvature, 1e-6)) @ (vectors.T @ slopes[:, size:]) ** 2
