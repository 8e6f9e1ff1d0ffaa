"""Fitting a herding model, with the herding taken from a simpler one where that is less biased."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skherd._base.arrays import summing_matrix
from skherd._base.groups import combine, place_in_run
from skherd._base.typing import Array
from skherd.herding.covariates import RateDesign, RateTerm, chosen_cells, has_many_levels
from skherd.herding.model import States, softmax
from skherd.herding.result import CovariateFit
from skherd.herding.search import Guess, Search

_MAX_SHARES = 8
_PRIOR_EVENTS = 5


class Solution(NamedTuple):
    """A search and its best parameters. ``pooled`` is the fit that gave the herding, if another."""

    search: Search
    best: Guess
    pooled: "Solution | None" = None


def solve(
    states: States, design: RateDesign, model: str, epsilon: str | Array, copies: Array | None
) -> Solution:
    """Fit a model, with epsilon "per_class", "shared" or held at the given values.

    Where levels have options of their own, or a further category has many levels, the herding is
    estimated first, in a model with fewer unknowns, and then held.
    """
    states, rates = states.take(states.weight > 0), None
    herding = 0.0 if model == "random" else None
    if model != "random" and not isinstance(epsilon, str):
        mean_pull = np.average(states.everyone, weights=states.weight)
        rates, herding = epsilon / epsilon.sum(), np.log1p((mean_pull or 1) / epsilon.sum())
    elif model != "random" and epsilon == "shared":
        rates = np.full(design.n_classes, 1 / design.n_classes)
    search = Search(states, design, rates, copies)
    if herding is not None or (own := _with_own_options(_cross_fitted(search, rates))) is search:
        return Solution(search, search.climb(herding))
    pooled = own.climb(None)
    best = search.climb(pooled.herding)
    best = best._replace(converged=best.converged and pooled.converged)
    return Solution(search, best, Solution(own, pooled))


def _cross_fitted(search: Search, rates: Array | None) -> Search:
    """Replace each further category of many levels by what its levels chose under other tastes.

    Effects that are fitted to an event's own choice take away from the herding, by more than
    Laplace's method can make up for exactly. These numbers know nothing of that choice.
    """
    states, design, copies = search.states, search.design, search.copies
    if not any(has_many_levels(part.term) for part in design.categories):
        return search
    pilot = Search(states, _with_shares(search, states.weight), rates, copies)
    strength = pilot.parameters(pilot.maximise(None, pilot.start, 1e-2)).strength
    # Copies must not count, or a day's shares would stand in for what was seen on the days before.
    base = search.shares[states.choice]
    fresh = states.weight * base / (base + strength * states.own)
    return Search(states, _with_shares(search, fresh), rates, copies)


def _with_shares(search: Search, weight: Array) -> RateDesign:
    """Give such a category the commonest classes' weighted shares, less their usual ones."""
    states, design = search.states, search.design
    matrix, usual = sparse.csc_array(design.matrix), search.shares
    common = np.argsort(-usual, kind="stable")[: min(_MAX_SHARES, len(usual) - 1)]
    excess = (weight * ((states.choice == k) - usual[k]) for k in common)
    by_pattern = summing_matrix(states.pattern, matrix.shape[0])
    sums = np.column_stack([by_pattern @ own for own in (weight, *excess)])

    def within(codes: Array) -> Array:
        return (summing_matrix(codes, codes.max() + 1) @ sums)[codes]

    columns, covariates, width = [matrix[:, :1]], [], 1
    for i, (term, rows, *_) in enumerate(design.covariates):
        own = matrix[:, rows]
        if i != design.taste and has_many_levels(term):
            elsewhere = within(term.values) - within(combine(term.values, design.levels))
            own = sparse.csc_array(elsewhere[:, 1:] / (elsewhere[:, :1] + _PRIOR_EVENTS))
            term = term._replace(levels=None)
        columns.append(own)
        covariates.append(RateTerm(term, slice(width, width := width + own.shape[1])))
    return design._replace(matrix=sparse.hstack(columns, format="csr"), covariates=covariates)


class _Places(NamedTuple):
    """Each state's class, once those that only one owner chose come after the shared ones."""

    choice: Array
    is_shared: Array
    n_classes: int

    @classmethod
    def of(cls, owner: Array, choice: Array, n_classes: int) -> "_Places":
        """Give each owner as many places of its own as the most that any uses."""
        cell, owners, classes = chosen_cells(owner, choice, n_classes)
        is_shared = np.bincount(classes, minlength=n_classes) > 1
        recoded, is_own = np.cumsum(is_shared)[classes] - 1, ~is_shared[classes]
        recoded[is_own] = np.count_nonzero(is_shared) + place_in_run(owners[is_own])
        return cls(recoded[cell], is_shared, int(recoded.max()) + 1)


def _with_own_options(search: Search) -> Search:
    """Let the classes that only one owner chose share places, if that leaves fewer classes.

    Tastes over all classes expect new ones to keep coming, and take their absence for copying. Here
    an owner's options are all alike beforehand. The owners are the levels that have tastes, or else
    questions that several of them ask: another category, or levels that common choices link.
    """
    states, design = search.states, search.design
    if search.n_levels < 2:
        return search
    level = design.levels[states.pattern]
    links = sparse.csr_array((states.weight, (level, states.choice)))
    linked = connected_components(sparse.block_array([[None, links], [links.T, None]]))[1][level]
    places = _Places.of(level, states.choice, design.n_classes)
    for owner in (linked, *(part.term.values[states.pattern] for part in design.categories)):
        found = _Places.of(owner.astype(np.intp), states.choice, design.n_classes)
        places = found if 2 * found.n_classes <= places.n_classes else places
    chosen, is_shared = np.bincount(states.choice, minlength=design.n_classes) > 0, places.is_shared
    if places.n_classes == np.count_nonzero(chosen):
        return search
    rates, n_shared = softmax(search.start.coef[0]), np.count_nonzero(is_shared)
    n_own = places.n_classes - n_shared
    rates = np.append(rates[is_shared], np.full(n_own, rates[chosen & ~is_shared].sum() / n_own))
    design = design._replace(n_classes=places.n_classes)
    own = Search(states._replace(choice=places.choice), design, rates, search.copies)
    own.free[0], own.free[:, n_shared:] = search.free[0, 0], False
    return own


def read_off(search: Search, at: Guess, positions: list[int]) -> tuple[Array, list[CovariateFit]]:
    """Return the intercept and each covariate's effects, in the columns' own units."""
    design, fits = search.design, []
    coef = at.coef - at.coef.mean(axis=1, keepdims=True)
    intercept = coef[0]
    for i, (position, part) in enumerate(zip(positions, design.covariates, strict=True)):
        if i == design.taste:
            _, _, cells, effects = search.likelihood.rates(search.parameters(at))
        else:
            effects = coef[part.rows].ravel() / part.deviation
            cells = np.arange(len(effects))
            intercept = intercept - part.mean * effects[: design.n_classes]
        fits.append(CovariateFit(position, part.term.levels, cells, effects))
    return intercept, fits
