"""Errors for the effects, and for the bins' rates.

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
from skherd._core.errors import ErrorMethod
from skherd._core.jackknife import Regression
from skherd._core.system import System
from skherd.engagement.outcome import Fitted
from skherd.engagement.result import EngagementFit

_WIDEST_SPREAD = 0.6  # of the bins' log odds, as a standard deviation


def add_errors(
    fit: EngagementFit, outcomes: list[Fitted], on_reach: Regression | None, method: ErrorMethod
) -> EngagementFit:
    """Add the errors, the bins' rates and, given the effects on reach, the total effects."""
    mix, reach = fit.mix, fit.reach
    regressions = [
        Regression(own.likelihood, own.near, own.coef, _against_average(own.coef, mix))
        for own in outcomes
    ]
    errors, fits = method(regressions, on_reach), []
    for i, (fitted, regression) in enumerate(zip(outcomes, regressions, strict=True)):
        coef, targets = fitted.fit.effects.coef, fitted.likelihood.design.content_targets
        pull = _shrinkage(fitted.near.system, sparse.vstack([targets, regression.targets], "csr"))
        bias = pull[: len(coef)] / np.sqrt(mix @ mix)
        total = reach and _estimates(coef + reach.effects.coef, errors.totals[i], bias)
        bins = _bins(fitted, regression.targets, mix, errors.further[i], pull[len(coef) :])
        effects = _estimates(coef, errors.outcomes[i], bias)
        fits.append(fitted.fit._replace(effects=effects, total=total, bins=bins))
    if reach is not None and errors.common is not None:
        coef, _, _, bias = reach.effects
        reach = reach._replace(effects=_estimates(coef, errors.common, bias))
    return fit._replace(outcomes=fits, reach=reach, correlations=errors.correlations)


def _estimates(coef: Array, errors: Array, bias: Array) -> Estimates:
    return Estimates(coef, np.where(np.isfinite(coef), errors[0], np.inf), errors[1], bias)


def _bins(
    fitted: Fitted, contrasts: sparse.csr_array, mix: Array, errors: Array, pull: Array
) -> Estimates:
    """Return the bins' log odds, from the errors of their distances from the average."""
    count, (std_err, dof) = fitted.totals.counts, errors
    log_odds = _at_overall_rate(fitted.coef[: len(mix)], mix, count / fitted.totals.trials)
    if len(mix) == 1:
        return Estimates(log_odds, np.full(1, count**-0.5), np.full(1, np.inf), np.zeros(1))
    if fitted.likelihood.penalty.pooling == 0:
        std_err = np.where(fitted.near.system.unidentified(contrasts), np.inf, std_err)
    # Nothing lines the intercepts up with one bin's own row, so two deviations bound its bias.
    return Estimates(log_odds, np.sqrt(std_err**2 + 1 / count), dof, 2 * pull)


def _against_average(coef: Array, mix: Array) -> sparse.csr_array:
    """Return each of several intercepts less their mean, weighted as they move the overall rate."""
    rows = np.eye(n := len(mix)) - softmax(coef[:n] + np.log(mix + 1e-300))
    return sparse.csr_array(rows if n > 1 else rows[:0]) @ sparse.eye_array(n, len(coef)).tocsr()


def _shrinkage(system: System, targets: sparse.csr_array) -> Array:
    """Return ``0.6 * |b|`` for each target."""
    n_bins, width = system.design.n_intercepts, targets.shape[1]
    penalty = np.pad(system.penalty.on_intercepts, ((0, 0), (0, width - n_bins)))
    return _WIDEST_SPREAD * np.linalg.norm([targets @ system.solve(row) for row in penalty], axis=0)


def _at_overall_rate(intercepts: Array, mix: Array, overall: float) -> Array:
    """Shift the intercepts, so that the bins' rates average to the overall one."""
    overall = min(overall, 1 - 1e-9)
    low, high = logit(overall) - intercepts.max() - 1, logit(overall) - intercepts.min() + 1
    return intercepts + brentq(lambda shift: mix @ expit(intercepts + shift) - overall, low, high)
