"""One herding model's penalised likelihood, and the search for its maximum."""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.optimize import minimize_scalar

from skherd._base.arrays import ratio, summing_matrix
from skherd._base.groups import distinct_rows
from skherd._base.typing import Array
from skherd.herding.covariates import RateDesign, RateTerm, chi_squared, chosen_cells
from skherd.herding.model import HerdingLikelihood, Parameters, States, softmax

# Both keep every probability above zero, and move little that the data can tell.
PSEUDOCOUNT = 0.1
_RIDGE = 0.001

MAX_HERDING = 20.0
_VARIETY = (1e-3, 20.0)
_MAX_ITERATIONS = 2000
_CONVERGED = 0.01  # the largest slope that may be left, per rough standard error


class Guess(NamedTuple):
    """The parameters on the scales of the search, and the objective there.

    ``herding`` is ``log(1 + strength * mean pull)``, and ``variety`` is ``log(1 + events per level
    / concentration)``. Each is linear where there is none, and logarithmic far from it.
    """

    coef: Array
    herding: float
    variety: float
    value: float = np.nan
    converged: bool = True


class NormalEffects:
    """A further category, whose effects on the logits are normal with one ``variance``.

    Integrating an effect out by Laplace's method adds ``-log(1 + variance * information) / 2``. An
    event that may be a copy informs as ``(1 - history weight)**2`` fresh draws would, and events
    that share a taste as no more draws than its concentration.
    """

    def __init__(self, part: RateTerm, states: States, design: RateDesign, rates: Array) -> None:
        self.rows, self.rates, self.variance = part.rows, rates, 1.0
        codes = part.term.values[states.pattern]
        pair, rows = distinct_rows(codes, [design.levels[states.pattern]])
        self.level, self.sure = codes[rows], np.bincount(pair, states.weight * (states.own == 0))
        self.unsure = np.bincount(pair, states.weight) - self.sure
        self.free_share = 1 - 1 / len(rates)  # a shift of all classes changes nothing

    def _draws(self, herding: float, concentration: float) -> Array:
        return 1 / (1 / (self.sure + np.exp(-2 * herding) * self.unsure) + 1 / concentration)

    def log_factor(self, herding: float, concentration: float) -> Array:
        """Return what integrating adds, and its slopes in herding and in log(concentration)."""
        draws = self._draws(herding, concentration)
        gain = self.variance * np.outer(np.bincount(self.level, draws), self.rates)
        by_log_draws = (self.variance * self.rates / (1 + gain)).sum(axis=1)[self.level] * draws
        by_concentration = by_log_draws @ draws / concentration
        unsure = np.exp(-2 * herding) * self.unsure
        by_herding = -2 * by_log_draws @ (draws * unsure / (self.sure + unsure) ** 2)
        return np.array([np.log1p(gain).sum(), by_herding, by_concentration]) * -self.free_share / 2

    def estimate_variance(self, effects: Array, herding: float, concentration: float) -> None:
        """Undo the effects' shrinkage, and find the variance that makes them most likely."""
        draws = np.bincount(self.level, self._draws(herding, concentration), len(effects))
        noise = 1 / np.outer(draws[draws > 0], self.rates)
        squares = (effects[draws > 0] * (1 + noise / self.variance)) ** 2

        def deviance(log_variance: float) -> float:
            total = np.exp(log_variance) + noise
            return np.sum(self.free_share * np.log(total) + squares / total)

        self.variance = np.exp(minimize_scalar(deviance, bounds=(-12, 5), method="bounded").x)


