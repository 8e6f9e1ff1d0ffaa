"""Likelihood-based intervals for a fitted herding model."""

from collections.abc import Callable
from copy import copy

import numpy as np
from scipy import sparse
from scipy.optimize import approx_fprime, brentq, minimize_scalar
from scipy.special import expit, logit, ndtri

from skherd._base.arrays import ratio
from skherd._base.checks import FitFailed
from skherd._base.summary import t_columns
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array
from skherd.herding.covariates import RateTerm, chosen_cells
from skherd.herding.model import is_one_urn_each, softmax
from skherd.herding.result import HerdingIntervals
from skherd.herding.search import MAX_HERDING, PSEUDOCOUNT, Guess, Search, harmonic_information
from skherd.herding.solver import Solution, read_off

_Z = float(ndtri(0.975))
_NORMAL = 1e12  # degrees of freedom
_MAX_COEFFICIENTS = 1000


@single_threaded_blas()
def find_intervals(
    solution: Solution, model: str, is_estimated: bool, classes: Array
) -> HerdingIntervals:
    """Return the summary. ``is_estimated`` says that the strength was not held fixed."""
    search, best, pooled = solution
    weight = search.history_weight(best)
    ends, limits, warning = [best], [weight, weight], None
    is_blurred = is_estimated and model == "global"
    is_blurred = is_blurred and is_one_urn_each(search.states, search.design, search.free[0].all())
    if is_estimated and (is_blurred or search.mean_pull == 0):
        limits = [0.0, 1.0]
    elif is_estimated:
        try:
            ends = _Profile(*(pooled or solution)[:2]).ends()
            if pooled is not None:
                ends = [_best_at(search, end.herding, best) for end in ends]
            limits = list(map(search.history_weight, ends))
        except FitFailed as error:
            limits, is_blurred, warning = [np.nan, np.nan], True, str(error)
    low, high = np.min(limits), np.max(limits)
    std_err = np.inf if high - low == 1 else max(high - weight, (high - low) / 2) / _Z

    effects = _OddsRatios(search, classes)
    n_classes, n_free = len(classes), np.count_nonzero(search.free)

    def estimates(at: Guess) -> Array:
        return np.append(logit(search.base_rates(at).clip(1e-300, 1 - 1e-16)), effects.at(at))

    # Herding that cannot be ruled out would leave fewer fresh choices to learn from.
    coef, blurred = estimates(best), ends[-1] if low == 0 else best
    information = (_information(search, best) + _information(search, blurred)) / 2
    variance = np.append(_rate_variance(search, best, information), effects.variance(information))
    if len(best.coef) > 1 and n_free > _MAX_COEFFICIENTS:
        variance[n_classes:] = np.nan
        warning = (
            f"The effects have no errors: there are {n_free:,} coefficients besides the tastes, "
            f"and the limit is {_MAX_COEFFICIENTS:,}. Drop covariates, or merge rare values."
        )
    elif len(best.coef) > 1:
        variance[n_classes:] += _delta_variance(search, best, effects.at)
    # That was at a known strength. Add what the strength's own uncertainty moves.
    variance += np.max([(estimates(end) - coef) ** 2 for end in ends], axis=0) / _Z**2
    if is_blurred and search.mean_pull > 0:
        variance[variance > 0] = np.inf
    rows = t_columns(coef, np.sqrt(variance), _NORMAL)
    rates = expit(rows[:n_classes])
    rates[:, 1], rates[:, 4] = rows[:n_classes, 1] * rates[:, 0] * (1 - rates[:, 0]), np.nan
    columns = np.vstack([[weight, std_err, low, high, np.nan], rates, rows[n_classes:]])
    return HerdingIntervals(columns, effects.names, warning)


def _best_at(search: Search, herding: float, start: Guess) -> Guess:
    if not (found := search.maximise(herding, start, 1e-4)).converged:
        raise FitFailed("The history weight's interval did not converge. Use bootstrap.")
    return found


def _information(search: Search, at: Guess) -> Array:
    """Return what each state tells of its log base rate: the squared chance that it is fresh."""
    parameters, states = search.parameters(at), search.states
    base = search.likelihood.rates(parameters).own
    return states.weight * (base / (base + parameters.strength * states.own)) ** 2


def _rate_variance(search: Search, at: Guess, information: Array) -> Array:
    """Return the variance of the mean base rates' logits, given that they sum to one."""
    if search.design.taste is None and not search.free.any():
        return np.zeros(search.design.n_classes)
    rates = search.base_rates(at)
    alone = rates**2 / (np.bincount(search.states.choice, information, len(rates)) + 1e-300)
    alone = np.where(search.pseudocounts > 0, rates**2 / PSEUDOCOUNT, alone.clip(max=1))
    return ratio(alone * (1 - alone / alone.sum()), (rates * (1 - rates)) ** 2)


