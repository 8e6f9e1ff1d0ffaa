"""Columns that multiply the rate."""

from typing import NamedTuple

import numpy as np

from skherd._base.typing import Array, ColumnSpec
from skherd._tables.table import Table
from skherd._tables.terms import match_term, read_term, refuse_repeats

_MAX_LEVELS, _MAX_TERMS, _MAX_CELLS = 100, 500, 150_000_000


class Covariate(NamedTuple):
    """A column's name or position, its levels, and its terms' names, means and units.

    Terms are centred, so that the rest of the model describes an average step.
    """

    key: str | int
    levels: Array | None
    names: list[str]
    means: Array
    unit: float


def learn_covariates(
    table: Table, spec: ColumnSpec, arrivals: Array, weights: Array | None
) -> list[Covariate]:
    """Read the columns that ``spec`` names, and refuse those that repeat one another or y."""
    covariates: list[Covariate] = []
    limit = min(_MAX_TERMS, _MAX_CELLS // table.n_rows)
    for position in table.select(spec, "covariates"):
        term = read_term(table.column(position), weights, _MAX_LEVELS)
        (name, values, levels), names = term, term.names()
        problems = {
            "is constant": np.ptp(values) == 0,
            "is what is to be predicted": levels is None and np.array_equal(values, arrivals),
            f"passes the limit of {limit} terms": len(covariate_names(covariates) + names) > limit,
        }
        for problem in filter(problems.get, problems):
            raise ValueError(f"Column {name!r} {problem}. Drop it from covariates.")
        means = np.array([np.average(column, weights=weights) for column in term.columns()], float)
        unit = np.average((values - means) ** 2, weights=weights) ** 0.5 if levels is None else 1
        key = name if name in table.positions else position
        covariates.append(Covariate(key, levels, names, means, float(unit)))
    matrix = covariate_matrix(table, covariates)
    refuse_repeats(covariate_names(covariates), matrix.T @ matrix)
    return covariates


def covariate_names(covariates: list[Covariate]) -> list[str]:
    """Name all the terms."""
    return [name for covariate in covariates for name in covariate.names]


def covariate_matrix(table: Table, covariates: list[Covariate]) -> Array:
    """Return a column for each term. A level that ``fit`` never saw counts as average."""
    parts = [np.zeros((table.n_rows, 0))]
    for key, levels, _, means, unit in covariates:
        [position] = table.select(key, "covariates")
        term = match_term(table.column(position), levels, allow_new=True)
        parts.append((np.column_stack(list(term.columns())) - means) / unit)
        if levels is not None:
            parts[-1][term.values < 0] = 0
    return np.hstack(parts)
