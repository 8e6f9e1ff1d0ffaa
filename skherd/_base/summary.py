"""The table that every ``summary`` returns."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from skherd._base.groups import ratio
from skherd._base.typing import Array

COLUMNS = ["coef", "std_err", "ci_low", "ci_high", "p_value"]


def t_columns(
    coef: Array, std_err: Array, dof: Array | float, level: float = 0.95, bias: Array | float = 0.0
) -> Array:
    """Return the columns of a summary from Student's t, along a new last axis.

    An estimate that may be off by up to ``bias`` can miss on one side only, so its half-width is
    the larger of the usual one and ``bias`` plus a one-sided one. The p-value inverts that.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        half_width = stdtrit(dof, (1 + level) / 2) * std_err
        half_width = np.maximum(half_width, bias + stdtrit(dof, level) * std_err)
        size = np.abs(coef)
        p_value = np.maximum(2 * stdtr(dof, -size / std_err), stdtr(dof, (bias - size) / std_err))
    centre = np.where(np.isinf(half_width), 0, coef)
    return np.stack([coef, std_err, centre - half_width, centre + half_width, p_value], axis=-1)


class Estimates(NamedTuple):
    """Some estimates, with their errors and a bound on their bias."""

    coef: Array
    std_err: Array
    dof: Array
    bias: Array

    @classmethod
    def without_errors(cls, coef: Array) -> "Estimates":
        """Stand in where no errors are worked out."""
        unknown = np.full(len(coef), np.nan)
        return cls(coef, unknown, unknown, np.zeros(len(coef)))

    @classmethod
    def joined(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """Put several sets end to end."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def table(self, index: pd.Index) -> pd.DataFrame:
        """Return their summary."""
        return summary_table(t_columns(self.coef, self.std_err, self.dof, bias=self.bias), index)


def term_index(terms: Sequence[str], outer_name: str, outer: Sequence[Hashable] | None) -> pd.Index:
    """Index by term, beneath the outcome or bin where there are several."""
    if outer is None or len(outer) == 1:
        return pd.Index(terms, name="term")
    return pd.MultiIndex.from_product([outer, terms], names=[outer_name, "term"])


def summary_table(columns: Array, index: pd.Index) -> pd.DataFrame:
    """Label the columns of a summary."""
    return pd.DataFrame(columns.reshape(-1, len(COLUMNS)), index=index, columns=COLUMNS, copy=True)


def jackknife_errors(shifts: Array, copies: Array) -> tuple[Array, Array]:
    """Return standard errors and degrees of freedom from leave-one-cluster-out shifts.

    ``copies`` counts how often each cluster occurs. Where a few clusters carry most of a term's
    variance, that variance is poorly known, and Satterthwaite's rule lowers the degrees of
    freedom. A squared normal shift has a mean square of three times its variance squared.
    """
    return errors_from_powers(powers_of_shifts(shifts, copies), copies.sum())


def powers_of_shifts(shifts: Array, copies: Array) -> Array:
    """Sum the shifts' second and fourth powers, which add up over blocks of clusters."""
    squares = shifts * shifts
    return np.array([copies @ squares, np.einsum("g,gj,gj->j", copies, squares, squares)])


def errors_from_powers(powers: Array, n_clusters: float) -> tuple[Array, Array]:
    """Finish `jackknife_errors` from those sums."""
    second, fourth = powers
    dof = np.clip(3 * ratio(second**2, fourth) - 2, 1, max(n_clusters - 1, 1))
    if n_clusters < 2:
        return np.full_like(second, np.nan), dof
    return np.sqrt(second * (n_clusters - 1) / n_clusters), dof