class Search:
    """One model's penalised likelihood. ``rates`` holds the intercept fixed, where given."""

    def __init__(
        self, states: States, design: RateDesign, rates: Array | None, copies: Array | None
    ) -> None:
        self.states, self.design, self.copies = states, design, copies
        chosen = np.bincount(states.choice, states.weight, design.n_classes)
        self.n_events = chosen.sum()
        self.mean_pull = states.weight @ states.everyone / self.n_events
        self.free = np.ones((design.matrix.shape[1], design.n_classes), dtype=bool)
        self.free[0] = rates is None
        self.pseudocounts = PSEUDOCOUNT * (chosen == 0) * (rates is None)
        chosen = np.where(chosen > 0, chosen, PSEUDOCOUNT)
        self.shares = chosen / chosen.sum()
        self.start = Guess(np.zeros(self.free.shape), 0.2, _VARIETY[0])
        self.start.coef[0] = np.log(self.shares if rates is None else rates)
        self.normal = [NormalEffects(c, states, design, self.shares) for c in design.categories]

        self.pattern_weight = np.bincount(states.pattern, states.weight, design.matrix.shape[0])
        self.information = np.outer((design.matrix**2).T @ self.pattern_weight, self.shares)
        self.n_levels, pivot = 1, None
        if design.taste is not None:
            pivot = self._start_tastes(design.levels[states.pattern])
        self.likelihood = HerdingLikelihood(states, design, copies, pivot)

    def _start_tastes(self, level: Array) -> Array | None:
        """Start from the levels' overdispersion. Return their smoothed log shares, if needed."""
        states, n_classes = self.states, self.design.n_classes
        self.n_levels = int(np.count_nonzero(np.bincount(level)))
        statistic, dof = chi_squared(level, states.choice, states.weight)
        variety = np.log(max(statistic / max(dof, 1), 1.1))
        self.start = self.start._replace(variety=variety)
        cell, levels, classes = chosen_cells(level, states.choice, n_classes)
        size = np.bincount(cell, states.weight)
        alpha = self.parameters(self.start).concentration * self.shares
        draws = np.bincount(classes, harmonic_information(size, alpha[classes]), n_classes)
        self.information[0] = draws + PSEUDOCOUNT
        if len(self.free) == 1:
            return None
        smoothed = np.tile(alpha[:, None], self.design.n_levels)
        smoothed[classes, levels] += size
        return np.log(smoothed)

    def parameters(self, at: Guess) -> Parameters:
        """Return the model's own parameters."""
        strength = np.expm1(at.herding) / (self.mean_pull or 1)
        concentration = self.n_events / self.n_levels / np.expm1(at.variety)
        return Parameters(at.coef, float(strength), float(concentration))

    def history_weight(self, at: Guess) -> float:
        """Return the mean weight that a prediction puts on earlier choices."""
        odds = self.parameters(at).strength * self.states.everyone
        return float(self.states.weight @ (odds / (1 + odds)) / self.n_events)

    def base_rates(self, at: Guess) -> Array:
        """Return each class's base rate, averaged over the events."""
        return self.likelihood.rates(self.parameters(at)).total / self.n_events

    def objective(self, at: Guess) -> tuple[float, Array, float, float]:
        """Return the penalised log-likelihood, and its slopes in coef, herding and variety."""
        parameters = self.parameters(at)
        value, by_coef, by_strength, by_concentration = self.likelihood.slopes(parameters)
        by_herding = by_strength * (parameters.strength + 1 / (self.mean_pull or 1))
        if self.pseudocounts.any():
            rates = softmax(at.coef[0])
            value += self.pseudocounts @ np.log(rates)
            by_coef[0] += self.pseudocounts - rates * self.pseudocounts.sum()
        if len(at.coef) > 1:
            effects, ridge = at.coef - at.coef.mean(axis=1, keepdims=True), self._ridge()
            value -= np.vdot(effects, ridge * effects) / 2
            by_coef -= ridge * effects
        for normal in self.normal:
            added = normal.log_factor(at.herding, parameters.concentration)
            value, by_herding, by_concentration = np.r_[value, by_herding, by_concentration] + added
        return value, by_coef, by_herding, by_concentration / np.expm1(-at.variety)

    def log_likelihood(self, at: Guess) -> float:
        """Return the log-likelihood, with every random effect integrated out."""
        parameters = self.parameters(at)
        value = self.likelihood.slopes(parameters).value
        for normal in self.normal:
            value += normal.log_factor(at.herding, parameters.concentration)[0]
            squares = np.var(at.coef[normal.rows], axis=1).sum() * len(self.shares)
            value -= squares / normal.variance / 2
        return float(value)

    def _ridge(self) -> Array:
        ridge = np.full((len(self.free), 1), _RIDGE)
        ridge[0] = 0
        for normal in self.normal:
            ridge[normal.rows] = 1 / normal.variance
        return ridge

    @property
    def scale(self) -> Array:
        """A rough standard error of each free coefficient, so one tolerance suits any data."""
        return 1 / np.sqrt(self.information + self._ridge() + 10 * _RIDGE)[self.free]

    def maximise(self, herding: float | None, start: Guess, tolerance: float = 1e-6) -> Guess:
        """Find the best parameters with the given herding, or the best herding with them."""
        held = 0.0 if herding is None and self.mean_pull == 0 else herding
        n_free, n_cells = int(self.free.sum()), self.n_levels * self.design.n_classes
        origin = np.append(start.coef[self.free], [start.herding, start.variety])
        scale = np.append(self.scale, [self.n_events**-0.5, min(n_cells, self.n_events) ** -0.5])
        limits = np.tile([-np.inf, np.inf], (n_free + 2, 1))
        limits[-2] = (0, MAX_HERDING) if held is None else held
        limits[-1] = start.variety if self.design.taste is None else _VARIETY
        origin = origin.clip(*limits.T)
        moving = limits[:, 0] < limits[:, 1]
        low, high = (limits.T - origin)[:, moving] / scale[moving]

        def unpack(steps: Array) -> Guess:
            values, coef = origin.copy(), start.coef.copy()
            values[moving] += steps * scale[moving]
            coef[self.free] = values[:-2]
            herding, variety = values[-2:].clip(*limits[-2:].T)
            return Guess(coef, herding * (herding > 1e-14), variety)

        def loss(steps: Array) -> tuple[float, Array]:
            value, by_coef, *others = self.objective(unpack(steps))
            return -value, -(np.append(by_coef[self.free], others) * scale)[moving]

        steps = np.zeros(len(low))
        if not len(steps):
            return unpack(steps)._replace(value=-loss(steps)[0])
        options = {"ftol": 1e-15, "gtol": tolerance, "maxiter": _MAX_ITERATIONS, "maxcor": 20}
        settings = {"method": "L-BFGS-B", "bounds": optimize.Bounds(low, high), "options": options}
        found = optimize.minimize(loss, steps, jac=True, **settings)
        # SciPy's status cannot tell a search that rounding stopped from one that went wrong.
        left = np.abs((found.x - found.jac).clip(low, high) - found.x).max()
        return unpack(found.x)._replace(value=-found.fun, converged=bool(left < _CONVERGED))

    def climb(self, herding: float | None) -> Guess:
        """Maximise from the start. Tastes beside other covariates need a first fit."""
        if self.design.taste is None or len(self.design.covariates) == 1:
            return self.maximise(herding, self.start)
        pilot = self.maximise(herding, self.start, _CONVERGED / 10)
        self._learn_from(pilot)
        best = self.maximise(herding, pilot)
        return best._replace(converged=best.converged and pilot.converged)

    def _learn_from(self, pilot: Guess) -> None:
        """Take the tastes' pivots, and the variances of further categories, from a first fit."""
        at, design = self.parameters(pilot), self.design
        rates, pivot = self.likelihood.rates(at), np.zeros((design.n_levels, design.n_classes))
        pivot.flat[rates.cells] = rates.shifts
        sums = summing_matrix(design.levels, design.n_levels, self.pattern_weight)
        pivot += ratio(sums @ (design.matrix @ at.coef), sums.sum(axis=1)[:, None])
        self.likelihood = HerdingLikelihood(self.states, design, self.copies, pivot.T)
        effects = at.coef - at.coef.mean(axis=1, keepdims=True)
        for normal in self.normal:
            normal.estimate_variance(effects[normal.rows], pilot.herding, at.concentration)


def harmonic_information(information: Array, alpha: Array) -> Array:
    """Return roughly what cells tell of their class's log rate, through tastes of their own."""
    return 1 / (1 / information + 1 / (1 + alpha))
