"""What the test for herding expects of each event, given the trends that threads share.

An outcome y lies between the least and the greatest value of its baseline, which for a class are
0 and 1. Its expected place q in that range follows a logit,

    logit(q) = the baseline's intercept + the shifts of the event's position, date and person.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from skherd._base.arrays import dot, ratio
from skherd._base.typing import Array
from skherd.herding.pooling import Pool
from skherd.herding.shared import Shared, SharedShifts, Strata

_MAX_STEPS = 8  # later ones only chase noise, which the stopping rule takes for a trend


@dataclass
class Outcome:
    """A class's indicator, or a number, with its expected ``place`` in a range of width ``span``.

    Its variance at that place is ``dispersion * span**2 * place * (1 - place)``.
    """

    y: Array
    place: Array
    span: Array
    dispersion: Array

    @classmethod
    def of_numbers(cls, y: Array, baselines: Strata) -> "Outcome":
        """Start from each baseline's mean, with y counted from its least value."""
        y = y + baselines.greatest(-y)
        mean, span = baselines.mean(y), baselines.greatest(y)
        dispersion = ratio(baselines.mean((y - mean) ** 2), mean * (span - mean))
        return cls(y, ratio(mean, span), span, dispersion)

    @property
    def expected(self) -> Array:
        """Each event's expected y."""
        return self.span * self.place.astype(float)

    @property
    def slope(self) -> Array:
        """How fast that rises with the logit."""
        return self.expected * (1 - self.place)


def fit_trends(
    outcomes: list[Outcome], factors: list[Shared], baselines: Strata, *, lone: bool
) -> bool:
    """Move the classes, or a ``lone`` number, by Newton steps. Tell whether any trend was found."""

    def residual_and_taste(own: Outcome) -> tuple[Array, Array]:
        taste = own.dispersion * own.span * own.slope if lone else own.expected
        return baselines.centre(own.y - own.expected), taste

    def intercept_step(own: Outcome) -> Array:
        gap = baselines.mean(own.y - own.expected)
        return ratio(gap, baselines.mean(own.slope if lone else own.expected))

    def move(log_odds: Iterable[Array]) -> None:
        total = np.ones(len(baselines.of_event))
        for own, change in zip(outcomes, log_odds, strict=True):
            added = own.place * np.expm1(change.clip(-2, 2))
            own.place += added
            total += added
        for own in outcomes:
            own.place /= total

    for n_taken in range(_MAX_STEPS):
        step = SharedShifts(factors, baselines, Pool(), lone=lone)
        for own in outcomes:
            step.add(*residual_and_taste(own))
        if not lone:  # the rarer classes count too, with no shift of their own
            step.sums["taste"] = np.maximum(step.sums["taste"], 1)
        trust, chi_square = step.trust()
        if chi_square < 1:
            return n_taken > 0
        # Leaving the thread out of a noisy shift errs as far one way as counting it errs the other
        # way, so it counts by half.
        move(
            own.dispersion * own.span * dot(trust, step.propose(*residual_and_taste(own), own=0.5))
            for own in outcomes
        )
        for _ in range(2):
            move(map(intercept_step, outcomes))
    return True
