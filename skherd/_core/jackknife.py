"""The cluster jackknife: how far estimates shift when a cluster is left out.

With ``H`` the information, and ``H_g`` and ``s_g`` a cluster's part of it and of the gradient, the
shift is one Newton step from the full fit: ``(H - H_g)^-1 s_g``.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.groups import ratio, summing_matrix
from skherd._base.parts import Parts
from skherd._base.summary import errors_from_powers, powers_of_shifts
from skherd._base.threads import map_threads
from skherd._base.typing import Array
from skherd._core.expansion import Expansion, WholeClusters, cells_of, whole_clusters
from skherd._core.objective import Objective, Part
from skherd._core.system import System, arbitrary_direction
from skherd._tables.clusters import Clusters

N_GROUPS = 30
_DAMPING = 1e-9


class Shifts(NamedTuple):
    """A row of shifts for each cluster, how often each occurs, and the estimates that rest on one.

    The shifts of a sum of estimates are the sums of theirs.
    """

    values: Array
    copies: Array
    is_lost: Array

    def select(self, estimates: slice) -> "Shifts":
        """Keep some of the estimates."""
        return Shifts(self.values[:, estimates], self.copies, self.is_lost[estimates])

    def plus(self, other: "Shifts") -> "Shifts":
        """Return the shifts of each estimate plus its counterpart."""
        return Shifts(self.values + other.values, self.copies, self.is_lost | other.is_lost)


def standard_errors(ways: Sequence[Parts[Shifts]]) -> tuple[Array, Array]:
    """Return errors and degrees of freedom, from one way of clustering or from two and their cells.

    Two ways have the variance ``V_a + V_b - V_ab`` (Cameron, Gelbach and Miller, 2011), which is
    noisy, and so is never taken below either way's own.
    """
    sums = [
        way.sum(lambda own: (powers_of_shifts(*own[:2]), own.copies.sum(), own.is_lost))
        for way in ways
    ]
    errors, dofs = np.array([errors_from_powers(*way[:2]) for way in sums]).swapaxes(0, 1)
    std_err, dof = errors[0], dofs[0]
    if len(ways) > 1:
        first, second, cells = errors**2
        std_err = np.sqrt(np.max([first, second, first + second - cells], axis=0))
        dof = np.where(first > second, dofs[0], dofs[1])
    is_lost = np.any([way[2] for way in sums], axis=0) | (std_err == 0)
    return np.where(is_lost, np.inf, std_err), dof


def jackknife(
    objective: Objective, near: Expansion, coef: Array, targets: sparse.csr_array, keys: list[Array]
) -> list[Parts[Shifts]]:
    """Return each way's shifts of ``targets @ coef``, given an expansion at or near it.

    Where each solve is long, there are ``keys``. Clusters are then dealt into a few groups in the
    order of their totals of those, and the groups are left out.
    """
    if keys:
        ways = objective.parts.whole().ways
        return [Parts([_by_group(objective, coef, way, keys, targets)]) for way in ways]
    leave = _LeaveOut(near.system, targets)
    if near.sums is not None:
        sums, root = near.sums, leave.root
        gradients = sums.gradients - sums.informations @ (coef - sums.coef)[: len(root)]
        solved = leave.by_sums(gradients @ root, root.T @ sums.informations @ root)
        copies = objective.parts.whole().ways[0].copies
        return [Parts([Shifts(solved[:, :, 0], copies, leave.is_lost(solved))])]
    found = objective.parts.map(lambda part: [leave.by_rows(part, coef, way) for way in part.ways])
    n_ways = 1 if objective.parts.is_lazy else len(found.whole())
    return [found.map(itemgetter(i)).keep() for i in range(n_ways)]


class _LeaveOut:
    """Leaves each cluster out, in units where the whole information is the identity.

    Beside each shift goes a probe: an arbitrary direction, which blows up wherever nothing is
    left to estimate a term from.
    """

    def __init__(self, system: System, targets: sparse.csr_array) -> None:
        self.root, self.level_weights = system.inverse.root, system.level_weights
        self.level_means = system.level_means
        self.targets = targets[:, : len(self.root)] @ self.root
        self.probe = arbitrary_direction(self.root.shape[1])

    def by_sums(self, gradients: Array, informations: Array) -> Array:
        right = np.dstack([gradients, np.broadcast_to(self.probe, gradients.shape)])
        return self._to_targets(_solve_rest(informations, right))

    def by_rows(self, rows: Part, coef: Array, clusters: Clusters) -> Shifts:
        design, wide_part = rows.design, rows.wide_part(coef)

        shifts = np.empty((len(clusters.copies), len(self.targets)))

        def leave_out(part: WholeClusters) -> Array:
            jacobian, residual, scale = rows.block(part.rows, coef, wide_part).least_squares()
            if clusters.kind == "row":  # leave out one copy of a weighted row
                share = 1 / np.sqrt(clusters.copies[part.rows])
                jacobian, residual, scale = jacobian * share, residual * share, scale * share
            white = jacobian.T @ self.root[: design.n_dense]
            if design.wide is not None and design.n_formed > design.n_dense:
                formed = design.wide[part.rows][:, : design.n_formed - design.n_dense]
                white += formed @ self.root[design.n_dense :] * scale[:, None]
            if (levels := design.absorbed_codes) is not None:
                self._absorb(levels[part.rows], clusters.codes[part.rows], white, residual, scale)
            solved = self._by_size(part.edges, white, residual)
            first = clusters.codes[part.rows][0]
            shifts[first : first + len(solved)] = solved[:, :, 0]
            return self.is_lost(solved)

        is_lost = map_threads(leave_out, list(whole_clusters(clusters.codes)), rows.n_jobs)
        return Shifts(shifts, clusters.copies, np.any(is_lost, axis=0))

    def is_lost(self, solved: Array) -> Array:
        return np.abs(solved[:, :, 1]).max(axis=0) > 1e6 * np.linalg.norm(self.targets, axis=1)

    def _by_size(self, edges: Array, white: Array, residual: Array) -> Array:
        """Solve for all clusters of one size at once."""
        sizes = np.diff(edges)
        solved = np.empty((len(sizes), len(self.targets), 2))
        for size in np.unique(sizes):
            index = edges[:-1][sizes == size, None] + np.arange(size)
            part = white[index]
            turned = part.transpose(0, 2, 1)
            if size > white.shape[1]:
                gradients = (turned @ residual[index, None])[:, :, 0]
                solved[sizes == size] = self.by_sums(gradients, turned @ part)
            else:
                # Woodbury's identity: (I - Z'Z)^-1 Z' = Z' (I - ZZ')^-1, a solve of its own size.
                right = np.dstack([residual[index], part @ self.probe])
                solved[sizes == size] = self._to_targets(turned @ _solve_rest(part @ turned, right))
        return solved

    def _to_targets(self, steps: Array) -> Array:
        return np.tensordot(steps, self.targets, (1, 1)).transpose(0, 2, 1)

    def _absorb(
        self, levels: Array, clusters: Array, white: Array, residual: Array, scale: Array
    ) -> None:
        """Partial the absorbed fixed effect out of some clusters' rows, in place."""
        cell, _, found = cells_of(clusters, levels)
        present, level = np.unique(levels, return_inverse=True)
        white -= (self.level_means[present] @ self.root)[level] * scale[:, None]
        # Where a level spans clusters, its own estimate moves too when one of them is left out.
        # With h a cell's share of its level, dividing its mean by sqrt(1 - h) allows for that.
        own = np.bincount(cell, scale * scale)
        left = 1 - ratio(own, self.level_weights[found])
        stretch = ratio(1 / np.sqrt(np.where(left > _DAMPING, left, 1)) - 1, own)
        if stretch.any():
            adding = summing_matrix(cell, len(found), scale)
            white += (adding @ white * stretch[:, None])[cell] * scale[:, None]
            residual += (adding @ residual * stretch)[cell] * scale


