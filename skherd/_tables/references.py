"""The level of a category that its other levels are compared with."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from skherd._base.parts import Parts
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters


class LevelRows(NamedTuple):
    """Each row's level, its counts of each outcome or bin, and its cluster."""

    codes: Array
    counts: Iterable[Array]
    clusters: Clusters


def default_reference(parts: Parts[LevelRows], n_levels: int) -> int:
    """Pick the first level that has events on more than one cluster, in every outcome with any.

    Failing that, take the one that has in most outcomes, and then the one with events in most.
    """
    n_outcomes = np.count_nonzero(parts.sum(lambda own: [y.any() for y in own.counts]))
    merits = []
    for level in range(n_levels):
        n_clusters = np.array(parts.sum(partial(_count_clusters, level)))
        merits.append((np.count_nonzero(n_clusters > 1), np.count_nonzero(n_clusters)))
        if merits[-1][0] == n_outcomes:
            break
    return merits.index(max(merits))


def _count_clusters(level: int, part: LevelRows) -> list[int]:
    rows = np.flatnonzero(part.codes == level)
    return [part.clusters.count_up_to_two(rows[y.take(rows) > 0]) for y in part.counts]
