"""Fisher information as a dense block with a sparse border, and solving with it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from skherd._groups import ratio
from skherd._typing import Array
from skherd.engagement.design import Design

_MAX_CG_ITERATIONS = 1000


def inverse_root(matrix: Array, scale: Array) -> Array:
    """Return ``W`` such that ``W @ W.T`` inverts a matrix in each direction that the data sees."""
    unit = ratio(np.ones(1), np.sqrt(scale))
    sizes, axes = np.linalg.eigh(matrix * unit * unit[:, None])
    seen = sizes > 1e-12
    return unit[:, None] * axes[:, seen] / np.sqrt(sizes[seen])


@dataclass(frozen=True)
class Information:
    """The penalised information.

    The wide block stays implicit, as row weights and a ridge; only its diagonal is formed.
    """

    design: Design
    dense: Array
    cross: Array
    row_weights: Array
    ridge: Array
    diagonal: Array

    def without(self, place: slice) -> Array:
        """Return the dense block with one wide fixed effect partialled out."""
        levels = slice(place.start - len(self.dense), place.stop - len(self.dense))
        return self.dense - self.cross[levels].T @ ratio(
            self.cross[levels], self.diagonal[levels, None]
        )

    @cached_property
    def root(self) -> Array:
        """The inverse root of the dense block, less the absorbed fixed effect if there is one."""
        absorbed = self.design.absorbed
        matrix = self.dense if absorbed is None else self.without(absorbed.place)
        return inverse_root(matrix, self.dense.diagonal())

    def solve(self, gradient: Array) -> Array:
        """Return the scoring step."""
        dense, wide = gradient[: len(self.dense)], gradient[len(self.dense) :]
        if self.design.wide is None:
            return self._solve_dense(dense)
        if self.design.absorbed is not None:
            step = self._solve_dense(dense - ratio(wide, self.diagonal) @ self.cross)
            return np.append(step, ratio(wide - self.cross @ step, self.diagonal))
        step = self._solve_wide(wide - self.cross @ self._solve_dense(dense))
        return np.append(self._solve_dense(dense - step @ self.cross), step)

    def _solve_dense(self, vector: Array) -> Array:
        return self.root @ (vector @ self.root)

    def _solve_wide(self, vector: Array) -> Array:
        """Run conjugate gradients on the wide block, with the dense one eliminated."""
        wide, unit = self.design.wide, ratio(np.ones(1), np.sqrt(self.diagonal))
        assert wide is not None
        transposed = wide.T

        def apply(scaled: Array) -> Array:
            x = unit * scaled
            own = transposed @ (self.row_weights * (wide @ x)) + self.ridge * x
            # The last term stops rounding error growing in directions that fixed effects share.
            return unit * (own - self.cross @ self._solve_dense(x @ self.cross)) + 1e-10 * scaled

        operator = LinearOperator((len(unit), len(unit)), apply, dtype=float)
        return unit * cg(operator, unit * vector, rtol=1e-3, maxiter=_MAX_CG_ITERATIONS)[0]
