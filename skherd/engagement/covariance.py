"""The cluster jackknife: how far the content effects shift when a cluster is left out.

Each shift is one scoring step from the full fit, with the first stage held fixed.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from skherd._clusters import Clusters
from skherd._groups import is_sorted, ratio, stable_order, summing_matrix
from skherd._summary import jackknife_errors
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.engagement.identification import unidentified
from skherd.engagement.information import Information
from skherd.engagement.likelihood import BLOCK_ROWS, Likelihood

N_GROUPS = 30
_DAMPING = 1e-9


def cluster_errors(
    likelihood: Likelihood, coef: Array, information: Information, clusters: Clusters
) -> tuple[Array, Array]:
    """Return the standard errors and degrees of freedom of the content effects."""
    design = likelihood.design
    if design.wide is not None and design.absorbed is None:
        shifts, is_lost = _shifts_by_group(likelihood, coef, clusters)
        std_err, dof = jackknife_errors(shifts, np.ones(len(shifts)))
    else:
        shifts, is_lost = _Leaver(likelihood, coef, information, clusters).shifts()
        std_err, dof = jackknife_errors(shifts, clusters.copies)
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
    """Leaves out each cluster in turn, working on runs of whole clusters."""

    def __init__(
        self, likelihood: Likelihood, coef: Array, information: Information, clusters: Clusters
    ) -> None:
        self.likelihood, self.coef, self.information, self.clusters = (
            likelihood,
            coef,
            information,
            clusters,
        )
        self.offset = likelihood.wide_log_odds(coef)
        self.order = None if is_sorted(clusters.codes) else stable_order(clusters.codes)
        self.sizes = np.bincount(clusters.codes)
        self.starts = np.append(0, np.cumsum(self.sizes))
        # An arbitrary direction: it blows up wherever nothing is left to estimate a term from.
        self.probe = np.cos(np.arange(1, information.root.shape[1] + 1) ** 2)

    def shifts(self) -> tuple[Array, Array]:
        """Return each cluster's shifts, and which terms rest on one cluster alone."""
        edges = np.unique(
            np.append(
                np.searchsorted(self.starts, np.arange(0, self.starts[-1], BLOCK_ROWS)),
                len(self.sizes),
            )
        )
        runs = [slice(*pair) for pair in pairwise(edges)]
        shifts, probes = zip(*map_threads(self._run, runs, self.likelihood.n_jobs), strict=True)
        content = self.information.root[self.likelihood.design.dense_content]
        return np.vstack(shifts), np.max(probes, axis=0) > 1e6 * np.linalg.norm(content, axis=1)

    def _run(self, run: slice) -> tuple[Array, Array]:
        rows: Any = slice(self.starts[run.start], self.starts[run.stop])
        jacobian, residual = self._rows(rows if self.order is None else self.order[rows])
        sizes, starts = self.sizes[run], self.starts[run] - rows.start
        root = self.information.root
        solved = np.empty((len(sizes), root.shape[1], 2))
        large = np.flatnonzero(sizes > len(root))
        if len(large):
            parts = [slice(starts[g], starts[g] + sizes[g]) for g in large]
            grams = np.array([jacobian[:, part] @ jacobian[:, part].T for part in parts])
            scores = np.array([jacobian[:, part] @ residual[part] for part in parts]) @ root
            solved[large] = _solve_rest(
                root.T @ grams @ root,
                np.dstack([scores, np.broadcast_to(self.probe, scores.shape)]),
            )
        if len(large) < len(sizes):
            white = jacobian.T @ root
            for size in np.unique(sizes[sizes <= len(root)]):
                # A small cluster needs only a solve of its own size (Woodbury's identity).
                members = np.flatnonzero(sizes == size)
                index = starts[members, None] + np.arange(size)
                part, turned = white[index], white[index].transpose(0, 2, 1)
                solved[members] = turned @ _solve_rest(
                    part @ turned, np.dstack([residual[index], part @ self.probe])
                )
        content = root[self.likelihood.design.dense_content].T
        return solved[..., 0] @ content, np.abs(solved[..., 1] @ content).max(axis=0)

    def _rows(self, rows: Any) -> tuple[Array, Array]:
        """Return the rows' weighted Jacobian and residuals, for one copy of each cluster."""
        block = self.likelihood.block(rows, self.coef, self.offset)
        cluster = self.clusters.codes[rows]
        if self.clusters.kind == "row":
            copies = self.clusters.copies[rows]
            block = block._replace(score=block.score / copies, precision=block.precision / copies)
        (jacobian, scale), residual = (
            block.into_jacobian(),
            ratio(block.score, np.sqrt(block.precision)),
        )
        absorbed = self.likelihood.design.absorbed
        if absorbed is None:
            return jacobian, residual
        level = absorbed.codes[rows]
        cells, cell = np.unique(cluster * absorbed.n_levels + level, return_inverse=True)
        levels = cells % absorbed.n_levels
        totals = self.information.diagonal[levels]
        jacobian -= ratio(self.information.cross[levels].T, totals).take(cell, axis=1) * scale
        # Where a level spans clusters, its own estimate moves too when one of them is left out.
        own = np.bincount(cell, scale * scale)
        left = 1 - ratio(own, totals)
        stretch = np.where(
            left > _DAMPING, ratio(1 / np.sqrt(np.maximum(left, _DAMPING)) - 1, own), 0
        )
        if stretch.any():
            adding = summing_matrix(cell, len(cells), scale)
            jacobian += ((adding @ jacobian.T).T * stretch).take(cell, axis=1) * scale
            residual += (adding @ residual * stretch).take(cell) * scale
        return jacobian, residual


def _solve_rest(own: Array, right: Array) -> Array:
    """Solve with the information that is left, in units where all of it is the identity."""
    left = (1 + _DAMPING) * np.eye(own.shape[-1]) - own
    return right / left if own.shape[-1] == 1 else np.linalg.solve(left, right)
