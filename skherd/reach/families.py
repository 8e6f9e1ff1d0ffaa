"""The four families, as one or several weighted runs of a least-squares solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skherd._groups import dot
from skherd._typing import Array
from skherd.reach.counts import Counts, mean_of
from skherd.reach.separation import Separation, separate
from skherd.reach.solver import Solution, Spline, Weighted, solve

FAMILIES = ["lognormal", "gaussian", "poisson", "negative_binomial"]
COUNT_FAMILIES = FAMILIES[2:]

MAX_ITERATIONS = 200
_SEARCHING_ITERATIONS = 30  # choosing the smoothing anew for ever can cycle
_MAX_HALVINGS = 40
_NEVER_SHOWN = -18.0  # stands in for the link of a separated row, so that predictions are finite

Solver = Callable[[Weighted, Spline, Array, float, float | None, float], Solution]


class FamilyFit(NamedTuple):
    """The last weighted solve, with its fit and its weighted working residuals."""

    solution: Solution
    data: Weighted
    spline: Spline
    link: Array
    residual: Array
    deviance: float
    null_deviance: float
    theta: float = np.nan
    converged: bool = True
    separation: Separation | None = None


def fit_family(
    family: str, solver: Solver, data: Weighted, spline: Spline, y: Array, smoothing: float | None
) -> FamilyFit:
    """Fit one bin's impressions."""
    if family in COUNT_FAMILIES:
        return _fit_counts(
            family == "negative_binomial", solver, data, spline, y.astype(float), smoothing
        )
    n_rows = data.page_weight.sum()
    response = linear_response(family, y)
    solution = solver(data, spline, response, n_rows, smoothing, 0.0)
    link = solution.link(data.panel, spline)
    weighted = data.weigh(response)
    spread = dot(weighted, response) - weighted.sum() ** 2 / n_rows
    error = np.subtract(response, link, out=response)
    residual = data.weigh(error)
    return FamilyFit(solution, data, spline, link, residual, dot(residual, error), spread)


def linear_response(family: str, y: Array) -> Array:
    """Return, as a new array, what a least-squares family fits."""
    return np.log1p(y, dtype=float) if family == "lognormal" else y.astype(float)


def log_scale(family: str, link: Array) -> Array:
    """Return a fit on the scale of log impressions."""
    return np.log1p(np.maximum(link, 0)) if family == "gaussian" else link


def _fit_counts(
    dispersed: bool,
    solver: Solver,
    prior: Weighted,
    spline: Spline,
    y: Array,
    smoothing: float | None,
) -> FamilyFit:
    """Fit the rows that are not separated, and then send those that are towards zero."""
    separation, n_rows = separate(prior, y), prior.page_weight.sum()
    if separation.cells.all():
        nothing = np.zeros(len(y))
        solution = solve(prior, spline, nothing, n_rows, smoothing, 0.0)
        fit = FamilyFit(solution, prior, spline, nothing, nothing, 0.0, 0.0)
    else:
        fit = _maximise(dispersed, solver, prior, separation.rest, spline, y, smoothing)
    if separation.cells.any():
        solution = _lowered(fit, separation)
        fit = fit._replace(solution=solution, link=solution.link(prior.panel, spline))
    return fit._replace(separation=separation)


