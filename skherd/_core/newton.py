"""Newton's method, damped by a line search.

The information costs more than the gradient and changes slowly, so it is reused while the
coefficients stay near, with L-BFGS updates for what it misses (Nocedal and Wright, section 7.2).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.optimize import lsq_linear

from skherd._base.typing import Array

_MAX_ITERATIONS = 300
_LARGEST_STEP = 3.0  # all distances are on the scale of the linear predictor
_STALE_DISTANCE = 0.5
_MAX_UPDATES = 10
_MAX_HALVINGS = 30


class Solver(Protocol):
    """An information matrix."""

    def solve(self, gradient: Array) -> Array:
        """Return the Newton step for a gradient."""


SolverType = TypeVar("SolverType", bound=Solver)


class KnownStep(NamedTuple):
    """Stands in for the information, where a point's step costs little more than its value."""

    step: Array

    def solve(self, gradient: Array) -> Array:
        """Return the step."""
        return self.step


@dataclass(frozen=True)
class Point(Generic[SolverType]):
    """What is to be maximised, its derivative and, if that was asked for, its information."""

    value: float
    gradient: Array
    system: SolverType | None


PointType = TypeVar("PointType", bound=Point)


class Optimum(NamedTuple, Generic[PointType, SolverType]):
    """Where the search ended, with the last point and information that it evaluated."""

    coef: Array
    point: PointType
    system: SolverType
    converged: bool


def maximise(
    objective: Callable[[Array, bool], PointType],
    coef: Array,
    tolerance: float,
    *,
    sizes: Array | float = 1.0,
    borrowed: SolverType | None = None,
    bend: Callable[[Array, SolverType], Array] = lambda step, _: step,
    bounds: tuple[Array, Array] | None = None,
    least_gain: float = 1e-14,
) -> Optimum[PointType, SolverType]:
    """Climb until a step would move no term by more than ``tolerance``, then take that step.

    ``objective`` takes coefficients, and whether the information is wanted. ``sizes`` says how far
    a unit of each coefficient moves its term. ``borrowed`` is information from similar data, to
    start with. ``bend`` curves each step, for an objective with a curved ridge. ``bounds`` are the
    coefficients' lowest and highest values, of which few may be finite. The search also ends at a
    step whose squared length in standard errors is below ``least_gain``.
    """
    point = objective(coef, borrowed is None)
    system, anchor = borrowed or point.system, coef
    assert system is not None
    updates: list[tuple[Array, Array]] = []
    for _ in range(_MAX_ITERATIONS):
        solve = partial(_updated_step, system, updates)
        direction = solve(point.gradient)
        if bounds is not None:
            direction = _bounded_step(solve, direction, bounds[0] - coef, bounds[1] - coef)
        distance, gain = np.max(np.abs(direction) * sizes, initial=0), direction @ point.gradient
        # The gain vanishes first where the maximum is at infinity.
        if distance < tolerance or abs(gain) < least_gain + 1e-20 * abs(point.value):
            return Optimum(coef + direction, point, system, True)
        direction /= max(1, distance / _LARGEST_STEP)
        drift = np.max(np.abs(coef + direction - anchor) * sizes)
        is_stale = len(updates) >= _MAX_UPDATES or drift > _STALE_DISTANCE
        for _ in range(_MAX_HALVINGS):
            step = bend(direction, system)
            new = objective(coef + step, is_stale)
            # Armijo's condition, less the value's rounding error.
            enough = 1e-4 * (direction @ point.gradient) - 1e-13 * abs(point.value)
            if new.value - point.value >= enough:
                break
            direction = direction / 2
        else:
            break
        coef = coef + step
        if new.system is not None:
            system, anchor, updates = new.system, coef, []
        elif step @ (change := point.gradient - new.gradient) > 0:
            updates.append((step, change))
        point = new
    return Optimum(coef, point, system, False)


def _updated_step(system: Solver, updates: list[tuple[Array, Array]], gradient: Array) -> Array:
    if not updates:
        return system.solve(gradient)
    step, change = updates[-1]
    along = step @ gradient / (step @ change)
    rest = _updated_step(system, updates[:-1], gradient - along * change)
    return rest + (along - change @ rest / (step @ change)) * step


def _bounded_step(solve: Callable[[Array], Array], step: Array, low: Array, high: Array) -> Array:
    """Return the step within bounds that gains most in the quadratic approximation.

    With ``C`` the inverse information, moving the bounded coefficients ``b`` by ``d`` off the free
    step loses ``d' C_bb^-1 d / 2``, if the others follow by ``C_.b C_bb^-1 d``.
    """
    if not ((step < low) | (high < step)).any():
        return step
    held = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
    columns = np.column_stack([solve(np.eye(1, len(step), j)[0]) for j in held.tolist()])
    root = np.linalg.inv(np.linalg.cholesky(columns[held]))
    room = (low - step)[held], (high - step)[held]
    move = lsq_linear(root, np.zeros(len(held)), room, method="bvls").x
    return (step + columns @ (root @ move @ root)).clip(low, high)
