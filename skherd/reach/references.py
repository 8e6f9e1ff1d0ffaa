"""Choosing the level of each category that the others are compared with."""

from collections.abc import Iterable

import numpy as np

from skherd._clusters import Clusters
from skherd._columns.terms import Term
from skherd._typing import Array


def choose_reference(term: Term, impressions: Iterable[Array], clusters: Clusters) -> int:
    """Return the first level that has impressions on more than one cluster, in every bin.

    Failing that, take the one that has in most bins, and then the one shown in most.
    """
    if term.levels is None:
        return 0
    bins, merits = [y for y in impressions if y.any()], []
    for level in range(len(term.levels)):
        rows = np.flatnonzero(term.values == level)
        cluster = clusters.codes.take(rows)
        found = [cluster[y.take(rows) > 0] for y in bins]
        shown = [codes for codes in found if len(codes)]
        n_served = sum(np.ptp(codes) > 0 or clusters.copies[codes[0]] > 1 for codes in shown)
        if n_served == len(bins):
            return level
        merits.append((n_served, len(shown)))
    return merits.index(max(merits))
