"""Solving for tens of thousands of words, by conjugate gradients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from skherd._base.typing import Array
from skherd._core.sparse_solvers import conjugate_gradients
from skherd._core.system import Inverse, System, wide_block


@dataclass(frozen=True)
class IterativeSystem(System):
    """A system with too much sparse content to form, all of it under a ridge.

    The other terms make a system of their own, which is eliminated from the content's.
    """

    row_weights: Array

    def solve(self, gradient: Array, tolerance: float = 1e-3) -> Array:
        """Return the Newton step for a gradient, to a relative tolerance."""
        words, others = self._words, self._others
        # The ridge is most of a rare word's information, so scaling goes only half way.
        units = np.sqrt(self.units[words])
        ridge, n = self.penalty.ridge[words], self.design.n_sparse_content
        matrix, levels = self._parts
        cross, n_dense = self.cross[:n], self.design.n_dense

        def pull_of_others(step: Array, on_rows: Array | float = 0.0) -> Array:
            on_rows = on_rows + self.row_weights * (levels @ step[n_dense:])
            return on_rows @ matrix + cross @ step[:n_dense]

        def pull_on_others(step: Array) -> tuple[Array, Array]:
            on_rows = self.row_weights * (matrix @ step)
            return np.append(step @ cross, on_rows @ levels), on_rows

        def apply(scaled: Array) -> Array:
            pull, on_rows = pull_on_others(step := units * scaled)
            return units * (pull_of_others(-others.solve(pull), on_rows) + ridge * step)

        rest = np.delete(gradient, words)
        right = units * (gradient[words] - pull_of_others(others.solve(rest)))
        information = LinearOperator((n, n), apply, dtype=float)
        step = units * conjugate_gradients(information, right, tolerance)
        return np.insert(others.solve(rest - pull_on_others(step)[0]), n_dense, step)

    @cached_property
    def inverse(self) -> Inverse:
        """That of the other terms, as if the sparse content were known."""
        return self._others.inverse

    def unseen_part(self, direction: Array) -> Array:
        """Look among the other terms, since a ridge holds the sparse content."""
        part = self._others.unseen_part(np.delete(direction, self._words))
        return np.insert(part, self.design.n_dense, np.zeros(self.design.n_sparse_content))

    def variances(self, n_probes: int) -> Array:
        """Estimate the inverse's diagonal, for the terms under a ridge.

        For random signs ``v``, it is the mean of ``v * solve(v)`` (Bekas and others, 2007).
        """
        signs = np.random.default_rng(0).choice([-1, 1], (n_probes, len(self.units)))
        signs *= self.penalty.ridge > 0
        return np.mean([v * self.units * self.solve(v / self.units, 3e-2) for v in signs], axis=0)

    @property
    def _words(self) -> slice:
        return slice(self.design.n_dense, self.design.n_dense + self.design.n_sparse_content)

    @cached_property
    def _parts(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The sparse content's columns, and the wide controls'."""
        wide, n = self.design.wide, self.design.n_sparse_content
        assert wide is not None
        return wide[:, :n], wide[:, n:]

    @cached_property
    def _others(self) -> System:
        design, n = self.design, self.design.n_sparse_content
        controls = [
            c._replace(place=slice(c.place.start - n, c.place.stop - n))
            if c.place.start >= design.n_dense
            else c
            for c in design.controls
        ]
        content = design.content[design.content < design.n_dense]
        design = design._replace(
            wide=self._parts[1], n_sparse_content=0, content=content, controls=controls
        )
        penalty = self.penalty._replace(ridge=np.delete(self.penalty.ridge, self._words))
        block = wide_block(design, self.row_weights)
        return System(design, penalty, self.dense, self.cross[n:], self.diagonal[n:], block)
