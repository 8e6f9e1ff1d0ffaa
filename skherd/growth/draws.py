"""Coefficients drawn in proportion to how well they fit, so that forecasts hold their uncertainty.

With many steps they are normal around the fit. With few they are far from it: a thread that slows
in the evening may be ending, or its readers may be going to bed. Draws from the prior are then
tempered into the posterior by sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006).
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from skherd._base.typing import Array
from skherd.growth.model import GrowthModel, log_chance
from skherd.growth.result import GrowthFit
from skherd.growth.solver import Observed

_PARTICLES = 1000


def draw_coefficients(fit: GrowthFit, n_draws: int, rng: np.random.Generator) -> Array:
    """Return a column of coefficients for each draw."""
    if fit.uncertainty is None:
        return fit.coef[:, None].repeat(n_draws, axis=1)
    if fit.few_steps is None:
        return _normal_draws(fit.model, fit.coef, fit.uncertainty.root, n_draws, rng)
    coef = _posterior_draws(fit.model, fit.few_steps, rng)
    return coef[:, rng.permutation(max(n_draws, _PARTICLES))[:n_draws] % _PARTICLES]


def _normal_draws(
    model: GrowthModel, centre: Array, root: Array, n_draws: int, rng: np.random.Generator
) -> Array:
    """Draw until enough lie within the bounds, which hold the centre."""
    growth, prior = model.split(root).growth, model.prior
    sizes, axes = np.linalg.eigh(growth.T @ model.law.steadying() @ growth)
    root, kept = root @ axes / np.sqrt(1 + sizes), np.zeros((0, len(centre)))
    while len(kept) < n_draws:
        coef = centre + rng.standard_normal((n_draws, root.shape[1])) @ root.T
        kept = np.vstack([kept, coef[((prior.low <= coef) & (coef <= prior.high)).all(axis=1)]])
    return kept[:n_draws].T


def _posterior_draws(model: GrowthModel, observed: Observed, rng: np.random.Generator) -> Array:
    steps = model.prepare(observed.steps)

    def log_likelihood(white: Array) -> Array:
        with np.errstate(all="ignore"):
            mean, alpha = model.distribution(model.split(model.prior_draws(white)), steps)
            value = observed.weights @ log_chance(observed.arrivals, mean, alpha)
        return np.where(np.isfinite(value), value, -1e30)

    return model.prior_draws(temper(log_likelihood, len(model.prior.mean), rng))


def temper(log_likelihood: Callable[[Array], Array], size: int, rng: np.random.Generator) -> Array:
    """Draw from a standard normal prior times a likelihood, whose power rises to one."""
    n, power, reach = _PARTICLES, 0.0, 0.5
    n_moves = max(4, 160 // size)  # small models are cheap to move, and furthest from normal
    draws = rng.standard_normal((size, n))
    values = log_likelihood(draws)
    while power < 1:
        rise = 1 - power
        while (weights := softmax(rise * values)) @ weights > 2 / n:  # keep half the draws in play
            rise *= 0.7
        power = 1 if rise == 1 - power else power + rise
        chosen = np.searchsorted(weights.cumsum(), (np.arange(n) + rng.random()) / n).clip(0, n - 1)
        draws, values = draws[:, chosen], values[chosen]
        # Crank-Nicolson moves, which would leave a normal fit to the draws as it is.
        centre, root = draws.mean(axis=1, keepdims=True), np.linalg.cholesky(np.cov(draws))
        white = np.linalg.inv(root) @ (draws - centre)
        for _ in range(n_moves):
            moved = np.sqrt(1 - reach**2) * white + reach * rng.standard_normal(white.shape)
            proposed = centre + root @ moved
            new = log_likelihood(proposed)
            squares = moved**2 - white**2 - proposed**2 + draws**2
            is_taken = power * (new - values) + squares.sum(axis=0) / 2 > -rng.exponential(size=n)
            draws, white = np.where(is_taken, proposed, draws), np.where(is_taken, moved, white)
            values = np.where(is_taken, new, values)
            reach = min(1.0, reach * np.exp(2 * (is_taken.mean() - 0.3)))
    return draws
