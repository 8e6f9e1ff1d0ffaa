"""A model's penalised log-likelihood, with its gradient and information, as a sum over parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy import sparse

from skherd._base.arrays import BLOCK_ROWS, blocks, dot, ratio
from skherd._base.parts import Parts
from skherd._base.threads import sum_threads
from skherd._base.typing import Array, Rows
from skherd._core.design import Design
from skherd._core.iterative import IterativeSystem
from skherd._core.newton import Point
from skherd._core.system import Penalty, System, wide_block
from skherd._tables.clusters import Clusters


class RowFit(NamedTuple):
    """A model on some rows.

    ``slopes`` is ``(n_intercepts, n_rows)``: the derivative of each row's ``mean`` in each
    intercept. Their sum is its derivative in the linear predictor. ``value`` is the row's
    log-likelihood, ``score`` its derivative in the mean, and ``precision`` its expected curvature.
    """

    mean: Array
    slopes: Array
    value: Array
    score: Array
    precision: Array


class Model(Protocol):
    """The data and the equation of a regression."""

    def __call__(self, rows: Rows, intercepts: Array, linear: Array, /) -> RowFit:
        """Evaluate some rows, unweighted, given what their terms add to the intercepts."""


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


class Sums(NamedTuple):
    """What rows add to an objective. The last four are the information's, as in `System`."""

    value: float
    gradient: Array
    dense: Array
    cross: Array
    diagonal: Array
    wide_block: sparse.csr_array | None


@dataclass(frozen=True)
class Part(Generic[ModelType]):
    """Some whole clusters: their model, terms, frequency weights and ways of clustering."""

    model: ModelType
    design: Design
    weights: Array | None
    ways: Sequence[Clusters] = ()
    n_jobs: int | None = None

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.design.dense[0].values.shape[1]

    def weigh(self, values: Array) -> Array:
        """Multiply a value of each row by the row's weight."""
        return values if self.weights is None else self.weights * values

    def without(self, rows: Array) -> Self:
        """Give the marked rows no weight, or take off the given share of it."""
        return replace(self, weights=self.weigh(1.0 - rows))

    def block(self, rows: Rows, coef: Array) -> Block:
        """Evaluate some rows."""
        terms, linear = self.design.evaluate(rows, coef)
        fit = self.model(rows, coef[: self.design.n_intercepts], linear)
        if self.weights is not None:
            weights = self.weights[rows]
            fit = RowFit(fit.mean, fit.slopes, *(weights * part for part in fit[2:]))
        return Block(fit, terms, fit.slopes.sum(axis=0))

    def row_scores(self, coef: Array) -> Array:
        """Return each row's score and information in its linear predictor."""
        found = np.empty((2, self.n_rows))
        for rows in blocks(self.n_rows, BLOCK_ROWS):
            fit, _, slope = self.block(rows, coef)
            found[:, rows] = fit.score * slope, fit.precision * slope**2
        return found

    def evaluate(self, coef: Array, with_system: bool) -> tuple[Sums, Array, Array]:
        """Return the sums, each row's mean and, if the system has wide terms, its information."""
        wide, p = self.design.wide, self.design.n_dense
        mean = np.empty(self.n_rows)
        scores, information = np.empty((2, 0 if wide is None else self.n_rows))

        def add_up(rows: slice) -> tuple[float, Array, Array, Array]:
            block = self.block(rows, coef)
            mean[rows], dense, cross = block.fit.mean, np.empty((0, p)), np.empty((0, p))
            if wide is not None:
                scores[rows] = block.fit.score * block.slope
            if with_system:
                jacobian, _, scale = block.least_squares()
                dense = dot(jacobian, jacobian.T)
                if wide is not None:
                    information[rows] = scale * scale
                    cross = _scaled(wide[rows], scale).T @ jacobian.T
            return block.fit.value.sum(), block.gradient(), dense, cross

        pieces = blocks(self.n_rows, max(BLOCK_ROWS, len(coef) - p))
        value, gradient, dense, cross = sum_threads(add_up, pieces, self.n_jobs)
        diagonal = np.empty(0)
        if wide is not None:
            gradient = np.append(gradient, scores @ wide)
            diagonal = information @ wide.power(2) if with_system else diagonal
        block = wide_block(self.design, information) if with_system else None
        return Sums(value, gradient, dense, cross, diagonal, block), mean, information


@dataclass(frozen=True)
class Evaluation(Point[System]):
    """The objective at some coefficients, with each row's mean."""

    means: Parts[Array]


@dataclass(frozen=True)
class Objective(Generic[ModelType]):
    """The sum over some parts, less a penalty. ``design`` is laid out as all of theirs are."""

    parts: Parts[Part[ModelType]]
    design: Design
    penalty: Penalty

    def map(self, function: Callable[..., Part[ModelType]], *others: Parts[Array]) -> Self:
        """Change each part."""
        return replace(self, parts=self.parts.map(function, *others))

    def penalised(self, ridge: Array | None = None, pooling: float | None = None) -> Self:
        """Change the penalty."""
        ridge = self.penalty.ridge if ridge is None else ridge
        pooling = self.penalty.pooling if pooling is None else pooling
        return replace(self, penalty=self.penalty._replace(ridge=ridge, pooling=pooling))

    def __call__(self, coef: Array, with_system: bool = False) -> Evaluation:
        """Evaluate all rows."""
        design, found = self.design, self.parts.map(lambda part: part.evaluate(coef, with_system))
        value, gradient, dense, cross, diagonal, block = found.sum(lambda own: own[0])
        system = None
        if with_system and design.can_be_formed:
            system = System(design, self.penalty, dense, cross, diagonal, block)
        elif with_system:
            _, _, by_row = found.whole()
            system = IterativeSystem(design, self.penalty, dense, cross, diagonal, None, by_row)
        pull = self.penalty.pull(coef)
        if with_system and found.is_lazy:  # so that using the means does not redo the system
            found = self.parts.map(lambda part: part.evaluate(coef, False))
        means = found.map(lambda own: own[1])
        return Evaluation(value - pull @ coef / 2, gradient - pull, system, means)

    def linearise(self, coef: Array) -> tuple[Array, System, Parts[Array]]:
        """Return the gradient, the information and each row's mean."""
        point = self(coef, with_system=True)
        assert point.system is not None
        return point.gradient, point.system, point.means


def _scaled(matrix: sparse.csr_array, by_row: Array) -> sparse.csr_array:
    data = matrix.data * by_row.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
