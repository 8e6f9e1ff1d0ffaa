"""The tables that a fit is read through."""

import numpy as np
import pandas as pd
from scipy.special import expit

from skherd._base.checks import warn
from skherd._base.summary import Estimates, term_index
from skherd._base.typing import Array
from skherd.engagement.result import EngagementFit

_INTERVAL = ["coef", "ci_low", "ci_high"]


def summary(fit: EngagementFit, terms: list[str]) -> pd.DataFrame:
    """Return the content effects in log odds."""
    table = _table(fit, terms, [outcome.effects for outcome in fit.outcomes])
    _explain_infinite_errors(table)
    return table


def effects(fit: EngagementFit, terms: list[str]) -> pd.DataFrame:
    """Return the content effects as ratios: per view, and where known on reach and in all."""
    own = summary(fit, terms)
    columns = ratios(own, ["odds_ratio", "ci_low", "ci_high"])
    columns["p_value"] = own["p_value"].to_numpy()
    if fit.reach is not None:
        reach = _table(fit, terms, [fit.reach.effects] * len(fit.outcomes))
        total = _table(fit, terms, [outcome.total for outcome in fit.outcomes if outcome.total])
        for name, part in (("reach", reach), ("total", total)):
            columns |= ratios(part, [f"{name}_{end}" for end in ("ratio", "low", "high")])
        is_unknown = np.isinf(reach["std_err"].to_numpy()) & np.isfinite(own["std_err"].to_numpy())
        if unknown := own.index[is_unknown].tolist():
            warn(
                f"The effect of {unknown!r:.300} on reach has an infinite error: the first stage's "
                "page, type or covariates leave at most one cluster to tell it from."
            )
    return pd.DataFrame(columns, own.index)


def ratios(summary: pd.DataFrame, names: list[str]) -> dict[str, Array]:
    """Return the exponentials of a summary's estimates and intervals, under the given names."""
    with np.errstate(over="ignore"):
        return dict(zip(names, np.exp(summary[_INTERVAL].to_numpy().T), strict=True))


def bin_rates(fit: EngagementFit, bins: list[str]) -> pd.DataFrame:
    """Return each bin's share of the impressions, and its rate."""
    parts = [outcome.bins for outcome in fit.outcomes if outcome.bins]
    if not parts and not fit.why_no_errors:
        raise ValueError("This model holds no errors for its bins. Fit it again.")
    log_odds = _table(fit, bins, parts).rename_axis(index={"term": "bin"})
    _explain_infinite_errors(log_odds)
    table = expit(log_odds[_INTERVAL]).rename(columns={"coef": "rate"})
    table.insert(0, "share", np.tile(fit.mix, len(parts)))
    return table


def covariance(fit: EngagementFit, terms: list[str]) -> pd.DataFrame:
    """Return the covariance of the content effects."""
    std_err = _table(fit, terms, [outcome.effects for outcome in fit.outcomes])["std_err"]
    if fit.correlations is None:
        raise ValueError("This model holds no covariance. Fit it again.")
    if not fit.correlations.covered.any():
        raise ValueError("There are too many terms for a covariance. Use 2,000 or fewer.")
    std_err = std_err[np.tile(fit.correlations.covered, len(fit.outcomes))]
    finite = std_err.where(np.isfinite(std_err))
    matrix = fit.correlations.matrix * np.outer(finite, finite)
    np.fill_diagonal(matrix, std_err**2)
    return pd.DataFrame(matrix, std_err.index, std_err.index)


def _table(fit: EngagementFit, terms: list[str], parts: list[Estimates]) -> pd.DataFrame:
    if fit.why_no_errors:
        raise ValueError(fit.why_no_errors)
    return Estimates.joined(parts).table(term_index(terms, "outcome", fit.layout.outcomes))


def _explain_infinite_errors(table: pd.DataFrame) -> None:
    if lone := table.index[np.isinf(table["std_err"]) & np.isfinite(table["coef"])].tolist():
        warn(
            f"The error of {lone!r:.300} is infinite: it rests on at most one cluster, whose luck "
            "cannot be told from an effect. Merge rare levels, or add more posts."
        )
