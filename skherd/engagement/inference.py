"""Errors for one outcome's effects and for its bins' rates.

Shrinking the bins leaves some selection uncorrected. With ``H`` the information and ``P`` the
penalty, an estimate's bias is ``b @ intercepts``, where ``b`` is its row of ``(H + P)^-1 P``. A
feed that steers by content lines the intercepts up with ``b``, so that the bias reaches
``|b| * |intercepts|``: for ``D`` effective bins, about ``0.6 * |b| * sqrt(D)``.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax

from skherd._base.summary import Estimates
from skherd._base.typing import Array
from skherd._core.errors import ErrorMethod, TermErrors
from skherd._core.jackknife import standard_errors
from skherd._core.system import System
from skherd.engagement.outcome import Fitted
from skherd.engagement.result import OutcomeFit

_WIDEST_SPREAD = 0.6  # of the bins' log odds, as a standard deviation


def add_errors(
    fitted: Fitted, mix: Array, method: ErrorMethod, reach: tuple[Array, TermErrors] | None
) -> tuple[OutcomeFit, TermErrors]:
    """Add the errors, the bins' rates and, given the effects on reach, the total effects."""
    fit, likelihood, near, coef, *_ = fitted
    effects, intercepts = fit.effects.coef, coef[: len(mix)]
    contrasts = _against_average(intercepts, mix, len(coef))
    errors, by_bin = method(likelihood, near, coef, contrasts if len(mix) > 1 else None)
    targets = sparse.vstack([likelihood.design.content_targets, contrasts], format="csr")
    pull, on_bins = np.split(_WIDEST_SPREAD * _shrinkage(near.system, targets), [len(effects)])

    bias = pull / np.sqrt(mix @ mix)
    fit = fit._replace(effects=errors.estimates(effects, bias))
    if reach is not None:
        fit = fit._replace(total=errors.plus(reach[1]).estimates(effects + reach[0], bias))

    count, trials = fitted.totals.counts, fitted.totals.trials
    std_err, dof = standard_errors(by_bin) if len(mix) > 1 else (np.zeros(1), np.full(1, np.inf))
    if likelihood.penalty.spread == 0:
        std_err = np.where(near.system.unidentified(contrasts), np.inf, std_err)
    log_odds = _at_overall_rate(intercepts, mix, count / trials)
    # Nothing lines the intercepts up with one bin's own row, so two deviations bound its bias.
    bins = Estimates(log_odds, np.sqrt(std_err**2 + 1 / count), dof, 2 * on_bins)
    return fit._replace(bins=bins), errors


def _against_average(intercepts: Array, mix: Array, width: int) -> sparse.csr_array:
    """Return each intercept less their mean, weighted as they move the overall rate."""
    rows = np.eye(len(mix)) - softmax(intercepts + np.log(mix + 1e-300))
    return sparse.hstack([rows, sparse.csr_array((len(mix), width - len(mix)))], format="csr")


def _shrinkage(system: System, targets: sparse.csr_array) -> Array:
    """Return ``|b|`` for each target."""
    n_bins, width = system.design.n_intercepts, targets.shape[1]
    penalty = np.pad(system.penalty.on_intercepts(n_bins), ((0, 0), (0, width - n_bins)))
    return np.linalg.norm([targets @ system.solve(row) for row in penalty], axis=0)


def _at_overall_rate(intercepts: Array, mix: Array, overall: float) -> Array:
    """Shift the intercepts, so that the bins' rates average to the overall one."""
    overall = min(overall, 1 - 1e-9)
    low, high = logit(overall) - intercepts.max() - 1, logit(overall) - intercepts.min() + 1
    return intercepts + brentq(lambda shift: mix @ expit(intercepts + shift) - overall, low, high)
