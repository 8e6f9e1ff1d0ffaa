"""The coefficients' errors, by leaving out each thread, or each step where there is one thread.

A cluster's shift is one Newton step from the full fit, as in `skherd._core.jackknife`. What the
data leave to the prior, with precision ``P``, adds ``H^-1 P H^-1`` to the variance.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skherd._base.groups import run_starts
from skherd._base.summary import Estimates, jackknife_errors
from skherd._base.typing import Array
from skherd._core.system import Inverse
from skherd.growth.model import N_DISPERSION
from skherd.growth.solver import BoundedSystem, GrowthPosterior

_MAX_GROUPS = 200


class Uncertainty(NamedTuple):
    """Each group's shift of the coefficients, and the covariance that comes from the prior.

    ``root @ root.T`` is the inverse information. ``is_lost`` marks covariates that rest on one
    group.
    """

    shifts: Array
    from_prior: Array
    root: Array
    is_lost: Array

    def estimates(self, values: Array, slopes: Array) -> Estimates:
        """Give errors to some functions of the coefficients, from a row of derivatives for each."""
        std_err, dof = jackknife_errors(self.shifts @ slopes.T, np.ones(len(self.shifts)))
        of_prior = np.sum(slopes @ self.from_prior * slopes, axis=1)
        variance = np.nan_to_num(std_err**2, nan=np.inf) + of_prior
        variance[slopes[:, self.is_lost].any(axis=1)] = np.inf
        return Estimates(values, np.sqrt(variance), dof, np.zeros(len(values)))


def lasting_luck(posterior: GrowthPosterior, coef: Array, threads: Array) -> float:
    """Estimate the variance of a factor that multiplies all of a thread's rates.

    With ``s`` a step's score in its log mean and ``w`` its information, two steps of one thread
    have ``E[s_i s_j] = variance * w_i w_j``. Sum both sides over all such pairs.
    """
    terms = np.empty((2, len(threads)))
    for rows, _, y, weights, mean, alpha, _ in posterior.at(coef):
        terms[:, rows] = (np.hstack([y[:, None] - mean, mean]) * (weights / (1 + alpha * mean))).T
    found, per_unit = (np.square(np.bincount(threads, term)).sum() - term @ term for term in terms)
    return max(0.0, float(found / per_unit)) if per_unit > 0 else 0.0


def deal_groups(threads: Array, ages: Array) -> Array:
    """Deal the threads, or one thread's steps, into groups like cards."""
    clusters = threads if threads.any() else np.unique(ages, return_inverse=True)[1]
    return clusters % _MAX_GROUPS


def leave_groups_out(
    posterior: GrowthPosterior, coef: Array, system: BoundedSystem, groups: Array
) -> Uncertainty:
    """Work out the errors, given steps sorted by group and the dispersion's part of ``system``."""
    prior, n = posterior.model.prior, len(coef) - N_DISPERSION
    gradients = np.zeros((groups[-1] + 1, len(coef)))
    informations = np.zeros((*gradients.shape, len(coef)))
    for block in posterior.at(coef):
        own, scores = groups[block.rows], block.scores()
        for start, end in pairwise([*np.flatnonzero(run_starts(own)), len(own)]):
            gradients[own[start], :n] += scores.gradient(slice(start, end))
            informations[own[start], :n, :n] += scores.information(slice(start, end))
    whole = informations.sum(axis=0) + prior.precision
    whole[n:, n:] = system.information[n:, n:]
    root = Inverse.of(whole, whole.diagonal()).root
    # In units where the whole information is the identity.
    rest = np.linalg.inv((1 + 1e-12) * np.eye(root.shape[1]) - root.T @ informations @ root)
    shifts = (rest @ (gradients @ root)[:, :, None])[:, :, 0] @ root.T
    # A covariate rests on one group if, without that group, the prior is most of what is known.
    covariates = posterior.model.split(np.arange(len(coef))).covariates
    without = np.sum(root[covariates] @ rest * root[covariates], axis=2).max(axis=0)
    is_lost = np.zeros(len(coef), dtype=bool)
    is_lost[covariates] = without * prior.precision.diagonal()[covariates] > 0.5
    inverse = root @ root.T
    from_prior = inverse @ prior.precision @ inverse
    return Uncertainty(shifts - shifts.mean(axis=0), from_prior, root, is_lost)
