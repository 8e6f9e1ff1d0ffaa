"""Leaving clusters out of a least-squares problem, in units where its information is the identity.

With ``Z`` a cluster's rows and ``r`` its residuals, the shift is ``(I - Z'Z)^-1 Z'r``. Beside it
goes a probe: an arbitrary direction, which blows up wherever nothing is left to estimate a term
from.
"""

from typing import NamedTuple

import numpy as np

from skherd._base.arrays import ratio, summing_matrix
from skherd._base.groups import distinct_rows
from skherd._base.typing import Array
from skherd._core.system import arbitrary_direction

_DAMPING = 1e-9


class Shifts(NamedTuple):
    """A row of shifts for each cluster, and the estimates that rest on one cluster."""

    values: Array
    is_lost: Array

    @classmethod
    def of_nothing(cls, n_clusters: int) -> "Shifts":
        """Stand in where no estimate is wanted."""
        return cls(np.empty((n_clusters, 0)), np.empty(0, dtype=bool))


class ShiftSums(NamedTuple):
    """The sums of some clusters' squared shifts and of their squares, which add up over blocks."""

    second: Array
    fourth: Array
    n_clusters: float
    is_lost: Array

    @classmethod
    def of(cls, shifts: Array, is_lost: Array, copies: Array) -> "ShiftSums":
        """Add up clusters that each occur ``copies`` times."""
        squares = shifts * shifts
        fourth = np.einsum("g,gj,gj->j", copies, squares, squares)
        return cls(copies @ squares, fourth, copies.sum(), is_lost)

    def errors(self) -> tuple[Array, Array]:
        """Return the jackknife's standard errors and degrees of freedom.

        Where a few clusters carry most of a term's variance, that variance is poorly known, and
        Satterthwaite's rule lowers the degrees of freedom. A squared normal shift has a mean
        square of three times its variance squared.
        """
        second, fourth, n, is_lost = self
        dof = np.clip(3 * ratio(second**2, fourth) - 2, 1, max(n - 1, 1))
        return np.where(is_lost, np.inf, np.sqrt(second * (n - 1) / n) if n >= 2 else np.nan), dof


class ClusterRows(NamedTuple):
    """The weighted ``Z`` and ``r`` of some clusters, which start and end at ``edges``."""

    edges: Array
    white: Array
    residual: Array

    def with_moving_levels(self, levels: Array, scale: Array, weights: Array) -> "ClusterRows":
        """Allow for an absorbed fixed effect, whose levels move too when a cluster is left out.

        ``scale`` is the root of each row's weight, and ``weights`` is each level's in all. With
        ``h`` a cluster's share of a level, their common rows' mean is divided by ``sqrt(1 - h)``.
        """
        sizes = np.diff(self.edges)
        cell, rows = distinct_rows(np.repeat(np.arange(len(sizes)), sizes), [levels])
        own = np.bincount(cell, scale * scale)
        left = 1 - ratio(own, weights[levels[rows]])
        stretch = ratio(1 / np.sqrt(np.where(left > _DAMPING, left, 1)) - 1, own)
        if not stretch.any():
            return self
        adding = summing_matrix(cell, len(rows), scale)
        white = self.white + (adding @ self.white * stretch[:, None])[cell] * scale[:, None]
        residual = self.residual + (adding @ self.residual * stretch)[cell] * scale
        return ClusterRows(self.edges, white, residual)


class LeaveOut:
    """Gives each cluster's shift of the ``targets``."""

    def __init__(self, targets: Array) -> None:
        self.targets, self.probe = targets, arbitrary_direction(targets.shape[1])

    def by_sums(self, gradients: Array, informations: Array) -> Shifts:
        """Work from each cluster's ``Z'r`` and ``Z'Z``."""
        return self._on_targets(self._steps(gradients, informations))

    def by_rows(self, rows: ClusterRows) -> Shifts:
        """Work from the rows, for all clusters of one size at once."""
        sizes = np.diff(rows.edges)
        steps = np.empty((len(sizes), len(self.probe), 2))
        for size in np.unique(sizes):
            index = rows.edges[:-1][sizes == size, None] + np.arange(size)
            white, residual = rows.white[index], rows.residual[index, None]
            turned = white.transpose(0, 2, 1)
            if size > len(self.probe):
                steps[sizes == size] = self._steps((turned @ residual)[:, :, 0], turned @ white)
            else:
                # Woodbury's identity: (I - Z'Z)^-1 Z' = Z' (I - ZZ')^-1, a solve of its own size.
                right = np.dstack([residual, white @ self.probe])
                steps[sizes == size] = turned @ _solve_rest(white @ turned, right)
        return self._on_targets(steps)

    def _steps(self, gradients: Array, informations: Array) -> Array:
        right = np.dstack([gradients, np.broadcast_to(self.probe, gradients.shape)])
        return _solve_rest(informations, right)

    def _on_targets(self, steps: Array) -> Shifts:
        shifts, probes = np.tensordot(steps, self.targets, (1, 1)).transpose(1, 0, 2)
        sizes = np.linalg.norm(self.targets, axis=1)
        return Shifts(shifts, np.abs(probes).max(axis=0) > 1e6 * sizes)


def _solve_rest(own: Array, right: Array) -> Array:
    """Solve with the information that is left."""
    left = (1 + _DAMPING) * np.eye(own.shape[-1]) - own
    return right / left if own.shape[-1] == 1 else np.linalg.solve(left, right)
