"""Fitting one bin."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from skherd._clusters import Clusters
from skherd._columns.terms import Term
from skherd._groups import is_constant_within, one_row_each
from skherd._typing import Array
from skherd.reach.calibration import Calibration, calibrate
from skherd.reach.errors import jackknife_factors, rest_on_one_cluster, robust_errors
from skherd.reach.families import COUNT_FAMILIES, FamilyFit, Solver, fit_family, log_scale
from skherd.reach.new_pages import NewPages, fit_new_pages
from skherd.reach.panel import Panel
from skherd.reach.pygam_solver import p_spline, solve_with_pygam
from skherd.reach.smoothing import gcv_score
from skherd.reach.solver import Spline, Weighted, solve
from skherd.reach.spline import (
    Curve,
    Smooth,
    evaluate,
    natural_spline,
)


class Settings(NamedTuple):
    """What every bin of one fit shares."""

    family: str
    n_knots: int
    smoothing: float | None
    monotonic: bool
    use_pygam: bool
    n_ages: int


class BinModel(TypedDict):
    """One bin's fit, as it is saved.

    A page without training rows has an effect of NaN. ``terms`` are finite, and predict. What is
    reported is ``terms + limits``, where a term without a finite estimate has -inf, inf or NaN.
    """

    pages: Array
    terms: Array
    limits: Array
    basis: Curve | None
    spline: Array
    spline_centre: Array
    spline_covariance: Array
    new_pages: NewPages
    calibration: Calibration | None
    std_err: Array
    dof: Array
    audience: float
    impressions: float
    gcv: float
    edf: float
    r2: float
    smoothing: float
    theta: float
    converged: bool


class Inference(NamedTuple):
    """The clusters, the terms that rest on one, and jackknife factors if all bins share them."""

    clusters: Clusters
    terms: Sequence[Term]
    single: Array
    factors: Array | None


def choose_smooth(panel: Panel, bin_number: int, settings: Settings) -> Smooth | None:
    """Return a bin's spline basis, or ``None`` if page effects absorb its audience."""
    audience, page = panel.audience(bin_number), panel.units.page
    if audience is None or is_constant_within(audience, page, one_row_each(page)):
        return None
    return (p_spline if settings.use_pygam else natural_spline)(audience, settings.n_knots)


def spline_at(data: Weighted, audience: Array | None, smooth: Smooth | None) -> Spline:
    """Evaluate a bin's basis, which may be empty, at the units."""
    if smooth is None or audience is None:
        return Spline(
            *(np.empty((n, 0)) for n in (len(data.unit_weight), 0, len(data.page_weight)))
        )
    return Spline(evaluate(smooth.basis, audience), smooth.root, np.zeros(1))


def solve_bin(
    data: Weighted, audience: Array | None, smooth: Smooth | None, y: Array, settings: Settings
) -> FamilyFit:
    """Fit one bin's regression."""
    solver: Solver = solve
    if settings.use_pygam and smooth is not None and audience is not None:
        solver = partial(solve_with_pygam, smooth.basis, audience, settings.monotonic)
    return fit_family(
        settings.family, solver, data, spline_at(data, audience, smooth), y, settings.smoothing
    )


def complete_bin(
    fit: FamilyFit,
    data: Weighted,
    audience: Array | None,
    smooth: Smooth | None,
    y: Array,
    age: Array,
    settings: Settings,
    inference: Inference | None,
) -> BinModel:
    """Add to a regression its calibration, its errors and its model of new pages."""
    calibration, is_calibrated = None, True
    if settings.family not in COUNT_FAMILIES:
        scale = log_scale(settings.family, fit.link)
        calibration, is_calibrated = calibrate(
            scale, y, age, settings.n_ages, data.weights, settings.monotonic
        )
    std_err, dof, covariance = _errors(fit, inference)
    limits = np.where(data.identified, fit.separation.limits if fit.separation else 0, np.nan)
    n_rows, smoothed = data.page_weight.sum(), fit.solution.spline
    pages = fit.solution.levels - fit.spline.by_page @ smoothed.coef
    return BinModel(
        pages=np.where(data.page_weight > 0, pages, np.nan),
        terms=fit.solution.terms,
        limits=limits,
        basis=None if smooth is None else smooth.basis,
        spline=smoothed.coef,
        spline_centre=data.page_weight @ fit.spline.by_page / n_rows,
        spline_covariance=covariance,
        new_pages=_new_pages(data, audience, fit, settings),
        calibration=calibration,
        std_err=np.where(limits == 0, std_err, np.inf),
        dof=dof,
        audience=np.nan if audience is None else float(data.unit_weight @ audience / n_rows),
        impressions=float(np.sum(data.weigh(y), dtype=float) / n_rows),
        gcv=float(gcv_score(fit.deviance, smoothed.edf, n_rows)),
        edf=float(smoothed.edf),
        r2=float(1 - fit.deviance / fit.null_deviance) if fit.null_deviance > 1e-9 else np.nan,
        smoothing=float(smoothed.smoothing),
        theta=fit.theta,
        converged=bool(fit.converged and fit.solution.converged and is_calibrated),
    )


def _errors(fit: FamilyFit, inference: Inference | None) -> tuple[Array, Array, Array]:
    if inference is None:
        unknown, k = np.full(len(fit.solution.terms), np.nan), len(fit.solution.spline.coef)
        return unknown, unknown, np.full((k, k), np.nan)
    clusters, terms, single, factors = inference
    std_err, dof, covariance = robust_errors(
        fit, clusters, jackknife_factors(fit.data, clusters) if factors is None else factors
    )
    if fit.separation and fit.separation.cells.any() and not fit.separation.cells.all():
        single = rest_on_one_cluster(fit.data.panel, terms, clusters, ~fit.separation.cells)
    return np.where(single, np.inf, std_err), dof, covariance


def _new_pages(
    data: Weighted, audience: Array | None, fit: FamilyFit, settings: Settings
) -> NewPages:
    solution, present = fit.solution, data.page_weight > 0
    levels = solution.levels
    if fit.separation and fit.separation.cells.any():
        # A page with only zeros has no finite level; count it half an impression in all.
        is_shown, cells = fit.separation.rest.page_weight > 0, data.panel.cells
        expected = np.bincount(cells.page, cells.total(data.weigh(np.exp(fit.link))), len(levels))
        raised = levels + np.log(0.5 / np.where(present, expected, 1))
        # If all its posts are of a kind that is never shown, that says nothing against the page.
        typical = levels[is_shown].mean() if is_shown.any() else np.inf
        levels = np.where(is_shown, levels, np.minimum(raised, typical))
    sizes = None if audience is None else (data.unit_mean @ audience)[present]
    return fit_new_pages(levels[present], sizes, settings.monotonic, settings.family != "gaussian")
