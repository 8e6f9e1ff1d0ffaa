"""Columns that multiply the rate."""

from typing import NamedTuple

import numpy as np

from skherd._base.typing import Array
from skherd._tables.table import Table
from skherd._tables.terms import (
    Term,
    dependent_columns,
    describe_dependence,
    level_names,
    match_term,
    read_term,
)

_MAX_LEVELS = 100


class Covariate(NamedTuple):
    """A column's name or position, its levels, and its terms' names, means and units.

    Terms are centred, so that the rest of the model describes an average step.
    """

    key: str | int
    levels: Array | None
    names: list[str]
    means: Array
    unit: float


def learn_covariates(table: Table, spec: object, weights: Array | None) -> list[Covariate]:
    """Read the columns that ``spec`` names, and refuse those that repeat one another."""
    covariates = []
    for position in table.select(spec, "covariates"):
        term = read_term(table.column(position), weights, _MAX_LEVELS)
        if np.ptp(term.values) == 0:
            raise ValueError(f"Term {term.name!r} is constant. Drop it from covariates.")
        columns = _columns(term)
        means, unit, names = np.average(columns, axis=0, weights=weights), 1.0, [term.name]
        if term.levels is None:
            unit = float(np.sqrt(np.average((term.values - means) ** 2, weights=weights)))
        else:
            names = level_names(term.name, term.levels[1:])
        key = table.names[position]
        covariates.append(
            Covariate(key if isinstance(key, str) else position, term.levels, names, means, unit)
        )
    matrix, names = covariate_matrix(table, covariates), covariate_names(covariates)
    gram = matrix.T @ matrix
    for j, others in dependent_columns(gram, gram.diagonal()).items():
        reason = describe_dependence(names[j], [names[i] for i in others], None)
        raise ValueError(f"{reason}. Drop one of them from covariates.")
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
        parts.append((_columns(term) - means) / unit)
        if levels is not None:
            parts[-1][term.values < 0] = 0
    return np.hstack(parts)


def _columns(term: Term) -> Array:
    values = term.values[:, None]
    return 1.0 * (values if term.levels is None else values == np.arange(1, len(term.levels)))
