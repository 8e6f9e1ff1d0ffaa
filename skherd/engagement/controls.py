"""Controls: the columns that a fit holds fixed, as fixed effects or as slopes."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from skherd._base.typing import Array
from skherd._tables.labels import read_labels
from skherd._tables.numbers import holds_numbers, read_numbers
from skherd._tables.table import Table
from skherd._tables.terms import Term, as_category, match_term, term_name
from skherd.reach.inputs import FirstStageColumns


class ControlSpec(NamedTuple):
    """A control as ``fit`` found it. A slope has no levels. ``role`` is the first stage's."""

    position: int
    levels: Array | None
    role: str | None


class Controls(NamedTuple):
    """Some controls of the training rows, by their columns' positions."""

    terms: dict[int, Term]
    roles: dict[int, str]

    @classmethod
    def of_first_stage(cls, table: Table, first: FirstStageColumns) -> "Controls":
        """Return the first stage's type, age, covariates and page."""
        named = first.layout.roles
        roles = {named.post_type: "post_type", named.post_age: "post_age"}
        roles |= dict.fromkeys(named.covariates, "covariate") | {named.page: "page"}
        found = {position: role for position, role in roles.items() if position is not None}
        terms = list(first.terms)
        if named.page is not None:
            terms.append(Term(term_name(table.names[named.page]), first.page, first.layout.pages))
        return cls(dict(zip(found, terms, strict=True)), found)

    def only(self, roles: Sequence[str]) -> "Controls":
        """Keep those with the given roles."""
        kept = {position: role for position, role in self.roles.items() if role in roles}
        return Controls({position: self.terms[position] for position in kept}, kept)

    def plus(self, table: Table, positions: list[int], weights: Array | None) -> "Controls":
        """Add columns of the table, unless they are here already."""
        new = {i: _read(table.column(i), weights) for i in positions if i not in self.terms}
        return Controls(self.terms | new, self.roles)

    def in_part(self, table: Table) -> "Controls":
        """Encode a part's rows by the same levels."""
        terms = match_controls(table, self.specs())
        return Controls(dict(zip(self.terms, terms, strict=True)), self.roles)

    def specs(self) -> list[ControlSpec]:
        """Describe them for later predictions."""
        return [ControlSpec(i, term.levels, self.roles.get(i)) for i, term in self.terms.items()]


def _read(column: pd.Series, weights: Array | None) -> Term:
    """Read fractions as a slope, and everything else as a category."""
    if holds_numbers(column) and column.dtype.kind not in "biu" and not column.hasnans:
        values = read_numbers(column)
        if (values % 1 != 0).any():
            return Term(term_name(column.name), values, None)
    return as_category(column, read_labels(column), weights)


def match_controls(table: Table, specs: list[ControlSpec]) -> list[Term]:
    """Encode new rows as the training rows were. A new level is -1."""
    return [
        match_term(table.column(i), known, allow_new=role != "post_type", is_age=role == "post_age")
        for i, known, role in specs
    ]
