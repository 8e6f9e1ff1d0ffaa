"""Integrating a level's taste out of the likelihood.

For each level, with ``a`` the pull of each event's own choice, both methods give

    log E[prod(q[choice] + t * a)],  q ~ Dirichlet(alpha),  sum(alpha) = concentration

Multiplied out, each term says which events were copies (``t * a``) and which were fresh draws
from the taste (``q``). Fresh draws, ``j_k`` of class ``k`` and ``J`` in all, have the chance
``prod((alpha_k)_j_k) / (concentration)_J``, where ``(x)_j`` is ``x (x + 1) ... (x + j - 1)``.
Classes that the level never chose drop out, so the cost follows the events.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import digamma, gammaln

from skherd._base.arrays import ratio, running_sums, summing_matrix
from skherd._base.checks import FitFailed
from skherd._base.groups import distinct_rows, place_in_run, stable_order, unsort
from skherd._base.typing import Array
from skherd._core.newton import Point, maximise

_EXACT_EVENTS = 128  # the exact sum costs the square of a level's events
_BLOCK_ENTRIES = 2**16


def sort_levels(level: Array, weight: Array, n_classes: int, is_dense: bool) -> tuple[Array, Array]:
    """Deal levels of like size into blocks. Return each state's block, and which are exact.

    ``is_dense`` says that each state will need a value for every class.
    """
    size, n_states = np.bincount(level, weight), np.bincount(level)
    is_whole = np.bincount(level, np.abs(weight - np.rint(weight))) < 1e-9
    exact = is_whole & (size < _EXACT_EVENTS + 0.5)
    kind = np.where(exact, 1 + np.ceil(2 * np.log2(np.maximum(size, 8))), 0).astype(np.intp)
    entries = np.where(exact, size * np.minimum(n_states, n_classes), n_states)
    entries = np.maximum(entries, is_dense * n_states * n_classes / 64)
    order = stable_order(kind)
    batch = unsort(np.cumsum(entries[order]) // _BLOCK_ENTRIES, order)
    block, rows = distinct_rows(kind[level], [batch[level]])
    return block, exact[level[rows]]


class ChosenCells(NamedTuple):
    """Each state's cell and weight, each cell's level and size, and each level's size."""

    of_state: Array
    weight: Array
    level: Array
    size: Array
    level_size: Array
    summing: sparse.csr_array

    @classmethod
    def of(cls, of_state: Array, level: Array, weight: Array) -> "ChosenCells":
        """Add up the sizes. Cells must be sorted by level."""
        size, summing = np.bincount(of_state, weight), summing_matrix(of_state, len(level), weight)
        return cls(of_state, weight, level, size, np.bincount(level, size), summing.tocsr())

    def total(self, values: Array) -> Array:
        """Add up a value over each cell's events."""
        return self.summing @ values

    def level_total(self, values: Array) -> Array:
        """Add up a value over each level's cells."""
        return np.bincount(self.level, values)


class Marginal(NamedTuple):
    """Each level's log marginal likelihood, with slopes in the logarithms of its arguments.

    The slope in log(t) is the expected number of copies, in each cell and in each state.
    """

    value: Array
    by_alpha: Array
    by_concentration: Array
    copied: Array
    each_copied: Array | None


