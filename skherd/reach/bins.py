"""Fitting one bin."""

from functools import partial
from typing import NamedTuple

import numpy as np

from skherd._groups import is_constant_within, one_row_each
from skherd._summary import Estimates
from skherd._typing import Array
from skherd.reach.calibration import calibrate
from skherd.reach.model import COUNT_FAMILIES, BinModel, log_scale, response
from skherd.reach.new_pages import NewPages
from skherd.reach.panel import Panel
from skherd.reach.pygam_solver import p_spline, solve_with_pygam
from skherd.reach.result import BinFit
from skherd.reach.separation import finite_levels, fit_separated
from skherd.reach.smoothing import gcv_score
from skherd.reach.solver import BinRegression, Solver, UnitBasis, WithinPages, least_squares, solve
from skherd.reach.spline import Smooth, natural_spline


class BinSettings(NamedTuple):
    """What every bin of one fit shares. No ``smoothing`` means that GCV chooses it."""

    family: str
    n_knots: int
    smoothing: float | None
    monotonic: bool
    use_pygam: bool

    def smooth(self, panel: Panel, bin_number: int) -> Smooth | None:
        """Return a bin's spline basis, or ``None`` if page effects absorb its audience."""
        audience, page = panel.audience(bin_number), panel.units.page
        if audience is None or is_constant_within(audience, page, one_row_each(page)):
            return None
        return (p_spline if self.use_pygam else natural_spline)(audience, self.n_knots)


class Bin(NamedTuple):
    """One bin's impressions ``y`` in each row, and its audience in each unit."""

    data: WithinPages
    y: Array
    audience: Array | None
    smooth: Smooth | None
    settings: BinSettings

    def basis(self) -> UnitBasis:
        """Evaluate the spline's basis, which may be empty, at the units."""
        if self.smooth is None or self.audience is None:
            n_units, n_pages = len(self.data.unit_weight), len(self.data.page_weight)
            return UnitBasis(np.empty((n_units, 0)), np.empty((0, 0)), np.empty((n_pages, 0)))
        return UnitBasis(self.smooth.basis(self.audience), self.smooth.root, np.zeros(1))

    def regress(self) -> BinRegression:
        """Estimate the coefficients."""
        data, y, audience, smooth, (family, _, smoothing, monotonic, use_pygam) = self
        solver: Solver = solve
        if use_pygam and smooth is not None and audience is not None:
            solver = partial(solve_with_pygam, smooth.basis, audience, monotonic)
        if family in COUNT_FAMILIES:
            theta = np.inf if family == "poisson" else 1.0
            return fit_separated(solver, data, self.basis(), y.astype(float), smoothing, theta)
        return least_squares(solver, data, self.basis(), response(family, y), smoothing)

    def complete(self, fit: BinRegression, age: Array, errors: tuple[Estimates, Array]) -> BinFit:
        """Add to a regression its calibration and its model of new pages."""
        data, y, audience, smooth, (family, _, _, monotonic, _) = self
        spline, levels = fit.solution.spline, fit.solution.levels
        is_present, calibration, is_calibrated = data.page_weight > 0, None, True
        if family in COUNT_FAMILIES:
            levels = finite_levels(fit, data, y)
        else:
            f, n_ages = log_scale(family, fit.link), data.panel.n_ages
            calibration, is_calibrated = calibrate(f, y, age, n_ages, data.weights, monotonic)
        sizes = None if audience is None else (data.unit_mean @ audience)[is_present]
        new_pages = NewPages.fit(levels[is_present], sizes, monotonic, log=family != "gaussian")

        pages = np.where(is_present, fit.solution.levels - fit.basis.by_page @ spline.coef, np.nan)
        basis, terms = None if smooth is None else smooth.basis, fit.solution.terms
        (effects, covariance), limits = errors, np.where(data.identified, fit.limits, np.nan)
        std_err = np.where(limits == 0, effects.std_err, np.inf)
        shares = data.page_weight / data.n_rows
        return BinFit(
            BinModel(family, pages, basis, spline.coef, terms, calibration, new_pages),
            effects._replace(coef=terms + limits, std_err=std_err),
            spline_centre=shares @ fit.basis.by_page,
            spline_covariance=covariance,
            audience=np.nan if sizes is None else float(shares[is_present] @ sizes),
            impressions=float(np.sum(data.weigh(y), dtype=float) / data.n_rows),
            gcv=float(gcv_score(fit.deviance, spline.edf, data.n_rows)),
            edf=float(spline.edf),
            r2=float(1 - fit.deviance / fit.null_deviance) if fit.null_deviance > 1e-9 else np.nan,
            smoothing=float(spline.smoothing),
            theta=fit.theta if fit.theta < np.inf else np.nan,
            converged=bool(fit.solution.converged and is_calibrated),
        )
