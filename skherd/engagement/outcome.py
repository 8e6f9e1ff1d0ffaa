"""Fitting one outcome, from the checks on its terms to effects in the caller's units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skherd._core.expansion import ClusterSums, Expansion
from skherd._core.system import System
from skherd._fitting import FitFailed
from skherd._summary import Estimates
from skherd._typing import Array
from skherd.engagement.identification import at_the_limit, refuse_collinear, separated_rows
from skherd.engagement.pages import Pages
from skherd.engagement.result import OutcomeFit, Predictor
from skherd.engagement.solver import (
    LONGEST_FIRST_STEP,
    Likelihood,
    Solution,
    Tuning,
    flat_start,
    solve,
    solve_replicate,
)

_NEAR = 0.03  # in log odds; over this distance, the errors move by a fraction of a percent
_WEAK_PRIOR = 2.5  # the standard deviation that keeps predictions of an infinite effect finite


class Outcome(NamedTuple):
    """An outcome's name and its content terms'. ``pages`` is there if ``within_page`` adds them.

    ``is_split`` marks the effects within one level of a control, of which some may have no rows.
    """

    name: object
    terms: list[str]
    is_split: Array
    pages: Pages | None


class Start(NamedTuple):
    """Where replicates of an outcome start: the original fit, and its sums by cluster."""

    fit: OutcomeFit
    coef: Array
    sums: ClusterSums | None


class Fitted(NamedTuple):
    """An outcome's fit, as yet without errors, and what they are worked out from."""

    fit: OutcomeFit
    likelihood: Likelihood
    near: Expansion
    coef: Array
    rate: Array
    converged: bool


def fit_outcome(
    everything: Likelihood, outcome: Outcome, tuning: Tuning, clusters: Array | None
) -> Fitted:
    """Fit one outcome. Its sums are taken by ``clusters``, where that pays."""
    solution = solve(_without_silent_levels(everything, outcome), tuning, clusters)
    likelihood, (coef, point, _, converged) = _without_separated(solution), solution.optimum
    sums = solution.sums if likelihood is solution.likelihood else None
    if sums is not None and np.abs((coef - sums.coef) * likelihood.design.sizes).max() < _NEAR:
        near = Expansion.of_sums(likelihood, sums)
    else:
        near = Expansion.of(likelihood, coef, clusters)
    is_lost = _unidentified(near.system)
    if is_lost.any():
        flat = replace(everything, penalty=likelihood.penalty)
        system, page = flat.linearise(flat_start(flat))[1], outcome.pages and outcome.pages.control
        refuse_collinear(outcome.terms, ~outcome.is_split, system, page)
    fit = _describe(everything, outcome, solution, is_lost)
    return Fitted(fit, likelihood, near, coef, point.mean, converged)


def refit_outcome(
    everything: Likelihood, outcome: Outcome, tuning: Tuning, start: Start, draws: Array | None
) -> OutcomeFit:
    """Fit one outcome of a replicate, which counts each cluster ``draws`` times."""
    likelihood, coef, borrowed = _without_silent_levels(everything, outcome), start.coef, None
    if start.sums is not None:
        near = Expansion.of_sums(likelihood, start.sums, draws)
        coef, borrowed = near.step(LONGEST_FIRST_STEP), near.system
    solution = solve_replicate(likelihood, tuning, coef, borrowed)
    if not solution.optimum.converged:
        raise FitFailed(not_converged([outcome.name]))
    likelihood, system = _without_separated(solution), solution.optimum.system
    if likelihood is not solution.likelihood:
        system = likelihood.linearise(solution.optimum.coef)[1]
    return _describe(everything, outcome, solution, _unidentified(system))


def not_converged(outcomes: list[object]) -> str:
    """Say that some outcomes' fits did not converge."""
    return f"The fit of {outcomes} did not converge. Raise bin_alpha, or merge rare bins."


def _silent_levels(likelihood: Likelihood) -> list[Array]:
    """Mark each control's levels that have no engagement."""
    counts = likelihood.model.counts
    return [
        np.zeros(1, dtype=bool) if codes is None else np.bincount(codes, counts, n_levels) == 0
        for _, codes, n_levels, _ in likelihood.design.controls
    ]


def _without_silent_levels(likelihood: Likelihood, outcome: Outcome) -> Likelihood:
    """Give no weight to a control's levels that have no engagement, as their own effect would."""
    if not likelihood.model.counts.any():
        raise FitFailed(
            f"Column {outcome.name!r} is 0 in every row, so nothing can explain it. Drop it."
        )
    pairs = zip(likelihood.design.controls, _silent_levels(likelihood), strict=True)
    marks = [is_silent[control.codes] for control, is_silent in pairs if is_silent.any()]
    return _without(likelihood, np.any(marks, axis=0))


def _without_separated(solution: Solution) -> Likelihood:
    """Give no weight to the rows whose fit has run off, since they say nothing of the rest."""
    likelihood = solution.likelihood
    return _without(likelihood, separated_rows(likelihood.model, solution.optimum.point.mean))


def _without(likelihood: Likelihood, rows: Array) -> Likelihood:
    return replace(likelihood, weights=likelihood.weigh(1.0 - rows)) if rows.any() else likelihood


def _unidentified(system: System) -> Array:
    design = system.design
    if system.penalty.ridge[design.content].all():
        return np.zeros(len(design.content), dtype=bool)
    return system.unidentified(design.content_targets)


def _describe(
    everything: Likelihood, outcome: Outcome, solution: Solution, is_lost: Array
) -> OutcomeFit:
    likelihood, optimum = solution.likelihood, solution.optimum
    coef = optimum.coef
    content, sizes = likelihood.design.content, likelihood.design.sizes
    effects = np.where(is_lost, at_the_limit((coef * sizes)[content]), coef[content])
    if is_lost.any() and _without_separated(solution) is not likelihood:
        ridge = likelihood.penalty.ridge.copy()
        ridge[content[is_lost]] = (sizes[content[is_lost]] / _WEAK_PRIOR) ** 2
        held = replace(likelihood, penalty=likelihood.penalty._replace(ridge=ridge))
        optimum = solve(held, Tuning()).optimum
    predictor = _predictor(everything, optimum.coef)
    if outcome.pages is not None:
        weighted = replace(likelihood, weights=everything.weights)
        predictor = outcome.pages.shrink(predictor, weighted, optimum.point.mean)
    alpha = likelihood.penalty.ridge.max()
    settings = likelihood.model.dispersion, likelihood.penalty.spread, alpha
    return OutcomeFit(predictor, Estimates.without_errors(effects), None, None, *settings)


def _predictor(likelihood: Likelihood, coef: Array) -> Predictor:
    design, trials = likelihood.design, likelihood.weigh(likelihood.model.trials)
    intercept = coef[: design.n_intercepts] - coef @ design.centres
    typical_rate = likelihood.weigh(likelihood.model.counts).sum() / trials.sum()
    controls = design.control_effects(coef)
    for i, (control, is_silent) in enumerate(
        zip(design.controls, _silent_levels(likelihood), strict=True)
    ):
        if control.codes is None:
            continue
        exposure = np.bincount(control.codes, trials, control.n_levels)
        mean = np.average(controls[i], weights=exposure * ~is_silent)
        intercept = intercept + mean
        # A silent level has no finite effect, so it is predicted at most half an event in all.
        silent_effect = -np.log1p(2 * exposure * typical_rate)
        controls[i] = np.where(is_silent, silent_effect, controls[i] - mean)
    return Predictor(intercept, coef[design.content], controls)
