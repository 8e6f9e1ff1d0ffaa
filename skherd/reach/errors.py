"""Cluster-robust errors of the first stage's effects, summed over blocks of whole clusters.

A cluster's influence in the sandwich, divided by one less its leverage on a term, is about the
shift from leaving it out. Unlike the exact shift, it needs no solve for each cluster and bin.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from skherd._base.arrays import ratio, summing_matrix
from skherd._base.parts import add
from skherd._base.typing import Array, Rows
from skherd._core.expansion import whole_clusters
from skherd._core.leave_out import ClusterRows, LeaveOut, ShiftSums
from skherd._tables.clusters import Clusters
from skherd.reach.solver import BinRegression
from skherd.reach.within_pages import WithinPages

ErrorSums: TypeAlias = tuple[ShiftSums, float]


class Leverage(NamedTuple):
    """A block of whole clusters: its cells, each one's cluster within it, and their centred terms.

    ``factors`` is ``1 / (1 - leverage)``, and ``is_lost`` marks the terms that rest on one cluster.
    """

    clusters: slice
    cells: Rows
    member: Array
    centred: Array
    factors: Array
    is_lost: Array


def leverages(data: WithinPages, clusters: Clusters) -> Iterator[Leverage]:
    """Go through the blocks."""
    codes = data.panel.cells.cluster
    for own, cells, edges in whole_clusters(codes, len(data.gram)):
        member, copies = codes[cells] - own.start, clusters.copies[own]
        centred, weight = data.centred(cells), data.cell_weight[cells]
        page, influence = data.panel.cells.page[cells], centred @ data.inverse
        # A cluster's leverage is its share of a term's variance, and of its pages' weight.
        adding = summing_matrix(member, len(copies), weight / copies.take(member))
        page_share = adding @ ratio(1, data.page_weight[page]) * (clusters.kind != "page")
        left = 1 - ratio(adding @ influence**2, data.inverse.diagonal())
        left *= np.where(page_share < 0.999, 1 - page_share, 1)[:, None]

        # Only a cluster that takes up a whole degree of freedom can be all that a term rests on.
        is_large = adding @ np.einsum("ij,ij->i", centred, influence) + page_share > 0.999
        is_large &= copies <= 1
        is_lost = np.zeros(len(data.root), dtype=bool)
        if (large := is_large[member]).any():
            scale, ends = np.sqrt(weight[large]), np.append(0, np.diff(edges)[is_large].cumsum())
            rows = ClusterRows(ends, centred[large] @ data.root * scale[:, None], 0 * scale)
            rows = rows.with_moving_levels(page[large], scale, data.page_weight)
            is_lost = LeaveOut(data.root).by_rows(rows).is_lost
        yield Leverage(own, cells, member, centred, 1 / np.maximum(left, 1e-6), is_lost)


def error_sums(fit: BinRegression, clusters: Clusters, kept: list[Leverage] | None) -> ErrorSums:
    """Return what a part adds to the errors of the terms, and to the scale of the spline's."""
    data, solution, copies = fit.data, fit.solution, clusters.copies
    units, cells = data.panel.units, data.panel.cells
    by_cell = cells.total(fit.residual) / copies.take(cells.cluster)
    by_spline = np.empty((len(copies), 0))
    if fit.basis.within.size:
        by_unit = units.total(fit.residual) / copies.take(units.cluster)
        by_spline = summing_matrix(units.cluster, len(copies), by_unit) @ fit.basis.within

    def of_block(part: Leverage) -> ErrorSums:
        own = copies[part.clusters]
        by_terms = summing_matrix(part.member, len(own), by_cell[part.cells]) @ part.centred
        partialled = by_spline[part.clusters] - by_terms @ solution.spline_on_terms
        spline_shifts = partialled @ solution.spline.inverse
        shifts = by_terms @ data.inverse - spline_shifts @ solution.spline_on_terms.T
        scale = own @ np.einsum("ij,ij->i", partialled, spline_shifts)
        return ShiftSums.of(shifts * part.factors, part.is_lost, own), scale

    return add(*map(of_block, kept or leverages(data, clusters)))