def _maximise(
    dispersed: bool,
    solver: Solver,
    prior: Weighted,
    rest: Weighted,
    spline: Spline,
    y: Array,
    smoothing: float | None,
) -> FamilyFit:
    """Take Newton steps on the penalised deviance, each followed by one for theta."""
    counts, n_rows, panel = Counts(y, rest), prior.page_weight.sum(), prior.panel
    link, coef = np.log(y + 0.1), None
    mean, theta, converged = mean_of(link), 1.0 if dispersed else np.inf, False

    def solved(by: Solver, curvature: Array, smoothing: float | None) -> tuple[Solution, Weighted]:
        """Minimise the quadratic with this curvature that touches the deviance at ``link``."""
        weights, error = rest.weigh(curvature), counts.score(mean, theta) / curvature
        data, offset = Weighted(panel, weights), deviance - float((weights * error) @ error)
        data.rank = prior.rank  # an infinite effect uses up a degree of freedom too
        return by(data, spline, link + error, n_rows, smoothing, offset), data

    for iteration in range(MAX_ITERATIONS):
        deviance, chosen = counts.deviance(link, mean, theta), smoothing
        if dispersed and spline.within.size:
            # As in mgcv, degrees of freedom come from the expected curvature.
            expected = solved(solve, mean / (1 + mean / theta), smoothing)[0].spline
            chosen = expected.smoothing
        solution, data = solved(solver, counts.curvature(mean, theta), chosen)
        target, smoothed = solution.link(panel, spline), solution.spline
        is_still = data.weigh(target - link) @ (target - link) < 1e-12 * (deviance + n_rows)
        if coef is None or is_still:  # the start is no fit of the model, and so cannot be compared
            link, coef, mean = target, smoothed.coef, mean_of(target)
        else:
            root = np.sqrt(np.nan_to_num(smoothed.smoothing)) * spline.root
            start, end = _Point(link, coef, mean), (target, smoothed.coef)
            if (point := _descend(counts, theta, root, start, end, deviance, n_rows)) is None:
                break
            link, coef, mean = point
        previous, theta = theta, counts.better_theta(mean, theta) if dispersed else theta
        if converged := is_still and (not dispersed or abs(np.log(theta / previous)) < 1e-6):
            break
        if iteration == _SEARCHING_ITERATIONS and spline.within.size:
            smoothing = smoothed.smoothing

    mean = mean_of(target)
    if dispersed and spline.within.size:
        solution = solution._replace(spline=smoothed._replace(edf=expected.edf))
    flat = np.full(len(y), prior.weigh(y).sum() / n_rows)
    return FamilyFit(
        solution,
        data,
        spline,
        target,
        rest.weigh(counts.score(mean, theta)),
        counts.deviance(target, mean, theta),
        Counts(y, prior).deviance(np.log(flat), flat, theta),
        theta if dispersed else np.nan,
        converged,
    )


class _Point(NamedTuple):
    """The rows' links, the spline's coefficients, and the rows' means."""

    link: Array
    coef: Array
    mean: Array


def _descend(
    counts: Counts,
    theta: float,
    root: Array,
    start: _Point,
    end: tuple[Array, Array],
    deviance: float,
    n_rows: float,
) -> _Point | None:
    """Halve a step until the penalised deviance does not rise, or give up."""
    highest = deviance + np.sum((root @ start.coef) ** 2) + 1e-6 * (deviance + n_rows)
    link, coef = end
    for _ in range(_MAX_HALVINGS):
        mean = mean_of(link)
        if counts.deviance(link, mean, theta) + np.sum((root @ coef) ** 2) <= highest:
            return _Point(link, coef, mean)
        link, coef = (start.link + link) / 2, (start.coef + coef) / 2
    return None


def _lowered(fit: FamilyFit, separation: Separation) -> Solution:
    """Move the coefficients until every separated row's fit is next to nothing, and no other."""
    cells, rest, solution = fit.data.panel.cells, separation.rest, fit.solution
    rows = np.flatnonzero(separation.cells.take(cells.of_row))
    cell = cells.of_row.take(rows)
    page, slope = cells.page.take(cell), (rest.terms @ separation.direction).take(cell)
    excess, has_rest = fit.link.take(rows) - _NEVER_SHOWN, rest.page_weight.take(page) > 0
    distance = np.max(excess[has_rest] / -slope[has_rest], initial=0)
    step = distance * separation.direction
    # A page that is never shown has its own effect to lower it.
    highest = np.where(rest.page_weight > 0, 0, -np.inf)
    np.maximum.at(highest, page[~has_rest], (excess + distance * slope)[~has_rest])
    levels = solution.levels - rest.page_terms @ step - np.nan_to_num(highest, neginf=0)
    return solution._replace(levels=levels, terms=solution.terms + step)