class _Profile:
    """The best likelihood at each amount of herding, less half the base rates' log information.

    Without that adjustment (Cox and Reid, 1987), base rates that rest on few threads absorb some
    of the herding, and the interval lies too low. Herding is searched as ``1 - exp(-herding)``.
    """

    def __init__(self, search: Search, best: Guess) -> None:
        self.search, self.estimate = search, -np.expm1(-best.herding)
        self.known = {self.estimate: self._adjusted(best)}

    def at(self, share: float) -> Guess:
        """Fit at one amount, starting from the nearest that is known."""
        if share not in self.known:
            start = self.known[min(self.known, key=lambda other: abs(other - share))]
            self.known[share] = self._adjusted(_best_at(self.search, -np.log1p(-share), start))
        return self.known[share]

    def ends(self) -> list[Guess]:
        """Return where the likelihood ratio starts to reject, on either side of the estimate."""
        unit, most = self.search.n_events**-0.5, -np.expm1(-MAX_HERDING)
        near = [self._beyond(self.at(self.estimate).value, limit, unit) for limit in (0.0, most)]
        options = {"xatol": (near[1] - near[0]) / 100}
        minimize_scalar(lambda x: -self.at(x).value, bounds=near, method="bounded", options=options)
        peak = max(self.known, key=lambda share: self.known[share].value)

        def excess(share: float) -> float:
            return np.sqrt(2 * max(self.at(peak).value - self.at(share).value, 0)) - _Z

        low, high = (
            end if excess(end) < 0 else brentq(excess, peak, end, xtol=1e-4 * abs(end - peak))
            for end in near
        )
        return [self.at(min(low, self.estimate)), self.at(max(high, self.estimate))]

    def _beyond(self, value: float, limit: float, unit: float) -> float:
        """Return an amount that is rejected, on the way from the estimate to a limit; or that."""
        room = limit - self.estimate
        for step in 4 * unit * 3.0 ** np.arange(12):
            share = limit - room * np.exp(-step / max(abs(room), 1e-300))
            if abs(share - limit) < 1e-3 * abs(room) or not room:
                break
            if self.at(share).value < value - _Z**2 / 2:
                return share
        return limit

    def _adjusted(self, at: Guess) -> Guess:
        search, design, states = self.search, self.search.design, self.search.states
        if not search.free[0].all():
            return at
        rates, choice, information = softmax(at.coef[0]), states.choice, _information(search, at)
        if design.taste is not None:
            cell, _, choice = chosen_cells(design.levels[states.pattern], choice, design.n_classes)
            alpha = search.parameters(at).concentration * rates
            information = harmonic_information(np.bincount(cell, information), alpha[choice])
        information = np.bincount(choice, information, design.n_classes) + search.pseudocounts
        determinant = np.log(information).sum() + np.log(np.sum(rates**2 / information))
        return at._replace(value=at.value - determinant / 2)


class _OddsRatios:
    """The covariates' effects in log odds, against the first class and the first level.

    A level has a row for each class that it chose.
    """

    def __init__(self, search: Search, classes: Array) -> None:
        self.search, self.n_classes, self.names = search, len(classes), []
        self.cells: list[tuple[Array, Array]] = []
        for part in search.design.covariates:
            name, _, levels = part.term
            if levels is None:
                level, k = np.zeros(len(classes) - 1, dtype=int), np.arange(1, len(classes))
                self.names += [f"{name}:{label}" for label in classes[1:]]
            else:
                level, k = (i + 1 for i in self._sums(part, search.states.weight)[1:, 1:].nonzero())
                pairs = zip(levels[level].tolist(), classes[k], strict=True)
                self.names += [f"{name}[{value}]:{label}" for value, label in pairs]
            self.cells.append((level, k))

    def at(self, guess: Guess) -> Array:
        """Return the effects of some parameters."""
        fits, effects = read_off(self.search, guess, [0] * len(self.cells))[1], [np.zeros(0)]
        for fit, cells in zip(fits, self.cells, strict=True):
            own, first_class, first_level, both = _corners(fit.matrix(self.n_classes), *cells)
            effects.append(own - first_class - (fit.levels is not None) * (first_level - both))
        return np.concatenate(effects)

    def variance(self, information: Array) -> Array:
        """Return the variance of the tastes' effects, with no credit for their shrinkage."""
        design, parts = self.search.design, [np.zeros(0)]
        for i, (part, cells) in enumerate(zip(design.covariates, self.cells, strict=True)):
            parts.append(np.zeros(len(cells[0])))
            if i == design.taste:
                with np.errstate(divide="ignore"):
                    parts[-1] += (1 / _corners(self._sums(part, information), *cells)).sum(axis=0)
        return np.concatenate(parts)

    def _sums(self, part: RateTerm, values: Array) -> sparse.csr_array:
        states, codes = self.search.states, part.term.values
        shape = (codes.max() + 1, self.n_classes)
        return sparse.csr_array((values, (codes[states.pattern], states.choice)), shape=shape)


def _corners(matrix: sparse.csr_array, level: Array, k: Array) -> Array:
    """Return the four entries that an odds ratio is made of."""
    if not len(k):
        return np.zeros((4, 0))
    return np.array([matrix[i, j] for i in (level, 0 * level) for j in (k, 0 * k)])


def _delta_variance(search: Search, best: Guess, estimates: Callable[[Guess], Array]) -> Array:
    """Apply the delta method, with slopes and curvature by finite differences.

    A category's variance may be estimated at zero by chance, so its errors take it as at least 1.
    """
    search = copy(search)
    search.normal = [copy(normal) for normal in search.normal]
    for normal in search.normal:
        normal.variance = max(normal.variance, 1)
    scale, size = search.scale, len(search.scale)

    def probe(steps: Array) -> Array:
        at = best._replace(coef=best.coef.copy())
        at.coef[search.free] += steps * scale
        return np.append(-search.objective(at)[1][search.free] * scale, estimates(at))

    jacobian = approx_fprime(np.zeros(size), probe, 1e-4).reshape(-1, size)
    hessian, slopes = np.split(jacobian, [size])
    curvature, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    # A shift shared by all classes has no curvature, and moves no estimate either.
    return (slopes @ vectors) ** 2 @ (1 / np.maximum(curvature, 1e-6))
