"""Cluster-robust errors of the first stage's effects."""

from collections.abc import Sequence

import numpy as np

from skherd._clusters import Clusters
from skherd._columns.terms import Term
from skherd._groups import ratio, summing_matrix
from skherd._summary import jackknife_errors
from skherd._typing import Array
from skherd.reach.families import FamilyFit
from skherd.reach.panel import Grouping, Panel
from skherd.reach.solver import Weighted

_NOTHING_LEFT = 1e-6


def jackknife_factors(data: Weighted, clusters: Clusters) -> Array:
    """Return ``1 / (1 - leverage)`` of each cluster on each term.

    It turns the sandwich's influence of a cluster into about the shift from leaving it out.
    """
    cells = data.panel.cells
    adding = summing_matrix(cells.cluster, len(clusters.copies), data.cell_weight)
    leverage = ratio(adding @ (data.terms @ data.inverse) ** 2, data.inverse.diagonal())
    is_alone = ratio(adding @ data.terms**2, data.gram.diagonal()) > 1 - 1e-9
    left = 1 - np.where(is_alone, 1, leverage) / clusters.copies[:, None]
    if clusters.kind != "page":
        page_share = adding @ ratio(np.ones(1), data.page_weight).take(cells.page) / clusters.copies
        left *= np.where(page_share < 0.999, 1 - page_share, 1)[:, None]
    return 1 / np.maximum(left, _NOTHING_LEFT)


def robust_errors(fit: FamilyFit, clusters: Clusters, factors: Array) -> tuple[Array, Array, Array]:
    """Return the terms' standard errors and degrees of freedom, and the spline's covariance."""
    panel, solution, copies = fit.data.panel, fit.solution, clusters.copies

    def scores(grouping: Grouping, columns: Array) -> Array:
        residual = grouping.total(fit.residual) / copies.take(grouping.cluster)
        return summing_matrix(grouping.cluster, len(copies), residual) @ columns

    by_terms = scores(panel.cells, fit.data.terms)
    shifts, covariance = by_terms @ fit.data.inverse, np.empty((0, 0))
    if fit.spline.within.size:
        by_spline = scores(panel.units, fit.spline.within) - by_terms @ solution.spline_on_terms
        spline_shifts = by_spline @ solution.spline.inverse
        shifts -= spline_shifts @ solution.spline_on_terms.T
        # The spline's ends often rest on one page, where a sandwich would be far too narrow. So
        # the clusters set only the scale of its covariance, and the model sets the shape.
        scale = copies @ np.einsum("ij,ij->i", by_spline, spline_shifts)
        covariance = solution.spline.inverse * scale / max(solution.spline.edf - fit.data.rank, 1)
    std_err, dof = jackknife_errors(shifts * factors, copies)
    # A term may occur in many clusters, and yet differ from the rest of its page in only one.
    return np.where(factors.max(axis=0) < 1 / _NOTHING_LEFT, std_err, np.inf), dof, covariance


def rest_on_one_cluster(
    panel: Panel, terms: Sequence[Term], clusters: Clusters, cells: Array | slice = slice(None)
) -> Array:
    """Mark the effects of which one side is a single cluster, whose noise cannot be measured.

    Only the given ``cells`` count.
    """
    cluster, values = panel.cells.cluster[cells], panel.terms[cells]

    def is_single(side: Array) -> bool:
        found = cluster[side]
        return bool(len(found) and np.ptp(found) == 0 and clusters.copies[found[0]] <= 1)

    single, start = [], 0
    for term in terms:
        width = 1 if term.levels is None else len(term.levels) - 1
        columns = values[:, start : start + width]
        start += width
        if term.levels is None:
            low, high = columns[:, 0] == columns.min(), columns[:, 0] == columns.max()
            single.append(not low.all() and (is_single(~low) or is_single(~high)))
        elif width:
            reference = is_single(columns @ np.ones(width) == 0)
            single += [reference or is_single(column) for column in (columns != 0).T]
    return np.array(single, dtype=bool)
