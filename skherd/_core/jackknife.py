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

from skherd._base.groups import blocks, compact
from skherd._base.parts import Parts
from skherd._base.summary import errors_from_powers, powers_of_shifts
from skherd._base.threads import map_threads
from skherd._base.typing import Array
from skherd._core.expansion import ClusterSums, Expansion, WholeClusters, whole_clusters
from skherd._core.leave_out import ClusterRows, LeaveOut
from skherd._core.objective import Objective, Part
from skherd._core.system import System
from skherd._tables.clusters import Clusters

N_GROUPS = 30


class Shifts(NamedTuple):
    """A row of shifts for each cluster, how often each occurs, and the estimates that rest on one.

    The shifts of a sum of estimates are the sums of theirs.
    """

    values: Array
    copies: Array
    is_lost: Array

    @classmethod
    def joined(cls, found: Sequence[tuple[Array, Array]], copies: Array) -> "Shifts":
        """Join the shifts and marks of some blocks of clusters."""
        values, is_lost = zip(*found, strict=True)
        return cls(np.vstack(values), copies, np.any(is_lost, axis=0))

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
    system = near.system
    leave = LeaveOut(targets[:, : len(system.inverse.root)] @ system.inverse.root)
    if near.sums is not None:
        return [Parts([_by_sums(leave, system, objective.parts.whole(), coef, near.sums)])]
    found = objective.parts.map(
        lambda part: [_by_rows(leave, system, part, coef, way) for way in part.ways]
    )
    n_ways = 1 if objective.parts.is_lazy else len(found.whole())
    return [found.map(itemgetter(i)).keep() for i in range(n_ways)]


def _by_sums(leave: LeaveOut, system: System, rows: Part, coef: Array, sums: ClusterSums) -> Shifts:
    root = system.inverse.root
    gradients = (sums.gradients - sums.informations @ (coef - sums.coef)[: len(root)]) @ root

    def leave_out(own: slice) -> tuple[Array, Array]:
        return leave.by_sums(gradients[own], root.T @ sums.informations[own] @ root)

    found = map_threads(leave_out, blocks(len(gradients), 64), rows.n_jobs)
    return Shifts.joined(found, rows.ways[0].copies)


def _by_rows(leave: LeaveOut, system: System, rows: Part, coef: Array, way: Clusters) -> Shifts:
    design, wide_part, root = rows.design, rows.wide_part(coef), system.inverse.root

    def leave_out(part: WholeClusters) -> tuple[Array, Array]:
        jacobian, residual, scale = rows.block(part.rows, coef, wide_part).least_squares()
        if way.kind == "row":  # leave out one copy of a weighted row
            share = 1 / np.sqrt(way.copies[part.rows])
            jacobian, residual, scale = jacobian * share, residual * share, scale * share
        white = jacobian.T @ root[: design.n_dense]
        if design.wide is not None and design.n_formed > design.n_dense:
            formed = design.wide[part.rows][:, : design.n_formed - design.n_dense]
            white += formed @ root[design.n_dense :] * scale[:, None]
        own = ClusterRows(part.edges, white, residual)
        if design.absorbed_codes is not None:
            levels = design.absorbed_codes[part.rows]
            level, present = compact(levels, len(system.level_weights))
            white -= (system.level_means[present] @ root)[level] * scale[:, None]
            own = own.with_moving_levels(levels, scale, system.level_weights)
        return leave.by_rows(own)

    found = map_threads(leave_out, list(whole_clusters(way.codes)), rows.n_jobs)
    return Shifts.joined(found, way.copies)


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

    return Shifts.joined(map_threads(shift, range(n_groups), rows.n_jobs), np.ones(n_groups))
