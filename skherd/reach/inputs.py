"""Reading the first stage's columns."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.checks import check_limit
from skherd._base.typing import Array, ColumnSpec
from skherd._tables.clusters import ASK_FOR_POST, Clusters
from skherd._tables.labels import Labels, check_level_count, match_labels, read_ages, read_labels
from skherd._tables.numbers import read_counts
from skherd._tables.sample import Sample
from skherd._tables.table import Table
from skherd._tables.terms import (
    MAX_LEVELS,
    Term,
    as_category,
    count_rows,
    match_term,
    read_term,
    term_name,
)

ROLES = ("audience", "page", "post_type", "post_age", "covariates")
_MANY_PAGES = 20
_FEW_AGES = 50


class FirstStageRoles(NamedTuple):
    """The positions of each role's columns."""

    audience: list[int]
    page: int | None
    post_type: int | None
    post_age: int | None
    covariates: list[int]
    post: int | None

    def positions(self) -> list[int]:
        """List every column that the model reads."""
        single = [i for i in (self.page, self.post_type, self.post_age) if i is not None]
        return [*self.audience, *single, *self.covariates]

    def terms(self) -> list[int]:
        """List the column of each term."""
        return [i for i in (self.post_type, self.post_age, *self.covariates) if i is not None]


class FirstStageLayout(NamedTuple):
    """What a fit read: the pages, and each term's levels (``None`` for a number)."""

    roles: FirstStageRoles
    pages: Array
    levels: list[Array | None]

    @property
    def widths(self) -> list[int]:
        """The number of effects of each term."""
        return [1 if levels is None else len(levels) - 1 for levels in self.levels]

    @property
    def n_ages(self) -> int:
        """The number of post ages."""
        age = self.roles.post_age
        return 1 if age is None else self.widths[self.roles.terms().index(age)] + 1

    def reference_levels(self) -> dict[int, object]:
        """Map each category's column to its reference level."""
        terms = zip(self.roles.terms(), self.levels, strict=True)
        return {i: levels.tolist()[0] for i, levels in terms if levels is not None}


class FirstStageColumns(NamedTuple):
    """The encoded columns. ``terms`` holds the type, the age and the covariates, where named."""

    layout: FirstStageLayout
    page: Array
    audiences: list[Array]
    terms: list[Term]

    @property
    def age(self) -> Array:
        """Each row's age, as a position among the ages."""
        if (roles := self.layout.roles).post_age is None:
            return np.zeros(len(self.page), dtype=np.intp)
        return self.terms[roles.terms().index(roles.post_age)].values

    def clusters(self, sample: Sample) -> Clusters:
        """Cluster the training rows by page where there are many, else by post, else by row."""
        roles = self.layout.roles
        if len(self.layout.pages) >= _MANY_PAGES:
            return Clusters.of(self.page, "page")._replace(column=roles.page)
        if roles.post is not None:
            return Clusters.of_column(sample.table, roles.post, "post")
        if self.layout.n_ages > 1:
            why = f"There are several post ages, so these look like daily rows. {ASK_FOR_POST}"
            return Clusters.of(self.page, "unknown", why)
        return Clusters.of_rows(len(self.page), sample.weights)

    def with_references(self, references: list[int]) -> "FirstStageColumns":
        """Put each category's reference level first."""
        terms = list(map(Term.with_reference, self.terms, references))
        layout = self.layout._replace(levels=[term.levels for term in terms])
        return self._replace(layout=layout, terms=terms)


def find_roles(table: Table, specs: Mapping[str, ColumnSpec]) -> FirstStageRoles:
    """Find the columns. With no role named, every column but the post id is a covariate."""
    roles = FirstStageRoles(*table.select_roles(FirstStageRoles, specs))
    if all(specs[role] is None for role in ROLES):
        return roles._replace(covariates=[i for i in range(len(table.names)) if i != roles.post])
    table.refuse_two_roles(roles.positions())
    return roles


def read_columns(table: Table, roles: FirstStageRoles, weights: Array | None) -> FirstStageColumns:
    """Encode training data."""
    cure = "Name the roles, and keep content out of the first stage."
    check_limit(len(roles.covariates), MAX_LEVELS, "covariates", cure)
    pages, terms = Labels.single(table.n_rows), []
    if roles.page is not None:
        column = table.column(roles.page)
        pages = read_labels(column)
        as_category(column, pages, weights, np.inf)  # which refuses an id for each row
    if roles.post_type is not None:
        column = table.column(roles.post_type)
        cure = "post_type takes a kind of post, such as photo or link."
        terms.append(as_category(column, read_labels(column), weights, MAX_LEVELS, cure))
    if roles.post_age is not None:
        terms.append(_read_ages(table.column(roles.post_age), count_rows(table.n_rows, weights)))
    terms += [read_term(table.column(position), weights) for position in roles.covariates]
    audiences = [read_counts(table.column(position)) for position in roles.audience]
    layout = FirstStageLayout(roles, pages.levels, [term.levels for term in terms])
    return FirstStageColumns(layout, pages.codes, audiences, terms)


def _read_ages(column: pd.Series, n_rows: float) -> Term:
    """Each age gets an effect, so ages that are nearly continuous would soak up the data."""
    codes, levels = read_ages(column)
    is_whole = levels.dtype.kind != "f"
    limit = min(max(int(n_rows) // 4, _FEW_AGES), MAX_LEVELS) if is_whole else _FEW_AGES
    cure = "Round post_age to whole days (.dt.days) or whole hours, and cap the oldest."
    check_level_count(column.name, levels, limit, cure)
    return Term(term_name(column.name), codes, levels)


def match_columns(table: Table, layout: FirstStageLayout) -> FirstStageColumns:
    """Encode new data as the training data was. All new pages get the code after the last."""
    roles, page = layout.roles, np.zeros(table.n_rows, dtype=np.intp)
    if roles.page is not None:
        page = match_labels(table.column(roles.page), layout.pages, allow_new=True)
        page[page < 0] = len(layout.pages)
    terms = [
        match_term(table.column(position), known, is_age=position == roles.post_age)
        for position, known in zip(roles.terms(), layout.levels, strict=True)
    ]
    audiences = [read_counts(table.column(position)) for position in roles.audience]
    return FirstStageColumns(layout, page, audiences, terms)
