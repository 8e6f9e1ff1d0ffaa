"""The table that every ``summary`` returns."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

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
