"""Fitting one outcome, from the checks on its terms to effects in the caller's units."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from skherd._clusters import Clusters
from skherd._fitting import FitFailed
from skherd._typing import Array
from skherd.engagement.cluster_sums import ClusterSums, is_worthwhile
from skherd.engagement.covariance import cluster_errors
from skherd.engagement.identification import refuse_collinear, refuse_unbounded
from skherd.engagement.information import Information
from skherd.engagement.likelihood import Likelihood
from skherd.engagement.solver import maximise, maximise_with_dispersion, overall_rate, rough_fit

# The last step is taken unchecked, so the error that remains is well below each tolerance.
_TOLERANCE = 1e-8
_LARGE_DATA_TOLERANCE = 1e-4
_REPLICATE_TOLERANCE = 1e-3
_LARGE_DATA_ROWS = 200_000


class OutcomeModel(TypedDict):
    """One outcome's fit, as it is saved. Each control's effects average zero over impressions."""

    intercept: Array
    content: Array
    controls: list[Array]
    dispersion: float
    std_err: Array
    dof: Array
    converged: bool


class WarmStart(NamedTuple):
    """The solver's own coefficients, the dispersion, and the information there if it is known."""

    coef: Array
    dispersion: float
    information: Information | None = None


def fit_outcome(
    likelihood: Likelihood,
    name: object,
    terms: list[str],
    *,
    estimate_dispersion: bool,
    clusters: Clusters | None = None,
    start: WarmStart | None = None,
) -> tuple[OutcomeModel, WarmStart]:
    """Fit one outcome; with clusters, also its errors. A warm start marks a replicate."""
    if not likelihood.counts.any():
        raise FitFailed(f"Column {name!r} is 0 in every row, so nothing can explain it. Drop it.")
    design, everything = likelihood.design, likelihood
    silent = [np.bincount(c.codes, likelihood.counts, c.n_levels) == 0 for c in design.controls]
    likelihood = _without_silent_levels(likelihood, silent)
    sums, borrowed = None, None
    if start is not None:
        coef, tolerance, borrowed = start.coef, _REPLICATE_TOLERANCE, start.information
        likelihood = replace(likelihood, dispersion=start.dispersion)
    elif len(likelihood.counts) < _LARGE_DATA_ROWS:
        coef, tolerance = overall_rate(likelihood), _TOLERANCE
    else:
        coef, tolerance = rough_fit(likelihood), _LARGE_DATA_TOLERANCE
        if clusters is not None and is_worthwhile(design, clusters.codes):
            sums = ClusterSums.of(likelihood, coef, clusters.codes)
            coef, borrowed = sums.step(design)

    is_free = likelihood.alpha == 0  # a ridge identifies every term
    inspect = partial(refuse_collinear, terms) if is_free else None
    optimum = maximise(likelihood, coef, tolerance, inspect, borrowed)
    if estimate_dispersion:
        likelihood, optimum = maximise_with_dispersion(likelihood, optimum, tolerance)
        sums = None
    if is_free:
        refuse_unbounded(name, terms, optimum.runaway, optimum.information)
    std_err = dof = np.full(len(terms), np.nan)
    if clusters is not None and terms:
        std_err, dof = cluster_errors(likelihood, optimum.coef, clusters, sums)

    intercept, controls = _centred_effects(everything, optimum.coef, silent)
    model = OutcomeModel(
        intercept=intercept,
        content=optimum.coef[design.all_content],
        controls=controls,
        dispersion=likelihood.dispersion,
        std_err=std_err,
        dof=dof,
        converged=optimum.converged,
    )
    return model, WarmStart(optimum.coef, likelihood.dispersion)


def _without_silent_levels(likelihood: Likelihood, silent: list[Array]) -> Likelihood:
    """Give no weight to a control's levels that have no engagement, as their own effect would."""
    pairs = zip(likelihood.design.controls, silent, strict=True)
    dropped = [is_silent.take(control.codes) for control, is_silent in pairs if is_silent.any()]
    if not dropped:
        return likelihood
    return replace(likelihood, weights=likelihood.weigh(1.0 - np.any(dropped, axis=0)))


def _centred_effects(
    likelihood: Likelihood, coef: Array, silent: list[Array]
) -> tuple[Array, list[Array]]:
    design, trials = likelihood.design, likelihood.weigh(likelihood.trials)
    intercept = coef[: design.n_bins] - coef[design.dense_content] @ design.centres
    typical_rate = likelihood.weigh(likelihood.counts).sum() / trials.sum()
    controls = []
    for control, is_silent in zip(design.controls, silent, strict=True):
        effects = coef[control.place] if control.is_wide else np.append(0, coef[control.place])
        exposure = np.bincount(control.codes, trials, control.n_levels)
        mean = np.average(effects, weights=exposure * ~is_silent)
        intercept = intercept + mean
        # A silent level has no finite effect, so it is predicted at most half an event in all.
        controls.append(np.where(is_silent, -np.log1p(2 * exposure * typical_rate), effects - mean))
    return intercept, controls
