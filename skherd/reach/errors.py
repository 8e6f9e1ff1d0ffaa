"""Cluster-robust errors of the first stage's effects, summed over blocks of whole clusters.

A cluster's influence in the sandwich, divided by one less its leverage on a term, is about the
shift from leaving it out. Unlike the exact shift, it needs no solve for each cluster and bin.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from skherd._base.groups import ratio, summing_matrix
from skherd._base.summary import Estimates, errors_from_powers, powers_of_shifts
from skherd._base.typing import Array, Rows
from skherd._core.expansion import whole_clusters
from skherd._core.leave_out import ClusterRows, LeaveOut
from skherd._tables.clusters import Clusters
from skherd.reach.solver import BinRegression, WithinPages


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


class ErrorSums(NamedTuple):
    """What some clusters add to the errors of the terms, and to the scale of the spline's."""

    powers: Array
    scale: float
    is_lost: Array
    n_clusters: float

    def errors(self, fit: BinRegression) -> tuple[Estimates, Array]:
        """Return the terms' effects with their errors, and the spline's covariance."""
        std_err, dof = errors_from_powers(self.powers, self.n_clusters)
        terms, spline = fit.solution.terms, fit.solution.spline
        effects = Estimates(terms, np.where(self.is_lost, np.inf, std_err), dof, 0 * dof)
        # The spline's ends often rest on one page, where a sandwich would be far too narrow. So
        # the clusters set only the scale of its covariance, and the model sets the shape.
        return effects, spline.inverse * self.scale / max(spline.edf - fit.data.rank, 1)


def error_sums(fit: BinRegression, copies: Array, parts: Iterable[Leverage]) -> ErrorSums:
    """Go through a part's blocks."""
    data, solution = fit.data, fit.solution
    units, cells = data.panel.units, data.panel.cells
    by_cell = cells.total(fit.residual) / copies.take(cells.cluster)
    by_spline = np.empty((len(copies), 0))
    if fit.basis.within.size:
        by_unit = units.total(fit.residual) / copies.take(units.cluster)
        by_spline = summing_matrix(units.cluster, len(copies), by_unit) @ fit.basis.within

    powers, scale = np.zeros((2, len(solution.terms))), 0.0
    is_lost = np.zeros(len(solution.terms), dtype=bool)
    for part in parts:
        own = copies[part.clusters]
        by_terms = summing_matrix(part.member, len(own), by_cell[part.cells]) @ part.centred
        partialled = by_spline[part.clusters] - by_terms @ solution.spline_on_terms
        spline_shifts = partialled @ solution.spline.inverse
        shifts = by_terms @ data.inverse - spline_shifts @ solution.spline_on_terms.T
        powers += powers_of_shifts(shifts * part.factors, own)
        scale += own @ np.einsum("ij,ij->i", partialled, spline_shifts)
        is_lost |= part.is_lost
    return ErrorSums(powers, scale, is_lost, copies.sum())
