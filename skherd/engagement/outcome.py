"""Fitting one outcome, from the checks on its terms to effects in the caller's units."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skherd._base.checks import FitFailed, warn
from skherd._base.parts import Parts
from skherd._base.summary import Estimates
from skherd._base.typing import Array
from skherd._core.design import Design
from skherd._core.expansion import Expansion
from skherd._core.system import System
from skherd.engagement.identification import at_the_limit, refuse_collinear, separated_rows
from skherd.engagement.model import EngagementPart, Likelihood
from skherd.engagement.pages import Pages
from skherd.engagement.result import OutcomeFit, Predictor
from skherd.engagement.solver import OutcomeSolver, Start, Totals, TunedOptimum, Tuning

_NOT_CONVERGED = "The fit of {} did not converge. Raise bin_alpha, or merge rare bins."
_WEAK_PRIOR = 2.5  # the standard deviation that keeps predictions of an infinite effect finite


class Fitted(NamedTuple):
    """An outcome's fit, as yet without errors, and what they are worked out from."""

    fit: OutcomeFit
    likelihood: Likelihood
    near: Expansion
    coef: Array
    rates: Parts[Array]
    totals: Totals


class OutcomeProblem:
    """An outcome's likelihood on all rows, and a solver for it.

    ``pages`` is there if ``within_page`` adds them. The solver gives no weight to a control's
    levels that have no engagement, as their effect would.
    """

    def __init__(
        self, name: Hashable, whole: Likelihood, n_rows: int, tuning: Tuning, pages: Pages | None
    ) -> None:
        self.name, self.whole, self.likelihood, self.pages = name, whole, whole, pages
        self.totals = totals = whole.parts.sum(Totals.of)
        if not totals.counts:
            raise FitFailed(f"Column {name!r} is 0 in every row, so nothing explains it. Drop it.")
        pairs = zip(totals.level_counts, totals.level_trials, strict=True)
        silent = [(counts == 0) & (trials > 0) for counts, trials in pairs]
        if any(marks.any() for marks in silent):
            self.likelihood = whole.map(partial(_without_levels, silent))
            totals = self.likelihood.parts.sum(Totals.of)
        self.solver = OutcomeSolver(totals, n_rows, tuning)

    def fit(self, terms: list[str], is_split: Array) -> Fitted:
        """Fit from nothing. An effect that ``is_split`` by a control's levels may have no rows."""
        solution, totals = self.solver.solve(self.likelihood), self.totals
        coef, point, _, converged = solution.optimum
        likelihood = _unseparated(solution, totals)
        near = solution.near if likelihood is solution.likelihood else None
        if near is None or not near.is_near(coef):
            near, _ = Expansion.of(likelihood, coef)
        near = near.penalised(likelihood.penalty)
        is_lost = _unidentified(near.system)
        if is_lost.any():
            flat = replace(self.whole, penalty=likelihood.penalty)
            system = flat.linearise(totals.flat_start(flat.design))[1]
            refuse_collinear(terms, ~is_split, system, self.pages and self.pages.control)
            marked = [terms[j] for j in np.flatnonzero(is_lost)]
            warn(
                f"The effect of {marked!r:.300} on {self.name!r} has no finite estimate: the rows "
                "with or without it are missing, or have no engagement, or nothing else. It is "
                "marked as infinite or NaN. Merge rare levels, or set alpha above zero."
            )
        if not converged:
            warn(_NOT_CONVERGED.format([self.name]), ConvergenceWarning)
        fit = self._describe(solution, likelihood, is_lost)
        return Fitted(fit, likelihood, near, coef, point.means, totals)

    def refit(self, start: Start, draws: Array) -> OutcomeFit:
        """Fit a replicate."""
        solution = self.solver.solve_again(self.likelihood, start, draws)
        if not solution.optimum.converged:
            raise FitFailed(_NOT_CONVERGED.format([self.name]))
        likelihood, system = _unseparated(solution, self.totals), solution.optimum.system
        if likelihood is not solution.likelihood:
            system = likelihood.linearise(solution.optimum.coef)[1]
        return self._describe(solution, likelihood, _unidentified(system))

    def _describe(self, solution: TunedOptimum, rest: Likelihood, is_lost: Array) -> OutcomeFit:
        likelihood, optimum, _ = solution
        content, sizes, coef = likelihood.design.content, likelihood.design.sizes, optimum.coef
        effects = np.where(is_lost, at_the_limit((coef * sizes)[content]), coef[content])
        if is_lost.any() and rest is not likelihood:
            ridge = likelihood.penalty.ridge.copy()
            ridge[content[is_lost]] = (sizes[content[is_lost]] / _WEAK_PRIOR) ** 2
            held = likelihood.penalised(ridge)
            optimum = self.solver._replace(tuning=Tuning()).solve(held).optimum
        predictor = _predictor(likelihood.design, self.totals, optimum.coef)
        if self.pages is not None:
            whole = self.whole.with_dispersion(likelihood.dispersion)
            predictor = self.pages.shrink(predictor, whole, optimum.point.means)
        settings = likelihood.dispersion, likelihood.penalty.pooling, likelihood.penalty.ridge.max()
        return OutcomeFit(predictor, Estimates.without_errors(effects), *settings)


def _without_levels(marks: list[Array], part: EngagementPart) -> EngagementPart:
    pairs = zip(marks, part.design.level_codes, strict=True)
    return part.without(np.any([is_marked[codes] for is_marked, codes in pairs], axis=0))


def _unseparated(solution: TunedOptimum, totals: Totals) -> Likelihood:
    """Give no weight to the rows whose fit has run off, since they say nothing of the rest."""
    likelihood, overall = solution.likelihood, totals.counts / totals.trials
    marks = likelihood.parts.map(partial(separated_rows, overall), solution.optimum.point.means)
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
