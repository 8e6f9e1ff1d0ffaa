"""The table of steps: its columns, and what a thread remembers from one step to the next.

The recent count ``R`` at age ``t`` is the sum of ``t_i / t`` over earlier arrivals, each at the
middle ``t_i`` of its step. Its memory thus grows with age, and it has no unit of time.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.arrays import ratio
from skherd._base.typing import Array, Rows
from skherd._tables.numbers import read_counts, read_numbers, read_tallies
from skherd._tables.sample import Sample
from skherd._tables.table import Table

COLUMNS = ["thread", "time", "age", "width", "clock", "seen", "recent", "arrivals"]


class Steps(NamedTuple):
    """What is known at the start of each step. ``covariates`` has a column for each term."""

    age: Array
    width: Array
    clock: Array
    seen: Array
    recent: Array
    covariates: Array

    def take(self, rows: Rows) -> "Steps":
        """Keep some of the steps."""
        return Steps(*(column[rows] for column in self))


class Observed(NamedTuple):
    """Steps that have some width and some weight, with their arrivals."""

    steps: Steps
    arrivals: Array
    weights: Array

    def take(self, rows: Rows) -> "Observed":
        """Keep some of the steps."""
        return Observed(self.steps.take(rows), self.arrivals[rows], self.weights[rows])


def step_column(table: Table, name: str) -> pd.Series:
    """Find one of `count_arrivals`' columns, by name in a frame and by position in an array."""
    position = table.positions.get(name if table.is_frame else COLUMNS.index(name))
    if position is None:
        raise ValueError(
            f"The table has no column {name!r}. Make it with count_arrivals, and keep that "
            "function's columns under their own names."
        )
    return table.column(position)


def read_steps(table: Table, covariates: Array) -> Steps:
    """Read the columns that the rate depends on. A blank clock is NaN."""
    age, width, seen, recent = (
        read_counts(step_column(table, name)).astype(float, copy=False)
        for name in ("age", "width", "seen", "recent")
    )
    clock = read_numbers(step_column(table, "clock"), blank=np.nan)
    return Steps(age, width, clock, seen, recent, covariates)


def memory(age: Array, width: Array) -> tuple[Array, Array]:
    """Return the share of ``R`` that outlasts a step, and what each arrival adds to ``R``."""
    lost = ratio(width, age + width)
    return 1 - lost, 1 - lost / 2


def read_arrivals(sample: Sample) -> Array:
    """Read y as one column of counts."""
    return read_tallies(sample.only_y("arrivals")).astype(float)
