"""Fitting one outcome, from the checks on its terms to effects in the caller's units."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skherd._base.checks import FitFailed
from skherd._base.parts import Parts
from skherd._base.summary import Estimates
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.expansion import ClusterSums, Expansion
from skherd._core.system import System
from skherd.engagement.identification import at_the_limit, refuse_collinear, separated_rows
from skherd.engagement.pages import Pages
from skherd.engagement.result import OutcomeFit, Predictor
from skherd.engagement.solver import (
    LONGEST_FIRST_STEP,
    REPLICATE_TOLERANCE,
    EngagementPart,
    Likelihood,
    OutcomeSolver,
    Totals,
    TunedOptimum,
    Tuning,
)

_WEAK_PRIOR = 2.5  # the standard deviation that keeps predictions of an infinite effect finite


class Fitted(NamedTuple):
    """An outcome's fit, as yet without errors, and what they are worked out from."""

    fit: OutcomeFit
    likelihood: Likelihood
    near: Expansion
    coef: Array
    rates: Parts[Array]
    totals: Totals
    converged: bool


class Start(NamedTuple):
    """Where replicates of an outcome start: the original fit, and its sums by cluster."""

    coef: Array
    sums: ClusterSums | None


class OutcomeProblem(NamedTuple):
    """An outcome with its likelihood on all rows, at a first guess of the ``dispersion``.

    ``is_split`` marks the effects within one level of a control, of which some may have no rows.
    ``pages`` is there if ``within_page`` adds them.
    """

    name: Hashable
    likelihood: Likelihood
    dispersion: float
    n_rows: int
    terms: list[str]
    is_split: Array
    pages: Pages | None

    def fit(self, tuning: Tuning) -> Fitted:
        """Fit from nothing."""
        totals, likelihood, solver = self._prepare(tuning)
        solution = solver.solve(likelihood, self.dispersion)
        coef, point, _, converged = solution.optimum
        likelihood = _unseparated(solution, totals)
        near = solution.near if likelihood is solution.likelihood else None
        if near is None or not near.is_near(coef):
            near, _ = Expansion.of(likelihood, coef)
        near = near.penalised(likelihood.penalty)
        is_lost = _unidentified(near.system)
        if is_lost.any():
            flat = replace(self.likelihood, penalty=likelihood.penalty)
            system = flat.linearise(totals.flat_start(flat.design))[1]
            refuse_collinear(self.terms, ~self.is_split, system, self.pages and self.pages.control)
        fit = self._describe(totals, solver, solution, likelihood, is_lost)
        return Fitted(fit, likelihood, near, coef, point.means, totals, converged)

    def refit(self, tuning: Tuning, start: Start, draws: Array | None) -> OutcomeFit:
        """Fit a replicate, which counts each cluster ``draws`` times."""
        totals, likelihood, solver = self._prepare(tuning)
        coef, borrowed = start.coef, None
        if start.sums is not None:
            near = Expansion.of_sums(likelihood, start.sums, draws)
            coef, borrowed = near.step(LONGEST_FIRST_STEP), near.system
        solution = solver.refine(likelihood, self.dispersion, coef, REPLICATE_TOLERANCE, borrowed)
        if not solution.optimum.converged:
            raise FitFailed(not_converged([self.name]))
        likelihood, system = _unseparated(solution, totals), solution.optimum.system
        if likelihood is not solution.likelihood:
            system = likelihood.linearise(solution.optimum.coef)[1]
        return self._describe(totals, solver, solution, likelihood, _unidentified(system))

    def _prepare(self, tuning: Tuning) -> tuple[Totals, Likelihood, OutcomeSolver]:
        """Give no weight to a control's levels that have no engagement, as their effect would."""
        likelihood = self.likelihood
        totals = engaged = likelihood.parts.sum(Totals.of)
        if not totals.counts:
            raise FitFailed(
                f"Column {self.name!r} is 0 in every row, so nothing can explain it. Drop it."
            )
        pairs = zip(totals.level_counts, totals.level_trials, strict=True)
        silent = [(counts == 0) & (trials > 0) for counts, trials in pairs]
        if any(marks.any() for marks in silent):
            likelihood = likelihood.map(partial(_without_levels, silent))
            engaged = likelihood.parts.sum(Totals.of)
        return totals, likelihood, OutcomeSolver(engaged, self.n_rows, tuning)

    def _describe(
        self,
        totals: Totals,
        solver: OutcomeSolver,
        solution: TunedOptimum,
        rest: Likelihood,
        is_lost: Array,
    ) -> OutcomeFit:
        likelihood, dispersion, optimum, _ = solution
        content, sizes, coef = likelihood.design.content, likelihood.design.sizes, optimum.coef
        effects = np.where(is_lost, at_the_limit((coef * sizes)[content]), coef[content])
        if is_lost.any() and rest is not likelihood:
            ridge = likelihood.penalty.ridge.copy()
            ridge[content[is_lost]] = (sizes[content[is_lost]] / _WEAK_PRIOR) ** 2
            held = likelihood.penalised(ridge)
            optimum = solver._replace(tuning=Tuning()).solve(held, dispersion).optimum
        predictor = _predictor(likelihood.design, totals, optimum.coef)
        if self.pages is not None:
            parts, rates = self.likelihood.parts, optimum.point.means
            predictor = self.pages.shrink(predictor, parts, rates, dispersion)
        settings = dispersion, likelihood.penalty.spread, likelihood.penalty.ridge.max()
        return OutcomeFit(predictor, Estimates.without_errors(effects), None, None, *settings)


def not_converged(outcomes: list[Hashable]) -> str:
    """Say that some outcomes' fits did not converge."""
    return f"The fit of {outcomes} did not converge. Raise bin_alpha, or merge rare bins."


def _without_levels(marks: list[Array], part: EngagementPart) -> EngagementPart:
    pairs = zip(marks, part.design.level_codes, strict=True)
    return part.without(np.any([is_marked[codes] for is_marked, codes in pairs], axis=0))


def _unseparated(solution: TunedOptimum, totals: Totals) -> Likelihood:
    """Give no weight to the rows whose fit has run off, since they say nothing of the rest."""
    likelihood, overall = solution.likelihood, totals.counts / totals.trials
    marks = likelihood.parts.map(
        lambda part, rate: separated_rows(part.model, rate, overall), solution.optimum.point.means
    )
    return likelihood.map(EngagementPart.without, marks.keep()) if marks.sum(np.any) else likelihood


def _unidentified(system: System) -> Array:
    design = system.design
    if system.penalty.ridge[design.content].all():
        return np.zeros(len(design.content), dtype=bool)
    return system.unidentified(design.content_targets)


def _predictor(design: Design, totals: Totals, coef: Array) -> Predictor:
    intercept = coef[: design.n_intercepts] - coef @ design.centres
    controls = design.control_effects(coef)
    fixed = (i for i, control in enumerate(design.controls) if control.codes is not None)
    for i, counts, trials in zip(fixed, totals.level_counts, totals.level_trials, strict=True):
        mean = np.average(controls[i], weights=trials * (counts > 0))
        intercept = intercept + mean
        # A silent level has no finite effect, so it is predicted at most half an event in all.
        silent_effect = -np.log1p(2 * trials * totals.counts / totals.trials)
        controls[i] = np.where(counts > 0, controls[i] - mean, silent_effect)
    return Predictor(intercept, coef[design.content], controls)
