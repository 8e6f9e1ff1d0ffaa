"""The design of the base rates: an intercept, numbers, and categories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from skherd._base.arrays import ratio, summing_matrix
from skherd._base.checks import check_limit, warn
from skherd._base.groups import combine, compact, distinct_rows
from skherd._base.typing import Array
from skherd._tables.terms import Term, refuse_repeats

_MAX_COEFFICIENTS = 2_000_000
_MAX_TASTES = 10_000_000
_FEW_LEVELS = 20


class RateTerm(NamedTuple):
    """A term with a value for each pattern, and its ``rows`` among the coefficients.

    A number enters less its ``mean``, and over its ``deviation``.
    """

    term: Term
    rows: slice
    mean: float = 0.0
    deviation: float = 1.0


class RateDesign(NamedTuple):
    """A row for each distinct pattern of covariates, with the intercept's column first.

    The category at position ``taste`` among the covariates is integrated out, and has no columns.
    """

    matrix: Array | sparse.csr_array
    covariates: list[RateTerm]
    taste: int | None
    n_classes: int

    @property
    def levels(self) -> Array:
        """Each pattern's level of the category that has tastes."""
        assert self.taste is not None
        return self.covariates[self.taste].term.values

    @property
    def n_levels(self) -> int:
        """The number of those levels."""
        return int(self.levels.max()) + 1

    @property
    def categories(self) -> list[RateTerm]:
        """The other categories."""
        others = (part for i, part in enumerate(self.covariates) if i != self.taste)
        return [part for part in others if part.term.levels is not None]


def build_design(
    terms: Sequence[Term],
    choice: Array,
    own: Array,
    totals: Array,
    weights: Array | None,
    n_classes: int,
) -> tuple[RateDesign, Array]:
    """Return the design, and each row's pattern.

    Of several categories, the tastes go to the one that best tells each event's agreement with
    those that it saw, ``own / totals``, since that one could pass for copying.
    """
    if not terms:
        return RateDesign(np.ones((1, 1)), [], None, n_classes), np.zeros(len(choice), np.intp)
    categories = [i for i, term in enumerate(terms) if term.levels is not None]
    if len(categories) > 1:
        agreement = ratio(own, totals)
        categories.sort(key=lambda i: _rank_for_tastes(terms[i], choice, agreement, weights))
    taste = categories[0] if categories else None
    first = np.zeros(len(choice), dtype=np.intp) if taste is None else terms[taste].values
    pattern, rows = distinct_rows(first, [t.values for i, t in enumerate(terms) if i != taste])

    if taste is not None and len(terms) > 1:
        n_patterns = np.bincount(first[rows])
        what = f"values in the tastes of {terms[taste].name!r} beside other covariates"
        cure = "Drop or round the other covariates, or merge rare classes."
        check_limit(max(len(n_patterns), n_patterns.max()) * n_classes, _MAX_TASTES, what, cure)
    columns, covariates, width = [np.ones((len(rows), 1))], [], 1
    for i, term in enumerate(terms):
        values, start, scale = term.values[rows], width, (0.0, 1.0)
        if term.levels is None:
            scale = _standard_scale(term, weights)
            columns.append(((values - scale[0]) / scale[1])[:, None])
            width += 1
        elif i != taste:
            columns.append(summing_matrix(values, len(term.levels)).T)
            width += len(term.levels)
        cure = "Drop it from covariates, or merge rare values."
        check_limit(width * n_classes, _MAX_COEFFICIENTS, f"coefficients with {term.name!r}", cure)
        covariates.append(RateTerm(term._replace(values=values), slice(start, width), *scale))
    numbers = [part.term for part in covariates if part.term.levels is None]
    if len(numbers) > 1:  # random effects may repeat anything
        refuse_repeats([term.name for term in numbers], np.cov([term.values for term in numbers]))
    if len(categories) > 1:
        matrix = sparse.hstack([sparse.csr_array(column) for column in columns], format="csr")
        return RateDesign(matrix, covariates, taste, n_classes), pattern
    return RateDesign(np.hstack(columns), covariates, taste, n_classes), pattern


def has_many_levels(term: Term) -> bool:
    """Tell whether a term has so many effects that fitting them could bias the herding."""
    return term.levels is not None and len(term.levels) > _FEW_LEVELS


def _rank_for_tastes(
    term: Term, choice: Array, agreement: Array, weights: Array | None
) -> tuple[float, int]:
    """Rank by the agreement's variance given the level and the choice. More levels win a tie."""
    cell = combine(term.values, choice)
    weights = np.ones(len(cell)) if weights is None else weights
    size = np.bincount(cell, weights)
    residuals = agreement - (np.bincount(cell, weights * agreement) / size)[cell]
    dof = np.maximum(size - 1, 0).sum()
    variance = weights @ residuals**2 / dof if dof else np.inf
    # Many levels cost less as tastes, so a few must beat them by more than chance.
    return variance * (1 if has_many_levels(term) else 1.05), -term.values.max()


def chosen_cells(level: Array, choice: Array, n_classes: int) -> tuple[Array, Array, Array]:
    """Return each event's cell, or pair of level and class, and each cell's level and class."""
    cell, keys = compact(level * n_classes + choice, (int(level.max()) + 1) * n_classes)
    return cell, keys // n_classes, keys % n_classes


def chi_squared(level: Array, choice: Array, weights: Array | None) -> tuple[float, int]:
    """Return Pearson's statistic for levels against classes, and its degrees of freedom."""
    by_level, by_class = np.bincount(level, weights), np.bincount(choice, weights)
    cell, rows, classes = chosen_cells(level, choice, len(by_class))
    squares = np.bincount(cell, weights) ** 2.0 / by_level[rows] / by_class[classes]
    dof = (np.count_nonzero(by_level) - 1) * (np.count_nonzero(by_class) - 1)
    return float(by_class.sum() * (squares.sum() - 1)), int(dof)


def warn_of_ids(term: Term, choice: Array, weights: Array | None) -> None:
    """Warn of integers whose values differ in their choices, but mostly not along a line."""
    if term.levels is not None or term.values.dtype.kind not in "iu" or np.ptp(term.values) < 2:
        return
    codes, values = pd.factorize(term.values)
    statistic, dof = chi_squared(codes, choice, weights)
    mean, deviation = _standard_scale(term, weights)
    scores = (term.values - mean) / deviation * (1 if weights is None else weights)
    linear = ratio(np.bincount(choice, scores) ** 2, np.bincount(choice, weights)).sum()
    if statistic - linear - dof > max(linear, 10 + 6 * np.sqrt(2 * dof)):
        warn(
            f"Column {term.name!r}, with values such as {values[:3].tolist()}, behaves like an id "
            "but gets one slope. If its values are labels, use astype('category') for a taste "
            "each. If they are amounts, astype(float) says so."
        )


def _standard_scale(term: Term, weights: Array | None) -> tuple[float, float]:
    mean = np.average(term.values, weights=weights)
    if np.ptp(term.values) == 0:
        raise ValueError(f"Term {term.name!r} is constant, {mean:g}. Drop it from covariates.")
    return float(mean), float(np.sqrt(np.average((term.values - mean) ** 2, weights=weights)))
