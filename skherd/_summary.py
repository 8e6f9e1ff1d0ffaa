"""The table that every ``summary`` returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from skherd._groups import ratio
from skherd._typing import Array

COLUMNS = ["coef", "std_err", "ci_low", "ci_high", "p_value"]


def t_columns(coef: Array, std_err: Array, dof: Array | float, level: float = 0.95) -> Array:
    """Return the columns of a summary from Student's t, along a new last axis."""
    half_width = stdtrit(dof, (1 + level) / 2) * std_err
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * stdtr(dof, -np.abs(coef / std_err))
    return np.stack([coef, std_err, coef - half_width, coef + half_width, p_value], axis=-1)


def term_index(terms: Sequence[str], outer_name: str, outer: Sequence[Any] | None) -> pd.Index:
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
    n_clusters = copies.sum()
    squares = shifts * shifts
    second, fourth = copies @ squares, copies @ (squares * squares)
    dof = np.clip(3 * ratio(second**2, fourth) - 2, 1, max(n_clusters - 1, 1))
    if n_clusters < 2:
        return np.full_like(second, np.nan), dof
    return np.sqrt(second * (n_clusters - 1) / n_clusters), dof
