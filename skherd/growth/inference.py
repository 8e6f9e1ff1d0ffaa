"""The coefficients' errors, by leaving out each thread, or each step where there is one thread.

With ``H`` the information, and ``H_g`` and ``s_g`` a group's part of it and of the gradient, the
group's shift is ``(H - H_g)^-1 s_g``, from `skherd._core.leave_out`. What the data leave to the
prior, with precision ``P``, adds ``H^-1 P H^-1`` to the variance.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from skherd._base.groups import run_starts
from skherd._base.summary import t_columns
from skherd._base.typing import Array
from skherd._core.leave_out import LeaveOut, ShiftSums
from skherd._core.system import Inverse
from skherd.growth.cycle import cycle_slopes, daily_cycle
from skherd.growth.model import GrowthModel
from skherd.growth.solver import GrowthPosterior

_ROUGHNESS = np.geomspace(0.003, 1, 12)


class Uncertainty(NamedTuple):
    """Each group's shift of the coefficients, and the covariance that comes from the prior.

    ``root @ root.T`` is the inverse information. ``is_lost`` marks covariates that rest on one
    group.
    """

    shifts: Array
    from_prior: Array
    root: Array
    is_lost: Array

    def columns(self, values: Array, slopes: Array) -> Array:
        """Summarise some functions of the coefficients, given a row of derivatives for each."""
        is_lost, copies = (slopes != 0) @ self.is_lost, np.ones(len(self.shifts))
        std_err, dof = ShiftSums.of(self.shifts @ slopes.T, is_lost, copies).errors()
        of_prior = np.sum(slopes @ self.from_prior * slopes, axis=1)
        variance = np.where(np.isnan(std_err), np.inf, std_err**2) + of_prior
        return t_columns(values, np.sqrt(variance), dof)


class GroupSums(NamedTuple):
    """The log-likelihood's gradient and information in each group."""

    gradients: Array
    informations: Array

    def leave_out(self, precision: Array, covariates: Array) -> Uncertainty:
        """Work out the errors, given the prior's precision and the covariates' positions."""
        whole = self.informations.sum(axis=0) + precision
        root = Inverse.of(whole, whole.diagonal()).root
        shifts, _ = LeaveOut(root).by_sums(self.gradients @ root, root.T @ self.informations @ root)
        # A covariate rests on one group if, without that group, the prior is most of what is known.
        is_lost, inverse = np.zeros(len(whole), dtype=bool), root @ root.T
        if len(covariates):
            without_each = np.linalg.inv(whole - self.informations)
            variances = without_each[:, covariates, covariates].max(axis=0)
            is_lost[covariates] = variances * precision.diagonal()[covariates] > 0.5
        shifts -= shifts.mean(axis=0)
        return Uncertainty(shifts, inverse @ precision @ inverse, root, is_lost)


def sum_groups(
    posterior: GrowthPosterior, model: GrowthModel, coef: Array, groups: Array, threads: Array
) -> tuple[GroupSums, float, float]:
    """Return the sums of steps that are sorted by group, their log-likelihood, and the luck.

    The luck is the variance of a factor that multiplies all of a thread's rates. With ``s`` a
    step's score in its log mean and ``w`` its information, two steps of one thread have
    ``E[s_i s_j] = luck * w_i w_j``. Both sides are summed over all such pairs.
    """
    gradients = np.zeros((groups[-1] + 1, len(coef)))
    informations = np.zeros((*gradients.shape, len(coef)))
    terms, total = np.empty((2, len(threads), 1)), 0.0
    for rows, log_likelihood, mean, scores in posterior.at(model, coef):
        total += log_likelihood
        terms[:, rows] = scores[0].score * mean, scores[0].weight * mean**2
        for start, end in pairwise([*np.flatnonzero(run_starts(groups[rows])), len(mean)]):
            group, own = groups[rows][start], slice(start, end)
            gradients[group] += np.hstack([part.gradient(own) for part in scores])
            informations[group] += block_diag(*(part.information(own) for part in scores))
    found, per_unit = (np.sum(np.bincount(threads, t) ** 2) - t @ t for t in terms[:, :, 0])
    luck = max(0.0, float(found / per_unit)) if per_unit > 0 else 0.0
    return GroupSums(gradients, informations), total, luck


def cycle_band(model: GrowthModel, coef: Array, sums: GroupSums, is_omitted: Array) -> Array:
    """Return the ends of the true cycle's 95% intervals, from one step towards all harmonics.

    The omitted waves have their usual prior, with its spread scaled by a roughness ``r``. With
    ``s`` their gradient, its log-likelihood is ``(s' H^-1 s + log det P - log det H) / 2``. So the
    band is that of the fitted waves alone where nothing speaks for more, and widens as needed.
    """
    gradient, information = sums.gradients.sum(axis=0) * is_omitted, sums.informations.sum(axis=0)

    def precision(roughness: float) -> Array:
        return model.prior.precision / np.where(is_omitted, roughness**2, 1)

    wholes = information + np.array([precision(r) for r in _ROUGHNESS])
    gains = np.linalg.solve(wholes, gradient[:, None])[:, :, 0] @ gradient
    evidence = (gains - np.linalg.slogdet(wholes)[1]) / 2 - is_omitted.sum() * np.log(_ROUGHNESS)
    chosen = precision(softmax(evidence) @ _ROUGHNESS)
    step = np.linalg.solve(information + chosen, gradient)
    moved = GroupSums(sums.gradients - sums.informations @ step, sums.informations)
    waves, rows = model.split(coef[:, None]).cycle, model.split(np.eye(len(coef))).cycle
    cycle = daily_cycle(waves)
    slopes = cycle_slopes(waves) / cycle @ rows
    # One step from the fit is right for the rate itself, and overshoots in its logarithm.
    factor = np.maximum(1 + slopes @ step, 0.5)
    found = moved.leave_out(chosen, np.zeros(0, int))
    logs = found.columns(np.log(factor), slopes / factor[:, None])[:, 2:4]
    with np.errstate(over="ignore"):
        return cycle * np.exp(logs.clip([-np.inf, 0], [0, np.inf]))
