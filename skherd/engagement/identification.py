"""Naming the content terms that the data cannot estimate."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skherd._columns.terms import dependent_columns, describe_dependence
from skherd._fitting import FitFailed
from skherd._typing import Array
from skherd.engagement.information import Information

_CURE = "Drop it from content, or set alpha above zero."


class _Explained(NamedTuple):
    """A content term, with the earlier terms and the control that explain it."""

    term: int
    others: list[int]
    control: str | None


def refuse_collinear(terms: list[str], information: Information) -> None:
    """Refuse a term that is constant, or that other terms and the controls explain."""
    for term, others, control in _explained_content(information):
        reason = describe_dependence(terms[term], [terms[i] for i in others], control)
        raise FitFailed(f"{reason}. {_CURE}")


def refuse_unbounded(
    name: object, terms: list[str], runaway: Array, information: Information
) -> None:
    """Refuse terms that are still running off, or whose information has faded on the way."""
    is_unbounded = runaway[information.design.dense_content] | unidentified(information)
    unbounded = np.flatnonzero(is_unbounded).tolist()
    if unbounded:
        raise FitFailed(
            f"The effect of {[terms[j] for j in unbounded]!r:.300} is infinite: the rows "
            f"with or without it have no engagement at all ({name!r} is 0), or nothing else. "
            f"{_CURE}"
        )


def unidentified(information: Information) -> Array:
    """Mark the dense content terms that take part in any dependence."""
    marks = np.zeros(len(information.design.content), dtype=bool)
    for term, others, _ in _explained_content(information):
        marks[[term, *others]] = True
    return marks


def _explained_content(information: Information) -> Iterator[_Explained]:
    design = information.design
    content = design.dense_content
    # Content comes last, so that it takes the blame. The intercepts act as one, in place of the
    # first, since their differences are for bin_alpha to settle.
    places = np.r_[0, content.stop : design.n_dense, content]
    basis = np.eye(design.n_dense)[places]
    basis[0, : design.n_bins] = 1
    scale = np.einsum("ij,ij->i", basis @ information.dense, basis)
    first = len(places) - len(design.content)
    for wide in [None, *(control for control in design.controls if control.is_wide)]:
        matrix = information.dense if wide is None else information.without(wide.place)
        for j, others in dependent_columns(basis @ matrix @ basis.T, scale).items():
            if j >= first:
                used = [c for c in design.controls if np.isin(np.r_[c.place], places[others]).any()]
                control = wide or next(iter(used), None)
                terms = [i - first for i in others if i >= first]
                yield _Explained(j - first, terms, control.name if control else None)
