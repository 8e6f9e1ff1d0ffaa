"""A regression's penalised information, and solving with it.

With ``A`` the block of the formed coefficients, ``D`` the block of the absorbed fixed effects and
``C`` their cross block, a solve needs only the Schur complement ``A - C' D^-1 C``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.arrays import inverse_root, ratio
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.sparse_solvers import crossed_solver

_UNSEEN = 1e-11  # a direction with this share of its terms' information holds only rounding error


class Penalty(NamedTuple):
    """Takes ``ridge / 2 * coef**2`` off the log-likelihood, for each coefficient.

    ``pooling`` does the same for each intercept's distance from the intercepts' mean.
    """

    ridge: Array
    pooling: float
    n_intercepts: int

    @classmethod
    def of(cls, design: Design, on_content: Array | float, pooling: float = 0.0) -> "Penalty":
        """Penalise the content and the intercepts' spread."""
        ridge = np.zeros(design.n_coefficients)
        ridge[design.content] = on_content
        return cls(ridge, pooling, design.n_intercepts)

    @property
    def on_intercepts(self) -> Array:
        """The curvature between the intercepts."""
        return self.pooling * (np.eye(self.n_intercepts) - 1 / self.n_intercepts)

    def pull(self, coef: Array) -> Array:
        """Return the penalty's gradient."""
        pull = self.ridge * coef
        pull[: self.n_intercepts] += self.on_intercepts @ coef[: self.n_intercepts]
        return pull


class Inverse(NamedTuple):
    """``root @ root.T`` inverts a matrix in each direction but those that ``null`` spans.

    ``null`` is orthonormal in the scale where a step of ``unit`` in each coefficient is one.
    """

    root: Array
    null: Array
    unit: Array

    @classmethod
    def of(cls, matrix: Array, scale: Array) -> "Inverse":
        """Invert a matrix, given its diagonal from before anything was partialled out of it."""
        unit = inverse_root(scale)
        sizes, axes = np.linalg.eigh(matrix * unit * unit[:, None])
        seen = sizes > _UNSEEN
        return cls(unit[:, None] * axes[:, seen] / np.sqrt(sizes[seen]), axes[:, ~seen], unit)

    def solve(self, gradient: Array) -> Array:
        """Multiply a vector by the inverse."""
        return self.root @ (gradient @ self.root)


@dataclass(frozen=True)
class System:
    """The information and its penalty.

    ``dense`` is the dense terms' block and ``cross`` the wide terms' against them. Of the wide
    terms' own block there is the ``diagonal``, and where that is not enough, all of it.
    """

    design: Design
    penalty: Penalty
    dense: Array
    cross: Array
    diagonal: Array
    wide_block: sparse.csr_array | None

    def solve(self, gradient: Array) -> Array:
        """Return the Newton step for a gradient."""
        design = self.design
        formed, levels = gradient[: design.n_formed], gradient[design.n_formed :]
        step = self.inverse.solve(formed - levels @ self.level_means)
        return np.append(step, self._solve_levels(levels) - self.level_means @ step)

    @property
    def level_weights(self) -> Array:
        """The diagonal of ``D``, which is all of it for one fixed effect."""
        return self.diagonal[self.design.n_formed - self.design.n_dense :]

    @cached_property
    def level_means(self) -> Array | sparse.csr_array:
        """``D^-1 C``: each formed column's weighted mean, within each absorbed level."""
        if len(self.design.absorbed) <= 1:
            means = self._level_cross * ratio(1, self.level_weights)[:, None]
            return sparse.csr_array(means) if sparse.issparse(means) else means
        columns = sparse.csr_array(self._level_cross).toarray().T
        return np.column_stack([self._solve_levels(column) for column in columns])

    @cached_property
    def inverse(self) -> Inverse:
        """The inverse of the Schur complement."""
        design, matrix = self.design, self.dense.copy()
        n_sparse, first = design.n_formed - design.n_dense, slice(design.n_intercepts)
        if n_sparse:
            cross, own = self.cross[:n_sparse], self._wide(slice(n_sparse), slice(n_sparse))
            matrix = np.block([[matrix, cross.T], [cross, own.toarray()]])
        matrix += np.diag(self.penalty.ridge[: len(matrix)])
        matrix[first, first] += self.penalty.on_intercepts
        means, cross = self.level_means, self._level_cross
        absorbed = cross.T @ means
        if len(design.absorbed) > 1:  # with this term, an error in the means costs only its square
            absorbed += means.T @ (cross - self._level_block @ means)
        return Inverse.of(matrix - absorbed, matrix.diagonal())

    def unseen_part(self, direction: Array) -> Array:
        """Return the part of a gradient's direction along which no row's fit changes."""
        inverse, unit = self.inverse, self.units
        n = len(inverse.unit)
        part = inverse.unit * (inverse.null @ ((direction * unit)[:n] @ inverse.null))
        return np.append(part, -self.level_means @ part)

    def unidentified(self, targets: sparse.csr_array) -> Array:
        """Mark the rows of ``targets @ coef`` that the data cannot tell."""
        scales = ratio(1, np.sqrt(targets.power(2) @ self.units**2))
        part = self.unseen_part(scales * arbitrary_direction(len(scales)) @ targets)
        return np.abs(scales * (targets @ part)) > 1e-6

    def variances(self, n_probes: int) -> Array:
        """Return the inverse's diagonal, as far as the content. Here that needs no probes."""
        return np.square(self.inverse.root).sum(axis=1)

    def intercept_degrees_of_freedom(self) -> float:
        """Count the intercepts, each by how little the penalty holds it."""
        root = self.inverse.root[: self.design.n_intercepts]
        return float(len(root) - np.vdot(root, self.penalty.on_intercepts @ root))

    def _wide(self, rows: slice, columns: slice) -> sparse.csr_array:
        assert self.wide_block is not None
        return self.wide_block[rows, columns]

    @cached_property
    def _level_cross(self) -> Array | sparse.csr_array:
        n = self.design.n_formed - self.design.n_dense
        if not n:
            return self.cross
        formed = self._wide(slice(n, None), slice(n))
        return sparse.hstack([sparse.csr_array(self.cross[n:]), formed], "csr")

    @cached_property
    def _level_block(self) -> sparse.csr_array:
        levels = slice(self.design.n_formed - self.design.n_dense, None)
        return self._wide(levels, levels)

    @cached_property
    def _solve_levels(self) -> Callable[[Array], Array]:
        if len(self.design.absorbed) <= 1:
            return partial(ratio, denominator=self.level_weights)
        return crossed_solver(self._level_block)

    @cached_property
    def units(self) -> Array:
        """The step in each coefficient on which its own information is one."""
        wide = inverse_root(self.diagonal + self.penalty.ridge[self.design.n_dense :])
        return np.append(self.inverse.unit[: self.design.n_dense], wide)


def wide_block(design: Design, information: Array) -> sparse.csr_array | None:
    """Return the wide terms' block, given each row's information, if a `System` needs it."""
    if design.wide is None or not design.can_be_formed or design.is_dense_but_for_one:
        return None
    return sparse.csr_array(design.wide.T @ (design.wide * information[:, None]))


def arbitrary_direction(size: int) -> Array:
    """Return a fixed direction that no pattern in data is orthogonal to."""
    return 2 + np.cos(np.arange(1, size + 1) ** 2)
