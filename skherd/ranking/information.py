"""The information of nested and crossed random effects, as a sparse factorisation.

With ``Z`` the cells' columns, it is ``Z' W Z + diag(1 / spread**2)``. The last term has one
effect per cell, so it is absorbed: it only turns each weight ``w`` into ``w / (1 + w spread**2)``.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from skherd._base.arrays import summing_matrix
from skherd._base.typing import Array


class Effects(NamedTuple):
    """The terms' ``names`` and numbers of effects, and ``Z`` as ``matrix``.

    ``shared`` is ``Z`` without the last term. ``assemble`` turns the cells' weights into the
    stored values of ``shared' W shared``, which sit as those of ``pattern`` do.
    """

    names: list[str]
    sizes: Array
    matrix: sparse.csr_array
    shared: sparse.csr_array
    transposed: sparse.csc_array
    pattern: sparse.csc_array
    assemble: sparse.csc_array
    diagonal: Array

    @classmethod
    def of(cls, terms: dict[str, Array], slopes: dict[str, Array]) -> "Effects":
        """Lay out terms' codes, and the values of any slopes. The last must number the cells."""
        *others, own = terms
        # Eliminating the widest terms first keeps the factors sparse.
        names = [*sorted(others, key=lambda name: -terms[name].max()), own]
        sizes = np.array([terms[name].max() + 1 for name in names])
        parts = [summing_matrix(terms[k], terms[k].max() + 1, slopes.get(k)).T for k in names]
        shared = sparse.hstack(parts[:-1], format="csr")
        (n_cells, width), columns = shared.shape, shared.indices.reshape(-1, len(others))
        pairs = columns[:, :, None].astype(np.int64) * width + columns[:, None]
        entries, places = np.unique(pairs.ravel(), return_inverse=True)
        starts = np.arange(n_cells + 1) * len(others) ** 2
        values = shared.data.reshape(columns.shape)
        products = values[:, :, None] * values[:, None]
        assemble = sparse.csc_array((products.ravel(), places, starts))
        row, column = np.array(np.divmod(entries, width), dtype=np.int32)
        pattern = sparse.csc_array((np.ones(len(entries)), (row, column)))
        matrix = sparse.hstack(parts, format="csr")
        diagonal = np.flatnonzero(row == column)
        return cls(names, sizes, matrix, shared, shared.T, pattern, assemble, diagonal)

    def part(self, *names: str) -> sparse.csr_array:
        """Return ``Z`` with zeros for all terms but some."""
        return self.matrix @ sparse.diags_array(np.isin(self.names, names).repeat(self.sizes) * 1.0)


@dataclass(frozen=True)
class Information:
    """The information at the cells' ``weights``, with each term's spread."""

    effects: Effects
    weights: Array
    spreads: Array

    def solve(self, gradient: Array) -> Array:
        """Return the Newton step for a gradient."""
        shared = self.effects.shared
        own = gradient[shared.shape[1] :] * self._own_variance
        rest = gradient[: shared.shape[1]] - self.effects.transposed @ (self.weights * own)
        step = self._factors.solve(rest)
        return np.append(step, own - self._own_variance * self.weights * (shared @ step))

    def log_determinant(self) -> float:
        """Return the logarithm of the determinant."""
        return np.log(self._factors.U.diagonal()).sum() - np.log(self._own_variance).sum()

    def errors(self, targets: sparse.csr_array, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw ``targets @ e``, where the covariance of ``e`` is the inverse of the information.

        No cell's own effect may be in two targets.
        """
        shared, factors = self.effects.shared, self._factors
        on_shared, on_own = targets[:, : shared.shape[1]], targets[:, shared.shape[1] :]
        # A symmetric matrix is U' D^-1 U, so this noise has the matrix as its covariance.
        noise = rng.standard_normal((shared.shape[1], n_draws))
        noise = factors.U.T @ (noise / np.sqrt(factors.U.diagonal())[:, None])
        # A cell's own effect makes up for part of any error in the others.
        through = on_shared - (on_own * (self._own_variance * self.weights)) @ shared
        errors = rng.standard_normal((targets.shape[0], n_draws), dtype=np.float32)
        errors *= np.sqrt(on_own.power(2) @ self._own_variance, dtype=np.float32)[:, None]
        solved = factors.solve(noise[factors.perm_c]).astype(np.float32, order="C")
        return errors + through.astype(np.float32) @ solved

    @cached_property
    def _own_variance(self) -> Array:
        return 1 / (self.weights + self.spreads[-1] ** -2)

    @cached_property
    def _factors(self) -> SuperLU:
        # SciPy's constructor would check the pattern anew, which takes as long as a small solve.
        effects, matrix = self.effects, copy.copy(self.effects.pattern)
        matrix.data = effects.assemble @ (self.weights * self._own_variance / self.spreads[-1] ** 2)
        matrix.data[effects.diagonal] += (self.spreads[:-1] ** -2).repeat(effects.sizes[:-1])
        # Without pivoting, LU is Cholesky's factorisation, of which SciPy has no sparse form.
        return splu(matrix, "NATURAL", 0, relax=1, panel_size=4, options={"SymmetricMode": True})
