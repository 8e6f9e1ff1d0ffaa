"""The design of the base rates: an intercept, and columns that shift them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skherd._columns.terms import Term, dependent_columns, describe_dependence, level_names
from skherd._groups import distinct_rows, summing_matrix
from skherd._typing import Array

_DENSE_COLUMNS = 12
_CHECKED_COLUMNS = 500


class Design(NamedTuple):
    """One row per distinct pattern of covariates, then a row that has the intercept alone.

    A category has a column for each level, given by its slice in ``categories``. A number is
    standardised by its entry in ``scales``, a mean and a standard deviation.
    """

    matrix: Any
    categories: list[slice]
    scales: list[tuple[float, float]]


def standard_scales(terms: Sequence[Term], weights: Array | None) -> list[tuple[float, float]]:
    """Return each term's mean and standard deviation; a category is left as it is."""
    scales = []
    for term in terms:
        mean = np.average(term.values, weights=weights)
        deviation = np.sqrt(np.average((term.values - mean) ** 2, weights=weights))
        if term.levels is None and np.ptp(term.values) == 0:
            raise ValueError(f"Term {term.name!r} is constant, {mean:g}. Drop it from covariates.")
        scales.append((float(mean), float(deviation)) if term.levels is None else (0.0, 1.0))
    return scales


def build_design(
    terms: Sequence[Term], scales: list[tuple[float, float]], n_rows: int
) -> tuple[Design, Array]:
    """Return the design, and each row's pattern. A level coded -1 has no effect."""
    pattern = np.zeros(n_rows, dtype=np.intp)
    if not terms:
        return Design(np.ones((2, 1)), [], []), pattern
    pattern, rows = distinct_rows(pattern, [term.values for term in terms])
    blocks, categories, width = [sparse.csr_array(np.ones((len(rows) + 1, 1)))], [], 1
    for term, (mean, deviation) in zip(terms, scales, strict=True):
        values = term.values[rows]
        if term.levels is None:
            blocks.append(sparse.csr_array(np.append((values - mean) / deviation, 0)[:, None]))
        else:
            codes = np.append(values, -1)
            blocks.append(summing_matrix(codes.clip(0), len(term.levels), 1.0 * (codes >= 0)).T)
            categories.append(slice(width, width + len(term.levels)))
        width += blocks[-1].shape[1]
    matrix = sparse.hstack(blocks, format="csr")
    return Design(
        matrix.toarray() if width <= _DENSE_COLUMNS else matrix, categories, scales
    ), pattern


def effect_contrasts(terms: Sequence[Term], design: Design) -> tuple[list[str], Any]:
    """Name the effects, per unit or against the first level, and say how coefficients give them."""
    names, blocks = [], [sparse.csr_array((0, 1))]
    for term, (_, deviation) in zip(terms, design.scales, strict=True):
        if term.levels is None:
            names.append(term.name)
            blocks.append(sparse.csr_array([[1 / deviation]]))
        else:
            others = len(term.levels) - 1
            names += level_names(term.name, term.levels[1:])
            blocks.append(
                sparse.hstack([sparse.csr_array(-np.ones((others, 1))), sparse.eye_array(others)])
            )
    return names, sparse.block_diag(blocks, format="csr")


def check_independent(terms: Sequence[Term], design: Design) -> None:
    """Refuse covariates that repeat one another."""
    if len(terms) < 2 or design.matrix.shape[1] > _CHECKED_COLUMNS:
        return
    names = ["intercept", *effect_contrasts(terms, design)[0]]
    references = [category.start for category in design.categories]
    columns = np.delete(np.arange(design.matrix.shape[1]), references)
    matrix = sparse.csr_array(design.matrix)[:-1][:, columns]
    gram = (matrix.T @ matrix).toarray()
    for j, others in dependent_columns(gram, gram.diagonal()).items():
        reason = describe_dependence(names[j], [names[i] for i in others if i], None)
        raise ValueError(f"{reason}. Drop one of them from covariates.")
