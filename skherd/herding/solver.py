"""Maximum likelihood for the herding models."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from skherd._typing import Array
from skherd.herding.covariates import Design
from skherd.herding.likelihood import Likelihood, States

# Both keep every probability above zero, and move little that the data can tell.
PSEUDOCOUNT = 0.1
_COVARIATE_RIDGE = 0.001

MAX_LEVEL = 20.0
_MAX_ITERATIONS = 2000


class Point(NamedTuple):
    """Coefficients of the base rates, the level of herding, and the objective there.

    The level is ``log(1 + strength * mean pull)``: linear at no herding, logarithmic far from it.
    """

    coef: Array
    level: float
    value: float = np.nan
    slope: float = np.nan
    converged: bool = True


class Problem:
    """One model on one set of states. ``rates`` holds the base rates fixed, where given."""

    def __init__(self, states: States, design: Design, n_classes: int, rates: Array | None) -> None:
        self.states, self.design = states, design
        chosen = np.bincount(states.choice, states.weight, n_classes)
        self.n_events = chosen.sum()
        self.mean_pull = states.weight @ states.everyone / self.n_events
        self.free = np.ones((design.matrix.shape[1], n_classes), dtype=bool)
        if rates is None:
            states = _with_pseudocounts(states, np.flatnonzero(chosen == 0), design)
            rates = np.maximum(chosen, PSEUDOCOUNT) / np.maximum(chosen, PSEUDOCOUNT).sum()
        else:
            self.free[0] = False
        self.likelihood = Likelihood(states, design.matrix)
        self.start = np.zeros(self.free.shape)
        self.start[0] = np.log(rates)
        self.pattern_weight = np.bincount(
            self.states.pattern, self.states.weight, design.matrix.shape[0]
        )
        self._start_levels_at_their_shares(rates)
        # Steps are measured in rough standard errors, so one tolerance suits any size of data.
        spread = self.likelihood.base_rates(self.start) * self.pattern_weight
        information = (design.matrix**2).T @ spread.T
        self.scale = 1 / np.sqrt(information[self.free] + 10 * _COVARIATE_RIDGE)

    def _start_levels_at_their_shares(self, rates: Array) -> None:
        states, matrix = self.states, self.design.matrix
        if not self.design.categories:
            return
        widest = max(self.design.categories, key=lambda category: category.stop - category.start)
        cells = states.pattern * len(rates) + states.choice
        chosen = np.bincount(cells, states.weight, matrix.shape[0] * len(rates)).reshape(
            -1, len(rates)
        )
        effects = np.log((matrix.T @ chosen)[widest] / rates + 10 * _COVARIATE_RIDGE / rates.mean())
        self.start[widest] = effects - effects.mean(axis=1, keepdims=True)

    def strength(self, level: float) -> float:
        """Return ``1 / sum(epsilon)`` at a level."""
        return float(np.expm1(level) / (self.mean_pull or 1))

    def level(self, strength: float) -> float:
        """Return the level at a strength."""
        return float(np.log1p(strength * (self.mean_pull or 1)))

    def mean_rates(self, coef: Array) -> Array:
        """Return the base rates, averaged over the events."""
        return self.likelihood.base_rates(coef) @ self.pattern_weight / self.n_events

    def objective(self, coef: Array, level: float) -> tuple[float, Array, float]:
        """Return the penalised log-likelihood, and its slopes in the coefficients and the level."""
        strength = self.strength(level)
        value, by_coef, by_strength = self.likelihood(coef, strength)
        if len(coef) > 1:
            effects = self.centred(coef)[1:]
            value -= _COVARIATE_RIDGE / 2 * np.vdot(effects, effects)
            by_coef[1:] -= _COVARIATE_RIDGE * effects
        return value, by_coef, by_strength * (strength + 1 / (self.mean_pull or 1))

    def centred(self, coef: Array) -> Array:
        """Return the same model with effects that sum to zero over classes and over levels."""
        coef = coef - coef.mean(axis=1, keepdims=True)
        for category in self.design.categories:
            mean = coef[category].mean(axis=0)
            coef[category] -= mean
            coef[0] += mean
        return coef

    def maximise(self, level: float | None, start: Array | None = None) -> Point:
        """Find the best coefficients at a given level, or the best level with them."""
        origin = self.start if start is None else start
        if level is None and self.mean_pull == 0:
            level = 0.0
        unit = 1 / np.sqrt(self.n_events)

        def unpack(x: Array) -> tuple[Array, float]:
            coef = origin.copy()
            coef[self.free] += x[: len(self.scale)] * self.scale
            return coef, x[-1] * unit if level is None else level

        def loss(x: Array) -> tuple[float, Array]:
            value, by_coef, by_level = self.objective(*unpack(x))
            gradient = by_coef[self.free] * self.scale
            return -value, -(np.append(gradient, by_level * unit) if level is None else gradient)

        x, bounds, converged = np.zeros(len(self.scale)), None, True
        if level is None:
            bounds = Bounds(np.append(x - np.inf, 0), np.append(x + np.inf, MAX_LEVEL / unit))
            x = np.append(x, 0.2 / unit)
        if len(x):
            options = {"ftol": 0, "gtol": 1e-6, "maxiter": _MAX_ITERATIONS, "maxcor": 20}
            result = minimize(loss, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
            # A failed line search only says that rounding hides any further gain.
            x, converged = result.x, result.status != 1
        coef, level = unpack(x)
        value, _, slope = self.objective(coef, level)
        return Point(coef, float(level), value, slope, converged)


def _with_pseudocounts(states: States, absent: Array, design: Design) -> States:
    extras = (absent, 0, 0, design.matrix.shape[0] - 1, PSEUDOCOUNT)
    parts = zip(states, extras, strict=True)
    return States(*(np.append(part, np.broadcast_to(extra, len(absent))) for part, extra in parts))


def solve(
    states: States, design: Design, n_classes: int, model: str, epsilon: str | Array
) -> tuple[Problem, Point]:
    """Fit a model, with epsilon "per_class", "shared" or held at the given values."""
    if model == "random":
        problem = Problem(states, design, n_classes, None)
        return problem, problem.maximise(0.0)
    if isinstance(epsilon, str):
        rates = None if epsilon == "per_class" else np.full(n_classes, 1 / n_classes)
        problem = Problem(states, design, n_classes, rates)
        return problem, problem.maximise(None)
    problem = Problem(states, design, n_classes, epsilon / epsilon.sum())
    return problem, problem.maximise(problem.level(1 / epsilon.sum()))
