"""Newton's method, damped by a line search.

The information costs more than the gradient and changes slowly, so it is reused while the
coefficients stay near, with L-BFGS updates for what it misses (Nocedal and Wright, section 7.2).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from skherd._base.typing import Array

MAX_ITERATIONS = 300
_LARGEST_STEP = 3.0  # all distances are on the scale of the linear predictor
_STALE_DISTANCE = 0.5
_MAX_UPDATES = 10
_MAX_HALVINGS = 30


class Solver(Protocol):
    """An information matrix."""

    def solve(self, gradient: Array) -> Array:
        """Return the Newton step for a gradient."""


SolverType = TypeVar("SolverType", bound=Solver)
Solver_co = TypeVar("Solver_co", bound=Solver, covariant=True)


class Point(Protocol[Solver_co]):
    """An objective at some coefficients."""

    @property
    def value(self) -> float:
        """What is to be maximised."""

    @property
    def gradient(self) -> Array:
        """Its derivative."""

    @property
    def system(self) -> Solver_co | None:
        """Its information, if that was asked for."""


PointType = TypeVar("PointType", bound=Point)


@dataclass(frozen=True)
class SolvedPoint:
    """A point that comes with its Newton step, where that costs little more than its value."""

    value: float
    gradient: Array
    step: Array

    @property
    def system(self) -> Self:
        """It stands in for its own information, which is thus never reused."""
        return self

    def solve(self, gradient: Array) -> Array:
        """Return the step."""
        return self.step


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
) -> Optimum[PointType, SolverType]:
    """Climb until a step would move no term by more than ``tolerance``, then take that step.

    ``objective`` takes coefficients, and whether the information is wanted. ``sizes`` says how far
    a unit of each coefficient moves its term. ``borrowed`` is information from similar data, to
    start with. ``bend`` curves each step, for an objective with a curved ridge.
    """
    point = objective(coef, borrowed is None)
    system, anchor = borrowed or point.system, coef
    assert system is not None
    updates: list[tuple[Array, Array]] = []
    for _ in range(MAX_ITERATIONS):
        direction = _updated_step(system, updates, point.gradient)
        distance, gain = np.max(np.abs(direction) * sizes, initial=0), direction @ point.gradient
        # The gain vanishes first where the maximum is at infinity.
        if distance < tolerance or abs(gain) < 1e-14 + 1e-20 * abs(point.value):
            return Optimum(coef + direction, point, system, True)
        direction /= max(1, distance / _LARGEST_STEP)
        drift = np.max(np.abs(coef + direction - anchor) * sizes)
        is_stale = len(updates) >= _MAX_UPDATES or drift > _STALE_DISTANCE
        for _ in range(_MAX_HALVINGS):
            step = bend(direction, system)
            new = objective(coef + step, is_stale)
            # Armijo's condition, less the value's rounding error.
            if new.value - point.value >= 1e-4 * (direction @ point.gradient) - _rounding(point):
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


def _rounding(point: Point) -> float:
    return 1e-13 * abs(point.value)


def _updated_step(system: Solver, updates: list[tuple[Array, Array]], gradient: Array) -> Array:
    if not updates:
        return system.solve(gradient)
    step, change = updates[-1]
    along = step @ gradient / (step @ change)
    rest = _updated_step(system, updates[:-1], gradient - along * change)
    return rest + (along - change @ rest / (step @ change)) * step
