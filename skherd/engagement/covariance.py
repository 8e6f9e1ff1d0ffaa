"""The cluster jackknife: how far the content effects shift when a cluster is left out.

Each shift is one scoring step from the full fit, with the first stage held fixed.
"""

from dataclasses import replace

import numpy as np

from skherd._clusters import Clusters
from skherd._groups import ratio, summing_matrix
from skherd._summary import jackknife_errors
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.engagement.cluster_sums import ClusterSums, Run, is_worthwhile, runs
from skherd.engagement.identification import unidentified
from skherd.engagement.information import Information
from skherd.engagement.likelihood import Likelihood

N_GROUPS = 30
_DAMPING = 1e-9
_NEAR = 0.03  # in log odds; over this distance, the errors move by a fraction of a percent


def cluster_errors(
    likelihood: Likelihood, coef: Array, clusters: Clusters, sums: ClusterSums | None
) -> tuple[Array, Array]:
    """Return the standard errors and degrees of freedom of the content effects.

    ``sums`` may hold the clusters' sums from an earlier point of the same likelihood.
    """
    design, copies = likelihood.design, clusters.copies
    if design.wide is not None and design.absorbed is None:
        shifts, is_lost = _shifts_by_group(likelihood, coef, clusters)
        copies = np.ones(len(shifts))
    elif is_worthwhile(design, clusters.codes) and clusters.kind != "row":
        if sums is None or np.abs(coef - sums.coef).max() > _NEAR:
            sums = ClusterSums.of(likelihood, coef, clusters.codes)
        leaver = _Leaver(sums.information(design))
        gradients = sums.gradients - sums.informations @ (coef - sums.coef)
        shifts, is_lost = leaver.shifts([leaver.without_large(gradients, sums.informations)])
    else:
        shifts, is_lost = _shifts_by_run(likelihood, coef, clusters)
    std_err, dof = jackknife_errors(shifts, copies)
    # Under a ridge, a term that no row has does not move at all.
    return np.where(is_lost | (std_err == 0), np.inf, std_err), dof


def _shifts_by_group(
    likelihood: Likelihood, coef: Array, clusters: Clusters
) -> tuple[Array, Array]:
    """Deal the clusters by size into a few groups, since each takes a wide solve."""
    weights = likelihood.weigh(np.ones(len(clusters.codes)))
    keys = [
        np.bincount(clusters.codes, weights * part) / clusters.copies
        for part in (likelihood.trials, likelihood.counts)
    ]
    order, copies = np.lexsort(keys), np.rint(clusters.copies)
    ends = np.empty(len(order))
    ends[order] = np.cumsum(copies[order])
    n_groups = int(min(N_GROUPS, copies.sum()))

    def shift(group: int) -> tuple[Array, Array]:
        inside = (ends - group + n_groups - 1) // n_groups - (
            ends - copies - group + n_groups - 1
        ) // n_groups
        rest = replace(
            likelihood, weights=weights * (1 - inside / copies).take(clusters.codes), n_jobs=None
        )
        gradient, information = rest.information(coef)
        is_lost = np.pad(unidentified(information), (0, likelihood.design.n_sparse))
        return information.solve(gradient)[likelihood.design.all_content], is_lost

    shifts, lost = zip(*map_threads(shift, range(n_groups), likelihood.n_jobs), strict=True)
    return np.array(shifts), np.any(lost, axis=0)


class _Leaver:
    """Leaves clusters out, in units where the whole information is the identity.

    Beside each shift goes a probe: an arbitrary direction, which blows up wherever nothing is
    left to estimate a term from.
    """

    def __init__(self, information: Information) -> None:
        self.root = information.root
        self.content = self.root[information.design.dense_content].T
        self.probe = np.cos(np.arange(1, self.root.shape[1] + 1) ** 2)

    def without_large(self, gradients: Array, informations: Array) -> Array:
        """Leave out clusters given by their sums."""
        scores = gradients @ self.root
        right = np.dstack([scores, np.broadcast_to(self.probe, scores.shape)])
        return self.content.T @ _solve_rest(self.root.T @ informations @ self.root, right)

    def without_run(self, run: Run, jacobian: Array, residual: Array) -> Array:
        """Leave out clusters given by their rows."""
        sizes = np.diff(run.edges)
        solved, is_large = np.empty((len(sizes), self.content.shape[1], 2)), sizes > len(self.root)
        if is_large.any():
            solved[is_large] = self.without_large(
                *run.sums(jacobian, residual, np.flatnonzero(is_large))
            )
        if not is_large.all():
            white = jacobian.T @ self.root
            for size in np.unique(sizes[~is_large]):
                # A small cluster needs only a solve of its own size (Woodbury's identity).
                index = run.edges[:-1][sizes == size, None] + np.arange(size)
                part, turned = white[index], white[index].transpose(0, 2, 1)
                right = np.dstack([residual[index], part @ self.probe])
                solved[sizes == size] = self.content.T @ (
                    turned @ _solve_rest(part @ turned, right)
                )
        return solved

    def shifts(self, solved: list[Array]) -> tuple[Array, Array]:
        """Return each cluster's shifts, and which terms rest on one cluster alone."""
        shifts, probes = np.vstack(solved).transpose(2, 0, 1)
        return shifts, np.abs(probes).max(axis=0) > 1e6 * np.linalg.norm(self.content, axis=0)


def _shifts_by_run(likelihood: Likelihood, coef: Array, clusters: Clusters) -> tuple[Array, Array]:
    information, offset = likelihood.information(coef)[1], likelihood.wide_log_odds(coef)
    leaver = _Leaver(information)

    def leave_out(run: Run) -> Array:
        block = likelihood.block(run.rows, coef, offset)
        if clusters.kind == "row":  # leave out one copy of a weighted row
            copies = clusters.copies[run.rows]
            block = block._replace(score=block.score / copies, precision=block.precision / copies)
        (jacobian, scale), residual = block.into_jacobian(), block.residual()
        if (absorbed := likelihood.design.absorbed) is not None:
            _absorb(
                information,
                absorbed.codes[run.rows],
                clusters.codes[run.rows],
                jacobian,
                scale,
                residual,
            )
        return leaver.without_run(run, jacobian, residual)

    return leaver.shifts(map_threads(leave_out, list(runs(clusters.codes)), likelihood.n_jobs))


def _absorb(
    information: Information,
    level: Array,
    cluster: Array,
    jacobian: Array,
    scale: Array,
    residual: Array,
) -> None:
    """Partial a fixed effect out of some clusters' rows, in place."""
    n_levels = len(information.diagonal)
    cells, cell = np.unique(cluster * n_levels + level, return_inverse=True)
    levels = cells % n_levels
    totals = information.diagonal[levels]
    jacobian -= ratio(information.cross[levels].T, totals).take(cell, axis=1) * scale
    # Where a level spans clusters, its own estimate moves too when one of them is left out.
    own = np.bincount(cell, scale * scale)
    left = 1 - ratio(own, totals)
    stretch = np.where(left > _DAMPING, ratio(1 / np.sqrt(np.maximum(left, _DAMPING)) - 1, own), 0)
    if stretch.any():
        adding = summing_matrix(cell, len(cells), scale)
        jacobian += ((adding @ jacobian.T).T * stretch).take(cell, axis=1) * scale
        residual += (adding @ residual * stretch).take(cell) * scale


def _solve_rest(own: Array, right: Array) -> Array:
    """Solve with the information that is left, in units where all of it is the identity."""
    left = (1 + _DAMPING) * np.eye(own.shape[-1]) - own
    return right / left if own.shape[-1] == 1 else np.linalg.solve(left, right)
