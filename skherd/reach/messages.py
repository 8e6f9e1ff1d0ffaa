"""Saying why an effect on reach has an infinite error."""

from collections.abc import Hashable, Iterator

import numpy as np

from skherd._columns.terms import describe_dependence
from skherd._typing import Array
from skherd.reach.training import Fitted


def explain_infinite_errors(
    fitted: Fitted, terms: list[str], bins: list[Hashable], page: object
) -> Iterator[str]:
    """Say why estimates are not finite. ``page`` names the column of page effects, if any."""
    for j, others in fitted.data.dependent.items():
        reason = describe_dependence(terms[j], [terms[i] for i in others], page)
        yield f"{reason}, so its effect on reach is unknown. Drop it."

    is_finite = np.array([model["limits"] == 0 for model in fitted.bins])
    if (unbounded := ~is_finite & fitted.data.identified).any():
        yield (
            f"The effect on reach of {_listed(unbounded, terms, bins)} has no finite estimate: the "
            "rows with it, or those that it is compared with, have no impressions. Its error is "
            "infinite, and the rest of the fit stands. Merge rare values, or change the family."
        )


def explain_one_cluster(marks: Array, terms: list[str], bins: list[Hashable], cluster: str) -> str:
    """Say why finite estimates have infinite errors."""
    return (
        f"The effect on reach of {_listed(marks, terms, bins)} rests on one cluster (one "
        f"{cluster}), whose noise cannot be measured, so its error is infinite. Merge rare values."
    )


def _listed(marks: Array, terms: list[str], bins: list[Hashable]) -> str:
    names = [terms[j] for j in np.flatnonzero(marks.any(axis=0))]
    where = [bins[d] for d in np.flatnonzero(marks.any(axis=1))]
    return f"{names!r:.300}" + (f" in {where!r:.200}" if len(bins) > 1 else "")
