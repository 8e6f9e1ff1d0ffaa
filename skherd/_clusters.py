"""The rule that decides which rows count as independent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skherd._typing import Array

MANY_PAGES = 20
ASK_FOR_POST = (
    "These are daily rows from fewer than 20 pages. Rows of one post are not independent, so "
    "intervals that ignore this would be too narrow. Name the column of post ids as post=."
)


class Clusters(NamedTuple):
    """Each row's cluster, and how often each cluster occurs."""

    codes: Array
    copies: Array
    kind: str

    @classmethod
    def of(cls, codes: Array, kind: str) -> "Clusters":
        """Make clusters of codes without gaps."""
        return cls(codes, np.ones(int(codes.max()) + 1), kind)

    def for_bootstrap(self) -> Array | None:
        """Return the codes to resample, or ``None`` for rows."""
        if self.kind == "unknown":
            raise ValueError(f"{ASK_FOR_POST} Or pass it as groups=.")
        return None if self.kind == "row" else self.codes


def default_clusters(
    page: Array, read_posts: Callable[[], Array] | None, is_daily: bool, weights: Array | None
) -> Clusters:
    """Cluster by page where there are many, else by post, else by row."""
    if page.max() + 1 >= MANY_PAGES:
        return Clusters.of(page, "page")
    if read_posts is not None:
        return Clusters.of(read_posts(), "post")
    if is_daily:
        return Clusters.of(page, "unknown")
    # A frequency weight stands for that many rows, and so for that many clusters.
    copies = np.ones(len(page)) if weights is None else np.maximum(weights, 1)
    return Clusters(np.arange(len(page)), copies, "row")
