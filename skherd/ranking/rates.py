"""Each level's rate at the common mix, with its interval and its chance of being the best.

With ``share`` a bin's share of its group's impressions, and ``audience`` its log odds there::

    rate = sum over bins of share * expit(audience + level + level-by-bin + targeting * steering)
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from skherd._base.arrays import ratio, summing_matrix
from skherd._base.groups import combine, one_row_each
from skherd._base.typing import Array
from skherd.ranking.cells import PostBins
from skherd.ranking.model import AUDIENCE, MixedLogit
from skherd.ranking.spreads import N_SHARES, MixedFit

_DRAWS = 1024, 16_384
_DRAWN_NUMBERS = 4_000_000  # small tables can afford more draws


def estimate_rates(
    cells: PostBins, model: MixedLogit, posterior: MixedFit, rng: np.random.Generator
) -> dict[str, Array]:
    """Draw the levels' log odds from the posterior, and sum the draws up."""
    at_mode, slopes = linearise_rates(cells, model, posterior.mode, posterior.variances)
    n_draws = np.clip(_DRAWN_NUMBERS // (len(at_mode) + model.effects.shared.shape[1]), *_DRAWS)
    centre, parts = np.zeros(len(at_mode)), []
    for spreads, share in zip(posterior.spreads, posterior.shares, strict=True):
        coef, information, _ = posterior.likelihood.given(spreads)
        mean = at_mode + slopes @ (coef - posterior.mode)
        centre += mean * share / N_SHARES
        # Each error is used with both signs, which halves the work and keeps the means exact.
        errors = information.errors(slopes, share * (n_draws // (2 * N_SHARES)), rng)
        parts += [way(mean[:, None], errors, dtype=np.float32) for way in (np.add, np.subtract)]
    draws = np.hstack(parts)
    p_best = _chance_of_best(draws, cells.group[one_row_each(cells.level)])
    draws.sort(axis=1)
    tail = int(0.025 * draws.shape[1])
    ends = draws[:, [tail, -1 - tail]].T.astype(float)
    low, high = expit(ends + _lean(cells, posterior, variance=(np.ptp(ends, axis=0) / 3.92) ** 2))
    return {"rate": expit(centre), "ci_low": low, "ci_high": high, "p_best": p_best}


def _lean(cells: PostBins, posterior: MixedFit, variance: Array) -> Array:
    """Return how far the posterior's skew moves both ends of each interval (Cornish and Fisher).

    That is ``(1.96^2 - 1) / 6`` times the third cumulant over the variance. Where a level's cells
    have the information ``w`` and the rate ``p``, that cumulant is ``-w (1 - 2 p) c^3``. The
    covariance ``c`` of its log odds with its cells' is the variance, and at most ``1 / w``.
    """
    weights = np.bincount(cells.level, posterior.likelihood.weights)
    rates = ratio(*(np.bincount(cells.level, n) for n in (cells.outcomes, cells.impressions)))
    covariance = variance / np.maximum(weights * variance, 1)
    return -(1.96**2 - 1) / 6 * weights * (1 - 2 * rates) * covariance**3 / variance


def linearise_rates(
    cells: PostBins, model: MixedLogit, coef: Array, variances: Array
) -> tuple[Array, sparse.csr_array]:
    """Return the log odds of each level's rate, and their derivatives in the effects."""
    of_audience = model.effects.part(*AUDIENCE)
    # A bin's placements count by their impressions, and equally if the group had none.
    shown, audience = cells.impressions + 1e-9, combine(cells.group, cells.bin)
    lifts = variances * (0.5 - expit(model.offset))
    log_odds, lift = model.offset + of_audience @ coef, model.effects.part("placement") @ lifts
    of_bins, by_cell = _mix(log_odds, lift, audience, shown)

    pairs = one_row_each(cells.pair)
    mine = audience[pairs]
    of_level = model.effects.part("level", "level-by-bin", "targeting")[pairs]
    sizes = np.bincount(audience, shown)[mine]
    lift = (model.effects.part("bin", "group-by-bin", "level-by-bin") @ lifts)[pairs]
    of_levels, by_pair = _mix(of_bins[mine] + of_level @ coef, lift, cells.level[pairs], sizes)
    return of_levels, by_pair @ ((by_cell @ of_audience)[mine] + of_level)


def _mix(
    log_odds: Array, lift: Array, codes: Array, weights: Array
) -> tuple[Array, sparse.csr_array]:
    """Return the log odds of each code's mean rate, and their derivatives in ``log_odds``.

    Uncertain parts raise a mean by their ``lift``, as far as they average out among many.
    """
    shares = weights / np.bincount(codes, weights)[codes]
    rates = expit(log_odds + (1 - shares) * lift)
    means = np.bincount(codes, shares * rates)
    slopes = shares * rates * (1 - rates) / (means * (1 - means))[codes]
    return logit(means), summing_matrix(codes, len(means), slopes).tocsr()


def _chance_of_best(draws: Array, group: Array) -> Array:
    """Count wins within groups, taking all the groups of one size together."""
    sizes, wins = np.bincount(group)[group], np.empty(len(group))
    for size in np.unique(sizes):
        rivals = draws[sizes == size].reshape(-1, size, draws.shape[1])
        is_best = rivals == rivals.max(axis=1, keepdims=True)
        wins[sizes == size] = is_best.sum(axis=2, dtype=np.uint16).ravel()
    return wins / np.bincount(group, wins)[group]
