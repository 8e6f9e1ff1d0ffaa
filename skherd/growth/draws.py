"""Coefficients drawn in proportion to how well they fit, so that forecasts hold their uncertainty.

With many steps the likelihood is normal around the fit. With few it is far from that: a thread that
slows in the evening may be ending, or its readers may be going to bed. Draws from the prior are
then tempered into the posterior by sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006).

The classic fit's prior is flat in ``s``, so it would expect every young thread to be half over.
Forecasts take ``log a``, ``log q`` and ``logit s`` as normal instead.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit, softmax

from skherd._base.arrays import blocks
from skherd._base.typing import Array
from skherd.growth.curves import Classic
from skherd.growth.model import GrowthModel, log_chance
from skherd.growth.result import GrowthFit
from skherd.growth.steps import Observed

_PARTICLES = 1000
_PROPOSALS = 50_000
_CLASSIC_MEAN, _CLASSIC_SPREAD = np.c_[[0, -1, -2]], np.c_[[3, 2, 2.5]]


def draw_coefficients(fit: GrowthFit, n_draws: int, rng: np.random.Generator) -> Array:
    """Return a column of coefficients for each draw."""
    model, centre = fit.model, fit.coef[:, None]
    if fit.uncertainty is None:
        return centre.repeat(n_draws, axis=1)
    if fit.few_steps is not None:
        coef = _tempered_draws(model, fit.few_steps, rng)
        return coef[:, rng.permutation(max(n_draws, _PARTICLES))[:n_draws] % _PARTICLES]
    root = fit.uncertainty.root
    if isinstance(model.law, Classic):
        coef = centre + _normal_draws(root, _PROPOSALS, rng)
        coef[1], coef[2], weights = _bend_classic(model.law, fit.coef, coef)
        return coef[:, rng.choice(_PROPOSALS, n_draws, p=weights)]
    # Data tell the curves' sum far better than its parts. Normal draws of the parts' logarithms
    # would leave that curved ridge and overstate the sum, so their shares are held within 15%.
    seen = model.split(root).growth.reshape(4, model.law.n_knots, -1)[:, : model.law.n_seen]
    shares = np.vstack(seen - seen.mean(axis=0)) / 0.15
    sizes, axes = np.linalg.eigh(shares.T @ shares)
    return centre + _normal_draws(root @ axes / np.sqrt(1 + sizes), n_draws, rng)


def _normal_draws(root: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Draw through the symmetric root, since eigenvectors' signs differ between processors."""
    axes, sizes, _ = np.linalg.svd(root, full_matrices=False)
    return axes * sizes @ axes.T @ rng.standard_normal((len(root), n_draws))


def _bend_classic(law: Classic, fit: Array, coef: Array) -> tuple[Array, Array, Array]:
    """Return ``q`` and ``s`` for normal draws, and their weights under the forecasts' prior.

    The rate is ``a + b X - c X^2``, for ``b = q - a s`` and ``c = q s``. The likelihood is normal
    in those, even where ``q`` and ``s`` trade off along a curve. So each draw gives ``b`` and ``c``
    to first order, which are solved for ``q`` and ``s``. The Jacobian of that is ``q + a s``.
    """
    level, q, s = coef[:3]
    a, fitted_a = (np.exp(x) * law.scales.span / law.scales.largest for x in (level, fit[0]))
    b = q - fitted_a * (s + fit[2] * (level - fit[0]))
    c = q * fit[2] + fit[1] * (s - fit[2])
    with np.errstate(invalid="ignore", divide="ignore"):  # draws beyond the bounds give NaN
        jacobian = np.sqrt(b * b + 4 * a * c)
        q, s = (jacobian + b) / 2, (jacobian - b) / (2 * a)
        gaps = np.array([level - law.prior.mean[0], np.log(q), logit(s)]) - _CLASSIC_MEAN
        density = -np.sum((gaps / _CLASSIC_SPREAD) ** 2, axis=0) / 2 - np.log(q * s * (1 - s))
        return q, s, softmax(np.where(np.isfinite(density), density - np.log(jacobian), -np.inf))


def _tempered_draws(model: GrowthModel, observed: Observed, rng: np.random.Generator) -> Array:
    parts = [observed.take(rows) for rows in blocks(len(observed.arrivals), 32)]
    prepared = [model.prepare(part.steps) for part in parts]

    def from_prior(white: Array) -> Array:
        coef = model.prior.mean[:, None] + model.prior.root @ white
        if isinstance(model.law, Classic):
            level, log_q, logit_s = _CLASSIC_MEAN + _CLASSIC_SPREAD * white[:3]
            coef[:3] = model.prior.mean[0] + level, np.exp(log_q), expit(logit_s)
        return coef

    def log_likelihood(white: Array) -> Array:
        with np.errstate(all="ignore"):
            coef = model.split(from_prior(white))
            value = sum(
                part.weights @ log_chance(part.arrivals, *model.distribution(coef, steps))
                for part, steps in zip(parts, prepared, strict=True)
            )
        return np.where(np.isfinite(value), value, -1e30)

    return from_prior(temper(log_likelihood, len(model.prior.mean), rng))


def temper(log_likelihood: Callable[[Array], Array], size: int, rng: np.random.Generator) -> Array:
    """Draw from a standard normal prior times a likelihood, whose power rises to one."""
    n, power, reach = _PARTICLES, 0.0, 0.5
    n_moves = max(4, 8000 // size**2)  # small models are cheap to move, and furthest from normal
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
        renewed = 0.0  # how many times over the moves have replaced the draws' variance
        for _ in range(n_moves):
            moved = np.sqrt(1 - reach**2) * white + reach * rng.standard_normal(white.shape)
            proposed = centre + root @ moved
            new = log_likelihood(proposed)
            squares = moved**2 - white**2 - proposed**2 + draws**2
            is_taken = power * (new - values) + squares.sum(axis=0) / 2 > -rng.exponential(size=n)
            draws, white = np.where(is_taken, proposed, draws), np.where(is_taken, moved, white)
            values = np.where(is_taken, new, values)
            reach = min(1.0, reach * np.exp(2 * (is_taken.mean() - 0.4)))
            if (renewed := renewed + is_taken.mean() * reach**2) > 2 + 12 * power:
                break
    return draws
