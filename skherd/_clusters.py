"""The groups of rows that count as independent."""

import re
from typing import NamedTuple

import numpy as np

from skherd._columns.labels import read_labels
from skherd._columns.table import Table
from skherd._typing import Array

MANY_PAGES = 20
_POST_ID = re.compile(
    r"(post|ad|tweet)([ _]?(id|name))?|(video|media|status)[ _]?id", re.IGNORECASE
)


class Clusters(NamedTuple):
    """Each row's cluster, and how often each cluster occurs.

    ``objection`` says why no errors can be given, if rows depend on each other in unknown groups.
    """

    codes: Array
    copies: Array
    kind: str
    objection: str | None = None

    @classmethod
    def of(cls, codes: Array, kind: str, objection: str | None = None) -> "Clusters":
        """Make clusters of codes without gaps."""
        return cls(codes, np.ones(int(codes.max()) + 1), kind, objection)

    def to_resample(self) -> Array | None:
        """Return the codes that the bootstrap draws, or ``None`` for rows."""
        if self.objection:
            raise ValueError(f"{self.objection} Or pass it as groups=.")
        return None if self.kind == "row" else self.codes


def default_clusters(
    table: Table, page: Array, post: int | None, n_ages: int, weights: Array | None
) -> Clusters:
    """Cluster by page where there are many, else by post, else by row."""
    if page.max() + 1 >= MANY_PAGES:
        return Clusters.of(page, "page")
    if post is not None:
        return Clusters.of(read_labels(table.column(post)).codes, "post")
    sign = "There are several post ages" if n_ages > 1 else _repeated_post_ids(table)
    if sign:
        objection = (
            f"{sign}, so these look like daily rows. Rows of one post are not independent, and "
            "intervals that ignore this are too narrow. Name the column of post ids as post=."
        )
        return Clusters.of(page, "unknown", objection)
    return Clusters(
        np.arange(len(page)), row_copies(np.ones(len(page)) if weights is None else weights), "row"
    )


def row_copies(weights: Array) -> Array:
    """Count the independent rows that each weight stands for: a fraction of a row is still one."""
    return np.maximum(weights, 1)


def _repeated_post_ids(table: Table) -> str | None:
    for position, name in enumerate(table.names):
        if isinstance(name, str) and _POST_ID.fullmatch(name):
            ids = table.column(position).dropna()
            if 2 < ids.nunique() < 0.9 * len(ids):
                return f"Column {name!r} repeats its values"
    return None
