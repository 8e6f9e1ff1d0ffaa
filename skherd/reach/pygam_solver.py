"""pyGAM as the least-squares solver, for a spline that may never fall."""

import contextlib
import io
import threading
import warnings
from functools import reduce
from operator import add

import numpy as np

from skherd._base.checks import FitFailed, check_limit
from skherd._base.typing import Array
from skherd.reach.solver import BinSolution, solve
from skherd.reach.spline import Smooth, SplineCurve
from skherd.reach.within_pages import BinRows

_MAX_ENTRIES = 5 * 10**7
_MAX_COEFFICIENTS = 2000
_TOTAL_WEIGHT = 400.0

# pyGAM's prints are caught by swapping stdout, which all threads share.
_stdout_lock = threading.Lock()


def check_size(n_rows: int, n_coefficients: int) -> None:
    """Refuse a job whose dense design pyGAM could not hold."""
    cure = "Use solver='auto' without monotonic, or fewer pages."
    check_limit(
        n_coefficients, _MAX_COEFFICIENTS, "coefficients for pyGAM, one for each page", cure
    )
    what = f"entries in pyGAM's matrix of {n_rows:,} rows by {n_coefficients:,} coefficients"
    check_limit(n_rows * n_coefficients, _MAX_ENTRIES, what, cure)


def p_spline(audience: Array, n_knots: int) -> Smooth:
    """Build pyGAM's basis, less its first column, on the logarithm of the audience.

    pyGAM spaces its knots evenly, which suits only the logarithm of sizes this skewed.
    """
    n_splines = max(min(n_knots, len(np.unique(audience))), 4)
    breaks = np.linspace(np.log1p(audience.min()), np.log1p(audience.max()), n_splines - 2)
    uniform_cubic = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
    pieces = np.vstack([uniform_cubic @ np.eye(4, n_splines, i) for i in range(n_splines - 3)])
    root = np.diff(np.eye(n_splines), 2, axis=0)
    return Smooth(SplineCurve.of_pieces(breaks, pieces[:, 1:], log=True), root[:, 1:])


def solve_with_pygam(
    curve: SplineCurve,
    audience: Array,
    monotonic: bool,
    problem: BinRows,
    smoothing: float | None,
    offset: float,
) -> BinSolution:
    """Fit one response with pyGAM, at the smoothing that GCV picks without the constraint."""
    import pygam

    data, basis, response = problem
    free = solve(problem, smoothing, offset)
    panel = data.panel
    weights = data.weigh(np.ones(len(response)))
    rows = np.flatnonzero(weights)
    weights, response, cell = weights[rows], response[rows], panel.cells.of_row[rows]
    # pyGAM bins a factor's codes by width, so they may have no gaps.
    pages, page = np.unique(panel.cells.page[cell], return_inverse=True)
    columns = data.centred(cell)[:, data.kept]
    scales = np.abs(columns).max(axis=0)
    X = np.column_stack([np.log1p(audience).take(panel.units.of_row[rows]), page, columns / scales])

    # Its constraint and its ridge have fixed strengths. With a fixed total weight and spread, they
    # count the same whether rows are weighted or repeated.
    centre, unit = np.average(response, weights=weights), weights.sum() / _TOTAL_WEIGHT
    spread = np.sqrt(np.average((response - centre) ** 2, weights=weights)) or 1.0
    smooth = pygam.s(
        0,
        n_splines=basis.within.shape[1] + 1,
        lam=min(free.spline.smoothing / unit, 1e7),
        constraints="monotonic_inc" if monotonic else None,
        edge_knots=curve.breaks[[0, -1]],
    )
    others = [pygam.f(1, penalties=None) if len(pages) > 1 else pygam.l(1, penalties=None)]
    others += [pygam.l(j, penalties=None) for j in range(2, X.shape[1])]
    gam = pygam.LinearGAM(reduce(add, others, smooth), fit_intercept=False)
    with (
        _stdout_lock,
        contextlib.redirect_stdout(io.StringIO()),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # about p-values, which are not used
        try:
            gam.fit(X, (response - centre) / spread, weights=weights / unit)
        except (pygam.utils.OptimizationError, np.linalg.LinAlgError) as error:
            raise FitFailed(f"pyGAM failed ({error}). Try fewer knots or pages.") from error

    heights, _, slopes = np.split(gam.coef_ * spread, smooth.n_splines + np.array([0, len(pages)]))
    heights = np.maximum.accumulate(heights) if monotonic else heights  # its constraint is soft
    terms = np.zeros(len(free.terms))
    terms[data.kept] = slopes / scales
    spline = free.spline._replace(coef=heights[1:] - heights[0])
    # Unpenalised page effects leave each page's residuals with a mean of zero, whatever the rest.
    levels = free.levels - data.page_terms @ (terms - free.terms)
    converged = bool(gam.logs_["diffs"][-1] < gam.tol)
    return BinSolution(levels, terms, spline, free.spline_on_terms, converged)
