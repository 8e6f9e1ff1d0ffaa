"""An objective's gradient and information at one point, cluster by cluster where those are large.

One pass then serves the last Newton step, the jackknife, and every replicate's first step.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skherd._base.arrays import BLOCK_ROWS, ratio, summing_matrix
from skherd._base.checks import check_limit
from skherd._base.groups import (
    compact,
    is_constant_within,
    is_sorted,
    one_row_each,
    rows_by_code,
    stable_order,
)
from skherd._base.parts import Parts
from skherd._base.threads import map_threads
from skherd._base.typing import Array, Rows
from skherd._core.design import MANY_TERMS, Design
from skherd._core.objective import Objective, Part
from skherd._core.system import Penalty, System

_LARGE_CLUSTER = 50
_MAX_ENTRIES = 10**8
_NEAR = 0.03  # in log odds; over this distance, the errors move by a fraction of a percent


class WholeClusters(NamedTuple):
    """A block of whole clusters, its rows, and where each cluster starts and ends among them."""

    clusters: slice
    rows: Rows
    edges: Array


def whole_clusters(
    clusters: Array, n_terms: int, size: int = BLOCK_ROWS
) -> Iterator[WholeClusters]:
    """Split the rows into blocks of whole clusters, in the clusters' order."""
    order = None if is_sorted(clusters) else stable_order(clusters)
    starts = np.append(0, np.bincount(clusters).cumsum())
    if n_terms > MANY_TERMS:
        what = f"entries in the rows and the {n_terms:,} terms of one cluster"
        cure = "Merge rare values, or leave that page or cluster out."
        check_limit(np.diff(starts).max() * n_terms, _MAX_ENTRIES, what, cure)
    cuts = np.searchsorted(starts, np.append(np.arange(0, len(clusters), size), len(clusters)))
    for first, last in pairwise(np.unique(cuts)):
        rows = slice(starts[first], starts[last])
        edges = starts[first : last + 1] - starts[first]
        yield WholeClusters(slice(first, last), rows if order is None else order[rows], edges)


class ClusterSums(NamedTuple):
    """Each cluster's dense gradient and information at ``coef``, within the absorbed levels.

    Each of those levels lies in one cluster, its ``owner``. ``levels`` holds a row for each: its
    cross-products with the dense terms, its own information, and its own gradient.
    """

    coef: Array
    gradients: Array
    informations: Array
    levels: Array
    owner: Array

    @staticmethod
    def suit(design: Design, clusters: Array) -> bool:
        """Tell whether the sums can be taken, and take less room than the rows."""
        n_clusters, levels = int(clusters.max()) + 1, design.absorbed_codes
        return (
            design.is_dense_but_for_one
            and n_clusters * max(_LARGE_CLUSTER, design.n_dense**2 / 4) < len(clusters)
            and (levels is None or is_constant_within(clusters, levels))
        )

    @classmethod
    def of(cls, rows: Part, coef: Array, clusters: Array) -> tuple["ClusterSums", Array]:
        """Take the sums. Also return each row's mean."""
        design = rows.design
        p, codes, n_clusters = design.n_dense, design.absorbed_codes, int(clusters.max()) + 1
        gradients, informations = np.empty((n_clusters, p)), np.empty((n_clusters, p, p))
        levels, owner = np.zeros((len(coef) - p, p + 2)), np.zeros(len(coef) - p, dtype=np.intp)
        mean, has_one_level = np.empty(len(clusters)), False
        if codes is not None:
            owner[codes], has_one_level = clusters, is_constant_within(codes, clusters)

        def add_up(part: WholeClusters) -> None:
            block = rows.block(part.rows, coef)
            jacobian, residual, scale = block.least_squares()
            mean[part.rows] = block.fit.mean
            for g, (start, stop) in enumerate(pairwise(part.edges), part.clusters.start):
                own = jacobian[:, start:stop]
                gradients[g], informations[g] = own @ residual[start:stop], own @ own.T
            if codes is not None and not has_one_level:
                of_row, found = compact(codes[part.rows], len(levels))
                columns = np.column_stack([jacobian.T, scale, residual])
                levels[found] = summing_matrix(of_row, len(found), scale) @ columns

        map_threads(add_up, list(whole_clusters(clusters, p)), rows.n_jobs)
        if codes is None:
            return cls(coef, gradients, informations, levels, owner), mean
        if has_one_level:  # its column is the sum of the intercepts' columns
            bins = slice(design.n_intercepts)
            cross = informations[:, bins].sum(axis=1)
            own = cross, cross[:, bins].sum(axis=1), gradients[:, bins].sum(axis=1)
            levels[codes[one_row_each(clusters)]] = np.column_stack(own)
        for g, mine in enumerate(rows_by_code(owner)):
            means = ratio(levels[mine, :p], levels[mine, p, None])
            gradients[g] -= levels[mine, -1] @ means
            informations[g] -= levels[mine, :p].T @ means
        return cls(coef, gradients, informations, levels, owner), mean


class Expansion(NamedTuple):
    """The gradient and information at ``coef``, and their parts by cluster where those pay."""

    coef: Array
    gradient: Array
    system: System
    sums: ClusterSums | None

    @classmethod
    def of(cls, objective: Objective, coef: Array) -> tuple["Expansion", Parts[Array]]:
        """Pass over the rows once. Also return each row's mean."""
        if not objective.parts.is_lazy and len((rows := objective.parts.whole()).ways) == 1:
            clusters = rows.ways[0].codes
            if ClusterSums.suit(rows.design, clusters):
                sums, mean = ClusterSums.of(rows, coef, clusters)
                return cls.of_sums(objective, sums), Parts([mean])
        gradient, system, means = objective.linearise(coef)
        return cls(coef, gradient, system, None), means

    @classmethod
    def of_sums(
        cls, objective: Objective, sums: ClusterSums, draws: Array | None = None
    ) -> "Expansion":
        """Add up sums that are at hand, with each cluster counted ``draws`` times."""
        draws = np.ones(len(sums.gradients)) if draws is None else draws
        design, penalty = objective.design, objective.penalty
        levels = sums.levels * draws[sums.owner, None]
        cross, weight, score = levels[:, :-2], levels[:, -2], levels[:, -1]
        means = ratio(cross, weight[:, None])
        gradient = np.append(draws @ sums.gradients + score @ means, score)
        gradient -= penalty.pull(sums.coef)
        dense = np.tensordot(draws, sums.informations, 1) + cross.T @ means
        return cls(sums.coef, gradient, System(design, penalty, dense, cross, weight, None), sums)

    def penalised(self, penalty: Penalty) -> "Expansion":
        """Change the penalty."""
        gradient = self.gradient + self.system.penalty.pull(self.coef) - penalty.pull(self.coef)
        return self._replace(gradient=gradient, system=replace(self.system, penalty=penalty))

    def is_near(self, coef: Array) -> bool:
        """Tell whether errors worked out here would hold at ``coef`` too."""
        return bool(np.abs((coef - self.coef) * self.system.design.sizes).max() < _NEAR)

    def step(self, longest: float = np.inf) -> Array:
        """Return where one Newton step ends."""
        step = self.system.solve(self.gradient)
        return self.coef + step / max(1, np.abs(step * self.system.design.sizes).max() / longest)