class ExactIntegral:
    """The sum over every number of copies in every cell.

    A cell of ``n`` events with ``m`` copies has the weight ``e_m(a) t^m (alpha)_(n - m)``, where
    ``e_m`` sums the products of ``m`` pulls. The denominator depends on the level's total of
    copies alone, so the cells are convolved, by Fourier transform.
    """

    def __init__(self, cells: ChosenCells, own: Array) -> None:
        self.cells = cells
        # The events that could be copies, with a column for each cell, the fullest first.
        states = np.repeat(np.arange(len(own)), np.rint(cells.weight * (own > 0)).astype(np.intp))
        self.n_pulled = np.bincount(cells.of_state[states], minlength=len(cells.size))
        self.order = np.argsort(-self.n_pulled, kind="stable")
        column = unsort(np.arange(len(self.order)), self.order)[cells.of_state[states]]
        by_column = np.argsort(column, kind="stable")
        row = place_in_run(column[by_column])
        self.states, self.place = states[by_column], (row, column[by_column])
        self.widths = np.bincount(row)
        self.starts = np.searchsorted(cells.level, np.arange(len(cells.level_size)))
        self.length = next_fast_len(int(cells.level_total(self.n_pulled).max()) + 1, real=True)
        self.products = _Products(self, own, keep_steps=False)

    def __call__(
        self, alpha: Array, concentration: float, strength: float, own: Array | None
    ) -> Marginal:
        """Integrate, with the pulls first given or with others."""
        cells = self.cells
        products = self.products if own is None else _Products(self, own, keep_steps=True)
        # Each copy is weighted by tilt in its cell and by 1 / tilt in the level. That cancels, but
        # puts the peaks of both near the likely number of copies, where rounding error is least.
        mean_pull = strength * products.mean_pull
        share = (alpha + cells.size) / (concentration + cells.level_size)[cells.level]
        guess = cells.level_total(self.n_pulled * mean_pull / (share + mean_pull))
        tilt = concentration + cells.level_size - guess

        factors = _falling(alpha, cells.size, len(products.logs))
        odds = running_sums(np.log(mean_pull * tilt[cells.level] / factors))
        weights, cell_scale = _scaled_exp(products.logs + odds)
        level_factors = _falling(concentration, cells.level_size, self.length)
        ends, level_scale = _scaled_exp(running_sums(np.log(level_factors / tilt)))

        spectra = rfft(weights, self.length, axis=0)
        spectra[spectra == 0] = 1e-30  # so that a cell can be divided out again
        whole = np.multiply.reduceat(spectra, self.starts, axis=1)
        by_total = irfft(whole, self.length, axis=0) * ends
        integral = by_total.sum(axis=0)
        others = (whole * rfft(ends / integral, axis=0).conj()).take(cells.level, axis=1) / spectra
        by_number = weights * irfft(others.conj(), self.length, axis=0)[: len(weights)]

        value, by_alpha, by_concentration = _all_fresh(cells, alpha, concentration, cells.size)
        value += np.log(integral) + level_scale + cells.level_total(cell_scale)
        by_alpha -= (by_number * running_sums(1 / factors)).sum(axis=0)
        by_concentration += (by_total * running_sums(1 / level_factors)).sum(axis=0) / integral
        copied = np.arange(len(weights)) @ by_number
        each = None if own is None else products.each_copied(by_number)
        return Marginal(value, alpha * by_alpha, concentration * by_concentration, copied, each)


class _Products:
    """``log e_m(a / mean(a))`` for each cell: the coefficients of ``prod(1 + a x)``."""

    def __init__(self, layout: ExactIntegral, own: Array, keep_steps: bool) -> None:
        self.layout, self.steps = layout, []
        self.pulls = np.zeros((len(layout.widths), len(layout.order)))
        self.pulls[layout.place] = own[layout.states]
        mean = ratio(self.pulls.sum(axis=0), layout.n_pulled[layout.order])
        mean[mean == 0] = 1
        self.pulls /= mean
        self.sums = np.zeros((len(self.pulls) + 1, len(mean)))
        self.sums[0] = 1
        for i, width in enumerate(layout.widths):
            added = self.pulls[i, :width] * self.sums[: i + 1, :width]
            self.sums[1 : i + 2, :width] += added
            if keep_steps:
                self.steps.append(added)
        self.mean_pull = unsort(mean, layout.order)
        with np.errstate(divide="ignore"):
            self.logs = np.log(self.sums).take(np.argsort(layout.order), axis=1)

    def each_copied(self, by_number: Array) -> Array:
        """Run the products backwards, from the chance of each number of copies to each event's."""
        layout, chances = self.layout, np.zeros_like(self.pulls)
        slopes = ratio(by_number.take(layout.order, axis=1), self.sums)
        for i, width in reversed(list(enumerate(layout.widths))):
            later = slopes[1 : i + 2, :width]
            chances[i, :width] = (later * self.steps[i]).sum(axis=0)
            slopes[: i + 1, :width] += self.pulls[i, :width] * later
        return np.bincount(layout.states, chances[layout.place], len(layout.cells.weight))


def _falling(start: Array | float, size: Array, length: int) -> Array:
    """Return the factors that ``(start)_size`` loses with each of ``length - 1`` copies."""
    return start + np.maximum(size - np.arange(1, length)[:, None], 0)


def _scaled_exp(logs: Array) -> tuple[Array, Array]:
    """Return columns that sum to one, and the logarithm of what each was divided by."""
    top = logs.max(axis=0)  # SciPy's logsumexp would add a third to the fit's time
    values = np.exp(logs - top)
    total = values.sum(axis=0)
    return values / total, top + np.log(total)


def _all_fresh(
    cells: ChosenCells, alpha: Array, concentration: float, n: Array
) -> tuple[Array, Array, Array]:
    """Return the log chance of ``n`` fresh draws, and its slopes in alpha and the concentration."""
    total = concentration + cells.level_total(n)
    value = cells.level_total(gammaln(alpha + n) - gammaln(alpha))
    value -= gammaln(total) - gammaln(concentration)
    return value, digamma(alpha + n) - digamma(alpha), digamma(concentration) - digamma(total)


