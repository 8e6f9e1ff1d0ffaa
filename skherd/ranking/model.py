"""The model behind a ranking: a binomial logit whose terms are all random effects.

For a post of some level of content, in one bin::

    outcomes ~ Binomial(impressions, p)
    logit p = offset                                            the log odds over all cells
            + base + group + bin + group-by-bin + placement     who saw it, and where
            + level + level-by-bin + targeting * steering       what is ranked
            + post + post-by-bin                                luck that would not repeat

Each other term's effects are normal around zero, with one spread (standard deviation). A
placement is a label of ``post`` that several levels share, such as an ad set. Steering is how
far a level was sent to a bin. Platforms send it to those who like it, so the bins that it rarely
reached would respond less than the others suggest. The one slope ``targeting`` measures that.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from skherd._base.groups import combine
from skherd._base.typing import Array
from skherd._core.newton import Point, maximise
from skherd.ranking.cells import PostBins
from skherd.ranking.information import Effects, Information

# These are wide, so that the data decide wherever they can. All other spreads are inferred.
FIXED_SPREADS = {"base": 3.0, "group": 1.0, "targeting": 0.1}
AUDIENCE = ("base", "group", "bin", "group-by-bin", "placement")
_TOLERANCE = 1e-3
_MAX_LIFTS = 100
_LIFT_TOLERANCE = 0.005


def effects_of(cells: PostBins) -> Effects:
    """List the terms that the data have. The last has an effect for each cell."""
    terms = {"base": np.zeros_like(cells.level)}
    if cells.group.any():
        terms["group"] = cells.group
    if cells.bin.any():
        terms["bin"], terms["targeting"] = cells.bin, terms["base"]
    if cells.group.any() and cells.bin.any():
        terms["group-by-bin"] = combine(cells.group, cells.bin)
    if cells.placement is not None:
        terms["placement"] = cells.placement
    terms["level"] = cells.level
    if cells.bin.any():
        terms["level-by-bin"] = cells.pair
    if cells.has_several_posts:
        terms["post"] = cells.post
        if cells.bin.any():
            terms["post-by-bin"] = np.arange(len(cells.post))
    return Effects.of(terms, {"targeting": cells.steering()})


class Quadratic(NamedTuple):
    """The log-likelihood near a fit, as ``pull @ effects - weights @ eta**2 / 2``.

    The effects integrate out of this in closed form (Breslow and Clayton, 1993).
    """

    effects: Effects
    pull: Array
    weights: Array

    def given(self, spreads: Array) -> tuple[Array, Information, float]:
        """Return the effects' posterior mean and information, and the spreads' log-likelihood."""
        information = Information(self.effects, self.weights, spreads)
        mean = information.solve(self.pull)
        log_volume = information.log_determinant() / 2 + self.effects.sizes @ np.log(spreads)
        return mean, information, self.pull @ mean / 2 - log_volume


@dataclass(frozen=True)
class MixedLogit:
    """The terms, and each cell's counts.

    A cell whose log odds have the variance v expects the rate ``expit(eta + v (1/2 - p))``.
    ``lift`` is that addition. With it the mode is near the posterior mean, even where most cells
    have no outcome (a Gaussian variational fit; Ormerod and Wand, 2012).
    """

    effects: Effects
    impressions: Array
    outcomes: Array
    lift: Array | float = 0.0

    @cached_property
    def offset(self) -> float:
        """The log odds over all cells, around which ``base`` varies."""
        return logit((self.outcomes.sum() + 0.5) / (self.impressions.sum() + 1))

    def settle(self, spreads: Array, coef: Array) -> tuple["MixedLogit", Array, Array, bool]:
        """Fit the effects and ``lift`` in turn, at given spreads.

        Return the lifted model, the effects, the variance of each given the others, and whether
        they converged.
        """
        model, squares = self, self.effects.matrix.power(2)
        for _ in range(_MAX_LIFTS):
            coef, _, _, converged = maximise(partial(model.height, spreads), coef, _TOLERANCE)
            eta, _, weights = model._cells(coef)
            variances = 1 / (weights @ squares + spreads.repeat(self.effects.sizes) ** -2)
            of_cells = squares @ variances
            change = of_cells * (0.5 - expit(eta)) - model.lift
            if np.abs(change).max() < _LIFT_TOLERANCE:
                return model, coef, variances, converged
            # A whole step would overshoot, since a higher lift lowers its own target.
            model = replace(model, lift=model.lift + change / (1 + of_cells / 2))
        return model, coef, variances, False

    def height(self, spreads: Array, coef: Array, _: bool = True) -> Point[Information]:
        """Evaluate the log posterior. Its information is factorised only when used."""
        eta, residuals, weights = self._cells(coef)
        pull = coef / spreads.repeat(self.effects.sizes) ** 2
        log_likelihood = self.outcomes @ eta - self.impressions @ np.logaddexp(0, eta)
        value, gradient = log_likelihood - pull @ coef / 2, residuals @ self.effects.matrix - pull
        return Point(value, gradient, Information(self.effects, weights, spreads))

    def quadratic(self, coef: Array) -> Quadratic:
        """Expand the log-likelihood around some effects."""
        eta, residuals, weights = self._cells(coef)
        pull = (residuals + weights * (eta - self.offset - self.lift)) @ self.effects.matrix
        return Quadratic(self.effects, pull, weights)

    def _cells(self, coef: Array) -> tuple[Array, Array, Array]:
        eta = self.offset + self.lift + self.effects.matrix @ coef
        expected = self.impressions * expit(eta)
        return eta, self.outcomes - expected, expected * expit(-eta)
