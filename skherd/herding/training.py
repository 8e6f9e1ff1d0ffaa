"""From counted choices to the rows that the herding classifier is fitted on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skherd._base.checks import check_option
from skherd._base.groups import is_constant_within, one_row_each
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters
from skherd._tables.labels import plain_array
from skherd._tables.sample import Sample
from skherd._tables.terms import read_term
from skherd.herding.covariates import RateDesign, build_design, warn_of_ids
from skherd.herding.inputs import CountedChoices, warn_of_stray_columns
from skherd.herding.model import States, collapse
from skherd.resampling.bootstrap import MIN_CLUSTERS


class TrainingRows(NamedTuple):
    """The training rows, encoded. ``counts`` and ``covariates`` are positions of columns."""

    states: States
    state_of_row: Array
    weights: Array | None
    groups: Array | None
    design: RateDesign
    counts: list[int]
    covariates: list[int]

    @classmethod
    def of(cls, model: str, counted: CountedChoices, sample: Sample) -> "TrainingRows":
        """Read the covariates, and merge identical events."""
        warn_of_stray_columns(counted)
        table, weights, choice = sample.table, sample.weights, counted.choice
        terms = [read_term(table.column(i), weights, table.n_rows) for i in counted.covariates]
        design, pattern = build_design(terms, choice, weights, len(counted.classes))
        for term in terms:
            warn_of_ids(term, choice, weights)
        merged = collapse(model, choice, counted.own, counted.totals, pattern)
        return cls(*merged, weights, sample.groups, design, counted.positions, counted.covariates)

    @property
    def levels(self) -> Array:
        """Each row's level of the category that has tastes."""
        return self.design.levels[self.states.pattern][self.state_of_row]

    def clusters(self) -> Clusters:
        """Return what the bootstrap draws: the groups, or levels if there are enough, or rows."""
        if self.groups is not None:
            return Clusters.of(self.groups, "cluster")
        if self.design.taste is not None and self.design.n_levels >= MIN_CLUSTERS:
            return Clusters.of(self.levels, "level")
        return Clusters.of_rows(len(self.state_of_row), self.weights)

    def copies(self, weights: Array) -> Array | None:
        """Count how often a resample drew each level, if it drew them whole.

        A level that is drawn twice is two levels, not one with twice the events.
        """
        if self.design.taste is None:
            return None
        draws, levels = weights / (1 if self.weights is None else self.weights), self.levels
        rows = one_row_each(levels)
        return draws[rows] if is_constant_within(draws.round(6), levels, rows) else None


def read_epsilon(epsilon: str | ArrayLike, given: ArrayLike | None, n_classes: int) -> str | Array:
    """Check epsilon. Numbers come in the order of the ``given`` classes, and are sorted by them."""
    if isinstance(epsilon, str):
        check_option("epsilon", epsilon, ["per_class", "shared"])
        return epsilon
    values = np.asarray(epsilon, dtype=float)
    if values.shape not in [(), (n_classes,)] or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(
            f"epsilon must be 'per_class', 'shared', a positive number or one for each of the "
            f"{n_classes} classes, not {epsilon!r}. For no herding, use model='random'."
        )
    order = slice(None) if given is None else np.argsort(plain_array(given))
    return np.full(n_classes, values)[order]
