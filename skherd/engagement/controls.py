"""Controls: the columns that a fit holds fixed, as fixed effects or as slopes."""

from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from skherd._base.typing import Array
from skherd._tables.labels import read_labels
from skherd._tables.numbers import holds_numbers, read_numbers
from skherd._tables.table import Table
from skherd._tables.terms import Term, as_category, match_term, term_name
from skherd.reach.inputs import FirstStageColumns, FirstStageRoles

Controls: TypeAlias = dict[int, Term]  # by their columns' positions


class ControlSpec(NamedTuple):
    """A control as ``fit`` found it. A slope has no levels. ``role`` is the first stage's."""

    position: int
    levels: Array | None
    role: str | None


def first_stage_controls(table: Table, first: FirstStageColumns) -> Controls:
    """Return the first stage's type, age, covariates and page."""
    controls = dict(zip(first.layout.roles.terms(), first.terms, strict=True))
    if (page := first.layout.roles.page) is not None:
        controls[page] = Term(term_name(table.names[page]), first.page, first.layout.pages)
    return controls


def describe_controls(controls: Controls, first: FirstStageRoles) -> list[ControlSpec]:
    """Say how to encode other rows alike."""
    roles = {first.post_type: "post_type", first.post_age: "post_age", first.page: "page"}
    return [ControlSpec(i, term.levels, roles.get(i)) for i, term in controls.items()]


def read_control(column: pd.Series, weights: Array | None) -> Term:
    """Read fractions as a slope, and everything else as a category."""
    if holds_numbers(column) and column.dtype.kind not in "biu" and not column.hasnans:
        values = read_numbers(column)
        if (values % 1 != 0).any():
            return Term(term_name(column.name), values, None)
    return as_category(column, read_labels(column), weights, np.inf)


def match_controls(table: Table, specs: list[ControlSpec]) -> Controls:
    """Encode new rows as the training rows were. A new level is -1."""
    controls = {}
    for i, levels, role in specs:
        allow_new, is_age = role != "post_type", role == "post_age"
        controls[i] = match_term(table.column(i), levels, allow_new=allow_new, is_age=is_age)
    return controls
