"""The groups of rows that count as independent."""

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

    def to_resample(self) -> Array | None:
        """Return the codes that the bootstrap draws, or ``None`` for rows."""
        if self.kind == "unknown":
            raise ValueError(f"{ASK_FOR_POST} Or pass it as groups=.")
        return None if self.kind == "row" else self.codes
