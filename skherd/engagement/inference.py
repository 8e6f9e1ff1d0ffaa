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

from skherd._core.expansion import Expansion
from skherd._core.jackknife import Jackknife, Shifts, standard_errors
from skherd._core.system import System
from skherd._summary import Estimates
from skherd._typing import Array
from skherd.engagement.result import OutcomeFit
from skherd.engagement.solver import Likelihood

_WIDEST_SPREAD = 0.6  # of the bins' log odds, as a standard deviation


def with_errors(
    fit: OutcomeFit,
    likelihood: Likelihood,
    near: Expansion,
    coef: Array,
    mix: Array,
    jackknife: Jackknife,
    reach: tuple[Array, list[Shifts]] | None,
) -> OutcomeFit:
    """Add the errors, the bins' rates and, given the effects on reach, the total effects."""
    design, effects = likelihood.design, fit.effects.coef
    content, bins = slice(len(effects)), slice(len(effects), None)
    contrasts = _against_average(coef[: len(mix)], mix, len(coef))
    targets = sparse.vstack([design.content_targets, contrasts], format="csr")
    shifts = jackknife.shifts(likelihood, near, coef, targets)
    is_lost = ~np.isfinite(np.append(effects, mix))
    if likelihood.penalty.spread == 0:
        is_lost[bins] = near.system.unidentified(contrasts)
    shifts = [way._replace(is_lost=way.is_lost | is_lost) for way in shifts]
    pull = _WIDEST_SPREAD * _shrinkage(near.system, targets)

    bias = pull[content] / np.sqrt(mix @ mix)
    own = [way.select(content) for way in shifts]
    fit = fit._replace(effects=Estimates(effects, *standard_errors(own), bias))
    if reach is not None:
        both = [way.plus(other) for way, other in zip(own, reach[1], strict=True)]
        fit = fit._replace(total=Estimates(effects + reach[0], *standard_errors(both), bias))

    std_err, dof = standard_errors([way.select(bins) for way in shifts])
    model = likelihood.model
    count, trials = likelihood.weigh(model.counts).sum(), likelihood.weigh(model.trials).sum()
    std_err = np.sqrt((0 if len(mix) == 1 else std_err**2) + np.full(len(mix), 1 / count))
    # Nothing lines the intercepts up with one bin's own row, so two deviations bound its bias.
    log_odds = _at_overall_rate(coef[: len(mix)], mix, count / trials)
    return fit._replace(bins=Estimates(log_odds, std_err, dof, 2 * pull[bins]))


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
