"""Reading the first stage's columns."""

from collections import Counter
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from skherd._clusters import Clusters, default_clusters
from skherd._columns.labels import (
    Labels,
    check_level_count,
    match_ages,
    match_labels,
    read_ages,
    read_labels,
)
from skherd._columns.numbers import read_counts
from skherd._columns.sample import Sample
from skherd._columns.table import Table
from skherd._columns.terms import (
    MAX_LEVELS,
    Term,
    count_rows,
    level_names,
    match_term,
    read_term,
    refuse_ids,
    term_name,
)
from skherd._typing import Array

ROLES = ("audience", "page", "post_type", "post_age", "covariates")
_FEW_AGES = 50


class Roles(NamedTuple):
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


class Levels(TypedDict):
    """The labels seen in ``fit``: of the pages, and of each term (``None`` for a number)."""

    pages: Array
    terms: list[Array | None]


class Columns(NamedTuple):
    """The encoded columns. ``terms`` holds the type, the age and the covariates, where named.

    Codes follow the sorted levels. ``references`` has the code of each term's reference level.
    """

    page: Array
    audiences: list[Array]
    terms: list[Term]
    age: Term | None
    levels: Levels
    roles: Roles
    references: list[int]

    @property
    def n_ages(self) -> int:
        """The number of post ages."""
        return 1 if self.age is None or self.age.levels is None else len(self.age.levels)

    @property
    def age_codes(self) -> Array:
        """Each row's age, as a position among the ages."""
        return np.zeros(len(self.page), dtype=np.intp) if self.age is None else self.age.values

    def clusters(self, sample: Sample) -> Clusters:
        """Return the default clusters of the training rows."""
        return default_clusters(
            sample.table, self.page, self.roles.post, self.n_ages, sample.weights
        )

    def term_names(self) -> list[str]:
        """Name each effect."""
        return [
            name
            for term, reference in zip(self.terms, self.references, strict=True)
            for name in (
                [term.name]
                if term.levels is None
                else level_names(term.name, np.delete(term.levels, reference))
            )
        ]


def find_roles(table: Table, specs: dict[str, Any]) -> Roles:
    """Find the columns. With no role named, every column but the post id is a covariate."""
    post = table.select_one(specs["post"], "post")
    if all(specs[role] is None for role in ROLES):
        return Roles([], None, None, None, [i for i in range(len(table.names)) if i != post], post)
    roles = Roles(
        table.select(specs["audience"], "audience"),
        table.select_one(specs["page"], "page"),
        table.select_one(specs["post_type"], "post_type"),
        table.select_one(specs["post_age"], "post_age"),
        table.select(specs["covariates"], "covariates"),
        post,
    )
    for position, count in Counter(roles.positions()).items():
        if count > 1:
            raise ValueError(f"Column {table.names[position]!r} has two roles. Give it one.")
    return roles


def read_columns(table: Table, roles: Roles, weights: Array | None) -> Columns:
    """Encode training data."""
    if len(roles.covariates) > MAX_LEVELS:
        raise ValueError(
            f"There are {len(roles.covariates):,} covariates, and the limit is {MAX_LEVELS:,}. "
            "Name the roles, and keep content out of the first stage."
        )
    page, pages = Labels.single(table.n_rows)
    terms = []
    n_rows = count_rows(table.n_rows, weights)
    if roles.page is not None:
        page, pages = read_labels(table.column(roles.page))
        refuse_ids(table.names[roles.page], pages, n_rows)
    if roles.post_type is not None:
        terms.append(_read_types(table.column(roles.post_type), n_rows))
    if roles.post_age is not None:
        terms.append(_read_ages(table.column(roles.post_age), n_rows))
    age = None if roles.post_age is None else terms[-1]
    terms += [read_term(table.column(position), weights) for position in roles.covariates]
    audiences = [read_counts(table.column(position)) for position in roles.audience]
    known = Levels(pages=pages, terms=[term.levels for term in terms])
    return Columns(page, audiences, terms, age, known, roles, [0] * len(terms))


def _read_types(column: pd.Series, n_rows: float) -> Term:
    codes, levels = read_labels(column)
    cure = "post_type takes a kind of post, such as photo or link."
    check_level_count(column.name, levels, MAX_LEVELS, cure)
    refuse_ids(column.name, levels, n_rows)
    return Term(term_name(column.name), codes, levels)


def _read_ages(column: pd.Series, n_rows: float) -> Term:
    """Each age gets an effect, so ages that are nearly continuous would soak up the data."""
    codes, levels = read_ages(column)
    limit = (
        _FEW_AGES if levels.dtype.kind == "f" else min(max(int(n_rows) // 4, _FEW_AGES), MAX_LEVELS)
    )
    cure = "Round post_age to whole days (.dt.days) or whole hours, and cap the oldest."
    check_level_count(column.name, levels, limit, cure)
    return Term(term_name(column.name), codes, levels)


def match_columns(table: Table, roles: Roles, levels: Levels, references: list[int]) -> Columns:
    """Encode new data as the training data was. All new pages get the code after the last."""
    page = np.zeros(table.n_rows, dtype=np.intp)
    if roles.page is not None:
        page = match_labels(table.column(roles.page), levels["pages"], allow_new=True)
        page[page < 0] = len(levels["pages"])
    terms, age = [], None
    for position, known in zip(roles.terms(), levels["terms"], strict=True):
        column = table.column(position)
        if position == roles.post_age and known is not None:
            terms.append(age := Term(term_name(column.name), match_ages(column, known), known))
        else:
            terms.append(match_term(column, known))
    audiences = [read_counts(table.column(position)) for position in roles.audience]
    return Columns(page, audiences, terms, age, levels, roles, references)
