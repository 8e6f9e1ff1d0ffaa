"""Each cluster's gradient and information, where clusters are large.

One pass then serves the last scoring step, the jackknife, and every replicate's first step.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skherd._groups import is_sorted, stable_order
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.engagement.design import Design
from skherd.engagement.information import Information
from skherd.engagement.likelihood import BLOCK_ROWS, Likelihood

_LONGEST_STEP = 0.5


class Run(NamedTuple):
    """A block of whole clusters: its rows, and where each cluster starts and ends among them."""

    rows: Any
    edges: Array

    def sums(self, jacobian: Array, residual: Array, members: Any) -> tuple[Array, Array]:
        """Return the gradients and the informations of some of the clusters."""
        parts = [slice(self.edges[g], self.edges[g + 1]) for g in members]
        gradients = [jacobian[:, part] @ residual[part] for part in parts]
        return np.array(gradients), np.array([jacobian[:, p] @ jacobian[:, p].T for p in parts])


def runs(clusters: Array) -> Iterator[Run]:
    """Split the rows into blocks of whole clusters, in the clusters' order."""
    order = None if is_sorted(clusters) else stable_order(clusters)
    starts = np.append(0, np.bincount(clusters).cumsum())
    cuts = np.searchsorted(
        starts, np.append(np.arange(0, len(clusters), BLOCK_ROWS), len(clusters))
    )
    for first, last in pairwise(np.unique(cuts)):
        rows = slice(starts[first], starts[last])
        yield Run(rows if order is None else order[rows], starts[first : last + 1] - starts[first])


def is_worthwhile(design: Design, clusters: Array) -> bool:
    """Tell whether clusters are so large that their sums take less room than their rows."""
    return design.wide is None and (clusters.max() + 1) * design.n_dense**2 < 4 * len(clusters)


class ClusterSums(NamedTuple):
    """The sums at ``coef``, and the penalty's curvature."""

    coef: Array
    gradients: Array
    informations: Array
    penalty: Array

    @classmethod
    def of(cls, likelihood: Likelihood, coef: Array, clusters: Array) -> "ClusterSums":
        """Take the sums."""

        def add_up(run: Run) -> tuple[Array, Array]:
            block = likelihood.block(run.rows, coef, None)
            return run.sums(block.into_jacobian()[0], block.residual(), range(len(run.edges) - 1))

        gradients, informations = zip(
            *map_threads(add_up, list(runs(clusters)), likelihood.n_jobs), strict=True
        )
        return cls(coef, np.vstack(gradients), np.vstack(informations), likelihood.penalty[0])

    def information(self, design: Design, draws: Array | None = None) -> Information:
        """Return the information with each cluster counted ``draws`` times, or once."""
        nothing = np.empty(0)
        dense = _total(self.informations, draws) + self.penalty
        return Information(design, dense, nothing, nothing, nothing, nothing)

    def step(self, design: Design, draws: Array | None = None) -> tuple[Array, Information]:
        """Take one scoring step, and return where it ends and the information that it used."""
        information = self.information(design, draws)
        gradient = _total(self.gradients, draws) - self.penalty @ self.coef
        step = information.solve(gradient)
        return self.coef + step / max(1, np.abs(step).max() / _LONGEST_STEP), information


def _total(by_cluster: Array, draws: Array | None) -> Array:
    return by_cluster.sum(axis=0) if draws is None else np.tensordot(draws, by_cluster, 1)
