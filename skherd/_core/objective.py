"""A model's penalised log-likelihood, with its gradient and information, as a sum over blocks."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import sparse

from skherd._core.design import Design
from skherd._core.iterative import IterativeSystem
from skherd._core.system import Penalty, System
from skherd._groups import blocks, dot, ratio
from skherd._threads import map_threads
from skherd._typing import Array, Rows

BLOCK_ROWS = 8192
_LANES = 8  # a fixed number, so that sums do not depend on the number of threads


class RowFit(NamedTuple):
    """A model on some rows.

    ``slopes`` is the derivative of each row's ``mean`` in each intercept, and their sum is its
    derivative in the linear predictor. ``score`` and ``precision`` are the log-likelihood's
    derivative in the mean, and its expected curvature.
    """

    mean: Array
    slopes: Array
    value: Array
    score: Array
    precision: Array


class Model(Protocol):
    """The data and the equation of a regression."""

    def __call__(self, rows: Rows, intercepts: Array, linear: Array, /) -> RowFit:
        """Evaluate some rows, given what their terms add up to."""


ModelType = TypeVar("ModelType", bound=Model)


class Block(NamedTuple):
    """Some weighted rows at given coefficients, with their dense terms."""

    fit: RowFit
    terms: Array
    slope: Array

    def gradient(self) -> Array:
        """Return the gradient in the dense coefficients."""
        score = self.fit.score
        return np.append(dot(self.fit.slopes, score), dot(self.terms, score * self.slope))

    def least_squares(self) -> tuple[Array, Array, Array]:
        """Return ``J`` and ``r``, where ``J @ J.T`` is the information and ``J @ r`` the gradient.

        Also return the factor that turns the wide terms into their rows of ``J``.
        """
        root, n = np.sqrt(self.fit.precision), len(self.fit.slopes)
        jacobian, scale = np.empty((n + len(self.terms), len(root))), root * self.slope
        np.multiply(self.fit.slopes, root, out=jacobian[:n])
        np.multiply(self.terms, scale, out=jacobian[n:])
        return jacobian, ratio(self.fit.score, root), scale


class Evaluation(NamedTuple):
    """The objective at some coefficients, with each row's mean."""

    value: float
    gradient: Array
    system: System | None
    mean: Array


@dataclass(frozen=True)
class Objective(Generic[ModelType]):
    """A model with its terms, its rows' frequency weights and its penalty."""

    model: ModelType
    design: Design
    weights: Array | None
    penalty: Penalty
    n_jobs: int | None = None

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.design.dense[0].values.shape[1]

    def weigh(self, values: Array) -> Array:
        """Multiply a value of each row by the row's weight."""
        return values if self.weights is None else self.weights * values

    def wide_part(self, coef: Array) -> Array | None:
        """Return what the wide terms add to each row."""
        return None if self.design.wide is None else self.design.wide @ coef[self.design.n_dense :]

    def block(self, rows: Rows, coef: Array, wide_part: Array | None) -> Block:
        """Evaluate some rows."""
        n, terms = self.design.n_intercepts, self.design.dense_terms(rows)
        linear = coef[n : n + len(terms)] @ terms
        fit = self.model(rows, coef[:n], linear if wide_part is None else linear + wide_part[rows])
        if self.weights is not None:
            weights = self.weights[rows]
            fit = RowFit(fit.mean, fit.slopes, *(weights * part for part in fit[2:]))
        return Block(fit, terms, fit.slopes.sum(axis=0))

    def __call__(self, coef: Array, with_system: bool = False) -> Evaluation:
        """Evaluate all rows."""
        design, wide_part, p = self.design, self.wide_part(coef), self.design.n_dense
        mean = np.empty(self.n_rows)
        row_scores, row_weights = np.empty((2, 0 if design.wide is None else self.n_rows))

        def add_up(lane: list[slice]) -> tuple[float, Array, Array, Array]:
            value, gradient = 0.0, np.zeros(p)
            dense, cross = (np.zeros((with_system * n, p)) for n in (p, len(coef) - p))
            for rows in lane:
                block = self.block(rows, coef, wide_part)
                mean[rows] = block.fit.mean
                value += block.fit.value.sum()
                gradient += block.gradient()
                if design.wide is not None:
                    row_scores[rows] = block.fit.score * block.slope
                if with_system:
                    jacobian, _, scale = block.least_squares()
                    dense += dot(jacobian, jacobian.T)
                    if design.wide is not None:
                        row_weights[rows] = scale * scale
                        cross += _scaled(design.wide[rows], scale).T @ jacobian.T
            return value, gradient, dense, cross

        lanes = map_threads(add_up, self._lanes, self.n_jobs)
        value, gradient, dense, cross = (reduce(add, parts) for parts in zip(*lanes, strict=True))
        if design.wide is not None:
            gradient = np.append(gradient, row_scores @ design.wide)
        system = None
        if with_system:
            diagonal = np.empty(0) if design.wide is None else row_weights @ design.wide.power(2)
            kind = System if design.can_be_formed else IterativeSystem
            system = kind(design, self.penalty, dense, cross, diagonal, row_weights)
        pull = self.penalty.pull(coef, design.n_intercepts)
        return Evaluation(value - pull @ coef / 2, gradient - pull, system, mean)

    def row_scores(self, coef: Array) -> Array:
        """Return each row's score and information in its linear predictor."""
        wide_part, found = self.wide_part(coef), np.empty((2, self.n_rows))
        for rows in blocks(self.n_rows, BLOCK_ROWS):
            fit, _, slope = self.block(rows, coef, wide_part)
            found[:, rows] = fit.score * slope, fit.precision * slope**2
        return found

    def linearise(self, coef: Array) -> tuple[Array, System]:
        """Return the gradient and the information."""
        _, gradient, system, _ = self(coef, with_system=True)
        assert system is not None
        return gradient, system

    @cached_property
    def _lanes(self) -> list[list[slice]]:
        n_wide = self.design.n_coefficients - self.design.n_dense
        parts = blocks(self.n_rows, max(BLOCK_ROWS, n_wide))
        return [parts[lane::_LANES] for lane in range(min(_LANES, len(parts)))]


def _scaled(matrix: sparse.csr_array, by_row: Array) -> sparse.csr_array:
    data = matrix.data * by_row.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
