"""The cluster jackknife: how far estimates shift when a cluster is left out.

With ``H`` the information, and ``H_g`` and ``s_g`` a cluster's part of it and of the gradient, the
shift is one Newton step from the full fit: ``(H - H_g)^-1 s_g``. Several regressions are taken
together, block by block, since the shifts of a sum of estimates are the sums of theirs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from skherd._base.arrays import BLOCK_ROWS
from skherd._base.groups import compact
from skherd._base.parts import Parts
from skherd._base.threads import map_threads, sum_threads
from skherd._base.typing import Array
from skherd._core.expansion import Expansion, WholeClusters, whole_clusters
from skherd._core.leave_out import ClusterRows, LeaveOut, Shifts, ShiftSums
from skherd._core.objective import Objective, Part
from skherd._tables.clusters import Clusters

N_GROUPS = 30
_Sums: TypeAlias = tuple[ShiftSums, Array]  # with the shifts' cross-products
_Leaving: TypeAlias = Callable[[Part, Clusters, WholeClusters], Shifts]


class Regression(NamedTuple):
    """A fit, an expansion at or near it, and the ``targets @ coef`` whose errors are wanted."""

    objective: Objective
    near: Expansion
    coef: Array
    targets: sparse.csr_array


def jackknife(
    fits: Sequence[Regression],
    combine: Callable[[Sequence[Array]], Array],
    n_paired: int,
    keys: Sequence[Array],
) -> tuple[Array, Array]:
    """Return rows of errors and degrees of freedom, and ``n_paired`` shifts' cross-products.

    ``combine`` joins and adds the fits' shifts along their last axis. Where each solve is long,
    there are ``keys``. Clusters are then dealt into a few groups in the order of their totals of
    those, and the groups are left out.
    """

    def add_up(found: list[Shifts], copies: Array) -> _Sums:
        shifts, is_lost = map(combine, zip(*found, strict=True))
        paired = shifts[:, :n_paired] * np.sqrt(copies)[:, None]
        return ShiftSums.of(shifts, is_lost, copies), paired.T @ paired

    def of_block(parts: Sequence[Part], way: Clusters, block: WholeClusters) -> _Sums:
        found = [leave(part, way, block) for leave, part in zip(leaving, parts, strict=True)]
        return add_up(found, way.copies[block.clusters])

    def of_way(parts: Sequence[Part], way: Clusters) -> _Sums:
        blocks = list(whole_clusters(way.codes, parts[0].design.n_formed, size))
        return sum_threads(partial(of_block, parts, way), blocks, parts[0].n_jobs)

    first, *others = (fit.objective.parts for fit in fits)
    if keys:
        by_way = ([_by_group(fit, way, keys) for fit in fits] for way in first.whole().ways)
        return _errors([add_up(found, np.ones(len(found[0].values))) for found in by_way])
    leaving = [_leaving(fit) for fit in fits]
    size = BLOCK_ROWS * (16 if all(fit.near.sums for fit in fits) else 1)
    return _errors(first.sum(lambda *parts: [of_way(parts, w) for w in parts[0].ways], *others))


def _errors(ways: list[_Sums]) -> tuple[Array, Array]:
    """Finish one way of clustering, or two and their cells.

    Two ways have the variance ``V_a + V_b - V_ab`` (Cameron, Gelbach and Miller, 2011), which is
    noisy, and so is never taken below either way's own.
    """
    errors, dofs = np.array([sums.errors() for sums, _ in ways]).swapaxes(0, 1)
    std_err, dof, is_lost = errors[0], dofs[0], np.isinf(errors).any(axis=0)
    if len(ways) > 1:
        first, second, cells = np.where(is_lost, 0, errors) ** 2
        std_err = np.sqrt(np.max([first, second, first + second - cells], axis=0))
        dof = np.where(first > second, dofs[0], dofs[1])
    cross_products = np.sum([products for _, products in ways[:2]], axis=0)
    return np.array([np.where(is_lost | (std_err == 0), np.inf, std_err), dof]), cross_products


def _leaving(fit: Regression) -> _Leaving:
    """Return the function that gives a block's shifts."""
    if not fit.targets.shape[0]:
        return lambda part, way, block: Shifts.of_nothing(len(block.edges) - 1)
    coef, system, sums = fit.coef, fit.near.system, fit.near.sums
    root = system.inverse.root
    leave = LeaveOut(fit.targets[:, : len(root)] @ root)

    def by_sums(part: Part, way: Clusters, block: WholeClusters) -> Shifts:
        assert sums is not None
        gradients, informations = sums.gradients[block.clusters], sums.informations[block.clusters]
        gradients = gradients - informations @ (coef - sums.coef)[: len(root)]
        return leave.by_sums(gradients @ root, root.T @ informations @ root)

    def by_rows(part: Part, way: Clusters, block: WholeClusters) -> Shifts:
        design, rows = part.design, block.rows
        jacobian, residual, scale = part.block(rows, coef).least_squares()
        if way.kind == "row":  # leave out one copy of a weighted row
            share = 1 / np.sqrt(way.copies[rows])
            jacobian, residual, scale = jacobian * share, residual * share, scale * share
        white = jacobian.T @ root[: design.n_dense]
        if design.wide is not None and design.n_formed > design.n_dense:
            formed = design.wide[rows][:, : design.n_formed - design.n_dense]
            white += formed @ root[design.n_dense :] * scale[:, None]
        if design.absorbed_codes is None:
            return leave.by_rows(ClusterRows(block.edges, white, residual))
        levels, weights = design.absorbed_codes[rows], system.level_weights
        level, present = compact(levels, len(weights))
        white -= (system.level_means[present] @ root)[level] * scale[:, None]
        own = ClusterRows(block.edges, white, residual)
        return leave.by_rows(own.with_moving_levels(levels, scale, weights))

    return by_rows if sums is None else by_sums


def _by_group(fit: Regression, clusters: Clusters, keys: Sequence[Array]) -> Shifts:
    """Deal the clusters' copies into groups, like cards, and leave out each group."""
    order = np.lexsort([np.bincount(clusters.codes, key) / clusters.copies for key in keys])
    copies, ends = np.rint(clusters.copies), np.empty(len(order))
    ends[order] = np.cumsum(copies[order])
    n_groups, rows = int(min(N_GROUPS, copies.sum())), fit.objective.parts.whole()
    if not fit.targets.shape[0]:
        return Shifts.of_nothing(n_groups)

    def shift(group: int) -> tuple[Array, Array]:
        inside = np.ceil((ends - group) / n_groups) - np.ceil((ends - copies - group) / n_groups)
        rest = replace(rows, n_jobs=None).without((inside / copies).take(clusters.codes))
        gradient, system, _ = replace(fit.objective, parts=Parts([rest])).linearise(fit.coef)
        return -(fit.targets @ system.solve(gradient)), system.unidentified(fit.targets)

    shifts, lost = zip(*map_threads(shift, range(n_groups), rows.n_jobs), strict=True)
    return Shifts(np.array(shifts), np.any(lost, axis=0))
