"""Fitting one bin."""

from functools import partial
from typing import NamedTuple

import numpy as np

from skherd._base.groups import is_constant_within, one_row_each
from skherd._base.parts import Parts
from skherd._base.summary import Estimates
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters
from skherd.reach.calibration import FittedRows, calibrate
from skherd.reach.errors import Leverage, error_sums
from skherd.reach.model import COUNT_FAMILIES, LOG_FAMILIES, BinModel, log_scale, response
from skherd.reach.new_pages import NewPages
from skherd.reach.panel import Panel
from skherd.reach.pygam_solver import p_spline, solve_with_pygam
from skherd.reach.result import BinFit
from skherd.reach.separation import finite_levels, fit_separated
from skherd.reach.smoothing import gcv_score
from skherd.reach.solver import BinRegression, BinSolver, least_squares, solve, solve_parts
from skherd.reach.spline import Smooth, natural_spline
from skherd.reach.within_pages import BinRows, UnitBasis, WithinPages


class BinSettings(NamedTuple):
    """What every bin of one fit shares. No ``smoothing`` means that GCV chooses it."""

    family: str
    n_knots: int
    smoothing: float | None
    monotonic: bool
    use_pygam: bool

    def smooth(self, panels: Parts[Panel], bin_number: int) -> Smooth | None:
        """Return a bin's spline basis, or ``None`` if page effects absorb its audience."""
        found = panels.collect(partial(_audiences, bin_number))
        distinct, pages, sizes, varies = map(np.hstack, zip(*found, strict=True))
        if not len(pages) or (not varies.any() and is_constant_within(sizes, pages)):
            return None
        return (p_spline if self.use_pygam else natural_spline)(distinct, self.n_knots)


def _audiences(bin_number: int, panel: Panel) -> tuple[Array, Array, Array, bool]:
    """Return a part's distinct audiences, its pages with one each, and whether any has more."""
    audience, page = panel.audience(bin_number), panel.units.page
    if audience is None:
        return np.empty(0), page[:0], np.empty(0), False
    units, pages = one_row_each(page), np.flatnonzero(np.bincount(page))
    varies = not is_constant_within(audience, page, units)
    return np.unique(audience), pages, audience[units[pages]], varies


class SharedRows(NamedTuple):
    """What a part gives all bins. ``leverages`` are there if they are the same in all, and kept."""

    data: WithinPages
    impressions: list[Array]
    age: Array
    clusters: Clusters
    leverages: list[Leverage] | None


class Bin(NamedTuple):
    """The bin with the number ``d``. ``data`` is any part's, for what they all share."""

    d: int
    data: WithinPages
    parts: Parts[SharedRows]
    smooth: Smooth | None
    settings: BinSettings

    def rows(self) -> Parts[BinRows]:
        """Evaluate the spline's basis, which may be empty, and the response."""
        d, smooth, family = self.d, self.smooth, self.settings.family

        def with_basis(part: SharedRows) -> BinRows:
            n_units, n_pages = len(part.data.unit_weight), len(part.data.page_weight)
            basis = UnitBasis(np.empty((n_units, 0)), np.empty((0, 0)), np.empty((n_pages, 0)))
            if smooth is not None and (audience := part.data.panel.audience(d)) is not None:
                basis = UnitBasis(smooth.basis(audience), smooth.root, np.zeros(1))
            return BinRows(part.data, basis, response(family, part.impressions[d]))

        return self.parts.map(with_basis)

    def regress(self) -> Parts[BinRegression]:
        """Estimate the coefficients."""
        d, data, _, smooth, (family, _, smoothing, monotonic, use_pygam) = self
        rows = self.rows()
        solver: BinSolver = solve
        if use_pygam and smooth is not None and (audience := data.panel.audience(d)) is not None:
            solver = partial(solve_with_pygam, smooth.basis, audience, monotonic)
        if family in COUNT_FAMILIES:
            theta = np.inf if family == "poisson" else 1.0
            return Parts([fit_separated(solver, rows.whole(), smoothing, theta)])
        if solver is solve:
            root = np.empty((0, 0)) if smooth is None else smooth.root
            solution, rows = solve_parts(data, root, rows, smoothing)
        else:
            solution = solver(rows.whole(), smoothing, 0.0)
        return rows.map(partial(least_squares, solution))

    def complete(self, fits: Parts[BinRegression], has_errors: bool) -> BinFit:
        """Add to a regression its errors, its calibration and its model of new pages."""
        d, data, parts, smooth, (family, _, _, monotonic, _) = self
        fit = fits.first()
        deviance, null_deviance, impressions, audience = parts.sum(partial(_totals, d), fits)
        levels, terms, spline, *_ = fit.solution
        is_present, calibration, is_calibrated = data.page_weight > 0, None, True
        if family in COUNT_FAMILIES:
            levels = finite_levels(fit, data, parts.whole().impressions[d])
        else:
            fitted = parts.map(partial(_fitted_rows, d, family), fits)
            calibration, is_calibrated = calibrate(fitted, data.panel.n_ages, monotonic)
        sizes = None if audience is None else audience[is_present]
        new_pages = NewPages.fit(levels[is_present], sizes, monotonic, log=family in LOG_FAMILIES)

        pages = np.where(is_present, fit.solution.levels - fit.basis.by_page @ spline.coef, np.nan)
        basis = smooth and smooth.basis._replace(in_counts=family not in LOG_FAMILIES)
        effects, covariance = Estimates.without_errors(terms), np.nan * spline.inverse
        if has_errors:
            shifts, scale = parts.sum(lambda p, own: error_sums(own, p.clusters, p.leverages), fits)
            effects = Estimates(terms, *shifts.errors(), effects.bias)
            # The spline's ends often rest on one page, where a sandwich would be far too narrow.
            # So the clusters set only the scale of its covariance, and the model sets the shape.
            covariance = spline.inverse * scale / max(spline.edf - fit.data.rank, 1)
        limits = np.where(data.identified, fit.limits, np.nan)
        std_err = np.where(limits == 0, effects.std_err, np.inf)
        shares = data.page_weight / data.n_rows
        return BinFit(
            BinModel(family, pages, basis, spline.coef, terms, calibration, new_pages),
            effects._replace(coef=terms + limits, std_err=std_err),
            spline_centre=shares @ fit.basis.by_page,
            spline_covariance=covariance,
            audience=np.nan if sizes is None else float(shares[is_present] @ sizes),
            impressions=float(impressions / data.n_rows),
            gcv=float(gcv_score(deviance, spline.edf, data.n_rows)),
            edf=float(spline.edf),
            r2=float(1 - deviance / null_deviance) if null_deviance > 1e-9 else np.nan,
            smoothing=float(spline.smoothing),
            theta=fit.theta if fit.theta < np.inf else np.nan,
            converged=bool(fit.solution.converged and is_calibrated),
        )


def _totals(
    d: int, part: SharedRows, fit: BinRegression
) -> tuple[float, float, float, Array | None]:
    shown, audience = part.data.weigh(part.impressions[d]), part.data.panel.audience(d)
    by_page = None if audience is None else part.data.unit_mean @ audience
    return fit.deviance, fit.null_deviance, np.sum(shown, dtype=float), by_page


def _fitted_rows(d: int, family: str, part: SharedRows, fit: BinRegression) -> FittedRows:
    return FittedRows(log_scale(family, fit.link), part.impressions[d], part.age, part.data.weights)