class _Tangent:
    """The integrand, expanded around log rates ``s``, with its information for Newton's method.

    An event is fresh with the chance ``r = q / (q + t * a)``. A cell's fresh draws number ``n``,
    with the variance ``v``. Given them, log(q) has the covariance ``S = diag(d) - e``.
    """

    def __init__(
        self, cells: ChosenCells, pulls: Array, prior: Array, total: Array, s: Array
    ) -> None:
        self.cells = cells
        base = np.exp(s).take(cells.of_state)
        chance = base + pulls
        self.fresh, self.copy = base / chance, pulls / chance
        self.n, self.v = cells.total(self.fresh), cells.total(self.fresh * self.copy)
        self.tangent = cells.level_total(cells.total(np.log(chance)) - self.n * s)
        part, whole = prior + self.n, total + cells.level_total(self.n)
        self.d, self.e = 1 / part, 1 / whole
        self.value = self.tangent.sum() + part @ np.log(part) - whole @ np.log(whole)
        self.gradient = self.v * (np.log(part / whole[cells.level]) - s)
        # det(I - V S) is the product of a level's diagonal, and its rank-one part.
        self.diagonal = np.maximum(1 - self.v * self.d, 1e-12)
        self.rank_one = 1 + self.e * cells.level_total(self.v / self.diagonal)

    def amplify(self, vector: Array) -> Array:
        """Return ``inverse(I - V S) @ vector``."""
        shared = self.e * self.cells.level_total(vector / self.diagonal) / self.rank_one
        return (vector - self.v * shared[self.cells.level]) / self.diagonal

    def solve(self, gradient: Array) -> Array:
        """Return the Newton step for a gradient."""
        return ratio(self.amplify(gradient), self.v)


class LaplaceIntegral:
    """Laplace's approximation, for levels that are large or have fractional weights.

    ``log(q + t * a)`` is expanded in log(q). The tangent integrates exactly, as ``n`` fresh draws,
    and the curvature adds ``-log(det(I - V S)) / 2``. The expansion is around the mean of log(q),
    for which ``digamma(x)`` is taken as ``log(x - 1/2)``.
    """

    def __init__(self, cells: ChosenCells, own: Array) -> None:
        self.cells, self.own = cells, own
        # Only a draw that is surely fresh can spare the half; the mode is then unique.
        sure = cells.total(own == 0)
        self.half = np.minimum(sure, 1) / 2
        self.level_half = np.minimum(cells.level_total(sure), 1) / 2
        self.start = np.log(cells.size / cells.level_size[cells.level])

    def __call__(
        self, alpha: Array, concentration: float, strength: float, own: Array | None
    ) -> Marginal:
        """Integrate, with the pulls first given or with others."""
        cells, level = self.cells, self.cells.level
        pulls = strength * (self.own if own is None else own)
        expand = partial(_Tangent, cells, pulls, alpha - self.half, concentration - self.level_half)

        def evaluate(s: Array, _: bool) -> Point[_Tangent]:
            return Point((tangent := expand(s)).value, tangent.gradient, tangent)

        mode, _, _, converged = maximise(evaluate, self.start, 1e-5)
        if not converged:
            raise FitFailed("The tastes did not converge. Merge rare classes.")
        self.start, at = mode, expand(mode)
        value, by_alpha, by_concentration = _all_fresh(cells, alpha, concentration, at.n)
        by_n = digamma(alpha + at.n) - digamma(concentration + cells.level_total(at.n))[level]
        value += at.tangent - (cells.level_total(np.log(at.diagonal)) + np.log(at.rank_one)) / 2

        # The determinant's slopes in v, in a cell's alpha + n, and in the level's.
        coupling = (at.e / at.rank_one)[level] / at.diagonal
        by_v = (at.d - coupling) / at.diagonal / 2
        by_part = at.d**2 * at.v * (coupling * at.v - 1) / at.diagonal / 2
        by_whole = at.e * (1 - 1 / at.rank_one) / 2
        by_n += by_part + by_whole[level] - mode
        # The mode moves too, which the implicit function theorem passes on.
        variance, skew = at.fresh * at.copy, at.copy - at.fresh
        by_mode = at.amplify(by_n * at.v + by_v * cells.total(variance * skew))
        moved, level_moved = at.d * by_mode, at.e * cells.level_total(by_mode)
        by_n += moved - level_moved[level]
        by_alpha += by_part + moved
        by_concentration += by_whole - level_moved
        each = at.copy - variance * (by_n.take(cells.of_state) + by_v.take(cells.of_state) * skew)
        slopes = alpha * by_alpha, concentration * by_concentration
        return Marginal(value, *slopes, cells.total(each), cells.weight * each)