def lost_without(rows: Array, targets: Array) -> Array:
    """Mark the ``targets`` that nothing is left to estimate from, once some rows are left out.

    Both are in units where the whole information is the identity. So the rows hold all that is
    known of a direction if their singular value along it is one.
    """
    own = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    if np.vdot(own, own) < 0.99:  # the sum of the singular values' fourth powers
        return np.zeros(len(targets), dtype=bool)
    _, sizes, axes = np.linalg.svd(rows, full_matrices=False)
    lost = np.linalg.norm(targets @ axes[sizes > 1 - 1e-8].T, axis=1)
    return lost > 1e-6 * np.linalg.norm(targets, axis=1)


def _solve_rest(own: Array, right: Array) -> Array:
    """Solve with the information that is left, in units where all of it is the identity."""
    left = (1 + _DAMPING) * np.eye(own.shape[-1]) - own
    return right / left if own.shape[-1] == 1 else np.linalg.solve(left, right)


def _by_group(
    objective: Objective,
    coef: Array,
    clusters: Clusters,
    keys: list[Array],
    targets: sparse.csr_array,
) -> Shifts:
    """Deal the clusters' copies into groups, like cards, and leave out each group."""
    order = np.lexsort([np.bincount(clusters.codes, key) / clusters.copies for key in keys])
    copies, ends = np.rint(clusters.copies), np.empty(len(order))
    ends[order] = np.cumsum(copies[order])
    n_groups, rows = int(min(N_GROUPS, copies.sum())), objective.parts.whole()

    def shift(group: int) -> tuple[Array, Array]:
        inside = np.ceil((ends - group) / n_groups) - np.ceil((ends - copies - group) / n_groups)
        rest = replace(rows, n_jobs=None).without((inside / copies).take(clusters.codes))
        gradient, system = replace(objective, parts=Parts([rest])).linearise(coef)
        return -(targets @ system.solve(gradient)), system.unidentified(targets)

    shifts, lost = zip(*map_threads(shift, range(n_groups), rows.n_jobs), strict=True)
    return Shifts(np.array(shifts), np.ones(n_groups), np.any(lost, axis=0))
