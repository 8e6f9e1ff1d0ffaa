"""From a table of steps to a fit."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.arrays import max_by
from skherd._base.checks import FitFailed, warn
from skherd._base.groups import stable_order
from skherd._base.typing import Array, ColumnSpec
from skherd._tables.clusters import Clusters
from skherd._tables.labels import read_labels
from skherd._tables.sample import Sample
from skherd.growth.covariates import Covariate, covariate_matrix, learn_covariates
from skherd.growth.curves import Scales
from skherd.growth.cycle import MAX_HARMONICS
from skherd.growth.inference import GroupSums, cycle_band, sum_groups
from skherd.growth.model import GrowthLayout, GrowthModel
from skherd.growth.result import GrowthFit
from skherd.growth.solver import GrowthPosterior
from skherd.growth.steps import Observed, Steps, read_arrivals, read_steps, step_column

_MAX_GROUPS = 200
_FEW_STEPS = 200  # beyond these, normal draws give the forecasts of tempered ones


class GrowthTraining(NamedTuple):
    """The steps that have some width, sorted by jackknife group, and the bootstrap's clusters."""

    observed: Observed
    threads: Array
    groups: Array
    clusters: Clusters
    covariates: list[Covariate]


def read_training(sample: Sample, spec: ColumnSpec) -> GrowthTraining:
    """Read the steps, with the covariates that ``spec`` names."""
    table, arrivals = sample.table, read_arrivals(sample)
    covariates = learn_covariates(table, spec, arrivals, sample.weights)
    steps = read_steps(table, covariate_matrix(table, covariates))
    rows = np.flatnonzero(steps.width)
    if not arrivals[rows].any():
        raise FitFailed("Nothing arrived after the threads began. Count for longer, with until=.")
    threads = read_labels(step_column(table.take(rows), "thread")).codes
    # Threads, or one thread's steps, are dealt into groups like cards.
    groups = (threads if threads.any() else pd.factorize(steps.age[rows], True)[0]) % _MAX_GROUPS
    order = stable_order(groups)
    rows, threads = rows[order], threads[order]
    observed = Observed(steps, arrivals, sample.all_weights()).take(rows)
    clusters = Clusters.of_rows(len(rows), observed.weights)
    if sample.groups is not None or threads.any():
        codes = threads if sample.groups is None else sample.groups.codes[rows]
        clusters = Clusters.of(pd.factorize(codes, sort=True)[0], "cluster")
    return GrowthTraining(observed, threads, groups[order], clusters, covariates)


def fit_growth(training: GrowthTraining, law: str, harmonics: int) -> GrowthFit:
    """Fit a model, with its errors."""
    steps, arrivals, weights = observed = training.observed
    has_clock = not np.isnan(steps.clock).all()
    if harmonics and not has_clock:
        harmonics = 0
        warn(
            "The times were numbers or durations, which do not tell the hour of the day, so no "
            "daily cycle is fitted. Pass cycle=0, or count datetimes: pd.to_datetime(..., unit=)."
        )
    ladder = _ladder(steps)
    span = float((steps.age + steps.width).max())
    log_widths = np.log1p(steps.width / (steps.age + ladder[1]))
    typical = float(weights @ arrivals / (weights @ log_widths) * np.log1p(span / ladder[1]))
    scales = Scales(float(ladder[1]), span, float((steps.seen + arrivals).max()), typical)
    layout = GrowthLayout(law, scales, harmonics, steps.covariates.shape[1])
    model = GrowthModel(layout)
    posterior = GrowthPosterior(model, observed)
    coef, _, _, converged = posterior.maximise()

    # One pass serves the fit's errors and the cycle's band, which needs all the harmonics.
    full = GrowthModel(layout._replace(harmonics=MAX_HARMONICS * has_clock))
    is_omitted = np.zeros(len(full.prior.mean), dtype=bool)
    full.split(is_omitted).cycle[2 * harmonics :] = True
    own, padded = np.flatnonzero(~is_omitted), np.zeros(len(is_omitted))
    padded[own] = coef
    sums, value, luck = sum_groups(posterior, full, padded, training.groups, training.threads)
    own_sums = GroupSums(sums.gradients[:, own], sums.informations[:, own[:, None], own])
    return GrowthFit(
        layout,
        training.covariates,
        ladder,
        has_clock,
        coef,
        luck,
        value,
        converged,
        own_sums.leave_out(model.prior.precision, model.split(np.arange(len(own))).covariates),
        cycle_band(full, padded, sums, is_omitted),
        observed if len(arrivals) <= _FEW_STEPS else None,
    )


def refit_growth(fit: GrowthFit, observed: Observed) -> GrowthFit:
    """Fit the same model under other weights, without errors."""
    steps, arrivals, _ = observed = observed.take(np.flatnonzero(observed.weights))
    if not arrivals.any():
        raise FitFailed("Nothing arrived in the threads that were drawn.")
    scales = fit.layout.scales._replace(largest=float((steps.seen + arrivals).max()))
    model = GrowthModel(fit.layout._replace(scales=scales))
    best = GrowthPosterior(model, observed).maximise(fit.coef)
    if not best.converged:
        raise FitFailed("The fit did not converge.")
    return fit._replace(
        layout=model.layout,
        coef=best.coef,
        log_likelihood=best.point.value + model.prior.penalty(best.coef),
        uncertainty=None,
        cycle_band=np.nan * fit.cycle_band,
        few_steps=None,
    )


def _ladder(steps: Steps) -> Array:
    """Walk from age zero to the oldest, in steps as wide as the training steps are there."""
    codes, ages = pd.factorize(steps.age, sort=True)
    widths = max_by(codes, steps.width, len(ages))
    ladder, span = [0.0], (ages + widths).max()
    while (age := ladder[-1]) < span * (1 - 1e-9):
        ladder.append(age + max(np.interp(age, ages, widths), age / 100))
    return np.array(ladder)
