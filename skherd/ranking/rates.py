"""Each level's rate at the common mix, with its interval and its chance of being the best.

With ``share`` a bin's share of its group's impressions, and ``audience`` its log odds there::

    rate = sum over bins of share * expit(audience + level + level-by-bin)
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from skherd._base.groups import one_row_each, summing_matrix
from skherd._base.typing import Array
from skherd.ranking.cells import PostBins, combine
from skherd.ranking.model import AUDIENCE, MixedLogit
from skherd.ranking.spreads import N_SHARES, MixedFit

_DRAWS = 1024, 16_384
_DRAWN_NUMBERS = 4_000_000  # small tables can afford more draws


class Standings(NamedTuple):
    """The columns that the model adds to the table."""

    rate: Array
    ci_low: Array
    ci_high: Array
    p_best: Array


def estimate_rates(
    cells: PostBins, model: MixedLogit, posterior: MixedFit, rng: np.random.Generator
) -> Standings:
    """Draw the levels' log odds from the posterior, and sum the draws up."""
    at_mode, slopes = linearise_rates(cells, model, posterior.mode, posterior.variances)
    n_draws = np.clip(_DRAWN_NUMBERS // (len(at_mode) + model.effects.shared.shape[1]), *_DRAWS)
    # Each error is used with both signs, which halves the work and keeps the means exact.
    draws = np.empty((len(at_mode), N_SHARES, 2, n_draws // (2 * N_SHARES)), dtype=np.float32)
    centre, places = np.zeros(len(at_mode)), np.split(draws, posterior.shares.cumsum()[:-1], axis=1)
    for spreads, share, place in zip(posterior.spreads, posterior.shares, places, strict=True):
        coef, information, _ = posterior.likelihood.given(spreads)
        mean = at_mode + slopes @ (coef - posterior.mode)
        centre += mean * share / N_SHARES
        errors = information.errors(slopes, share * draws.shape[3], rng)
        errors = errors.reshape(len(mean), share, -1)
        middle = mean.astype(np.float32)[:, None, None]
        np.add(middle, errors, out=place[:, :, 0])
        np.subtract(middle, errors, out=place[:, :, 1])
    draws = draws.reshape(len(at_mode), -1)
    p_best = _chance_of_best(draws, cells.group[one_row_each(cells.level)])
    draws.sort(axis=1)
    tail = int(0.025 * draws.shape[1])
    low, high = expit(draws[:, [tail, -1 - tail]].T.astype(float))
    return Standings(expit(centre), low, high, p_best)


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
    of_level, mine = model.effects.part("level", "level-by-bin")[pairs], audience[pairs]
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
