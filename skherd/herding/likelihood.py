"""The herding models' probabilities and likelihood.

With base rates ``p`` and a strength ``t = 1 / sum(epsilon)``, all three models read

    P(k) = (p_k + t * pull_k) / (1 + t * sum(pull))

where ``pull`` is the counts (global) or their shares (local). No herding is then ``t = 0``, an
ordinary point, where epsilon itself would be infinite.
"""

from typing import Any, NamedTuple

import numpy as np

from skherd._groups import distinct_rows, ratio
from skherd._typing import Array

MODELS = ["random", "global", "local"]


def pull(model: str, counts: Array, totals: Array) -> Array:
    """Return what earlier choices add to epsilon."""
    if model == "local":
        return ratio(counts, totals)
    return counts if model == "global" else np.zeros_like(counts)


def probability(model: str, base: Array, strength: float, counts: Array, totals: Array) -> Array:
    """Return the chance of the classes with these base rates and counts."""
    own, everyone = pull(model, counts, totals), pull(model, totals, totals)
    return (base + strength * own) / (1 + strength * everyone)


def softmax(logits: Array) -> Array:
    """Turn ``(n_classes, n)`` logits into rates, none of them zero."""
    odds = np.exp(np.maximum(logits - logits.max(axis=0), -300))
    return odds / odds.sum(axis=0)


class States(NamedTuple):
    """Distinct events, each with all that the likelihood needs of it.

    ``pattern`` is the event's row in the covariates' design.
    """

    choice: Array
    own: Array
    everyone: Array
    pattern: Array
    weight: Array


def collapse(
    model: str, choice: Array, own: Array, totals: Array, pattern: Array
) -> tuple[States, Array]:
    """Merge identical events. Return the states, as yet unweighted, and each event's state."""
    keys = [] if model == "random" else [totals, own]
    codes, rows = distinct_rows(choice, [*keys, pattern] if pattern.any() else keys)
    own, totals = own[rows], totals[rows]
    pulls = pull(model, own, totals), pull(model, totals, totals)
    return States(choice[rows], *pulls, pattern[rows], np.ones(len(rows))), codes


def history_weight(states: States, strength: float) -> float:
    """Return the mean weight that a prediction puts on earlier choices."""
    weight = strength * states.everyone
    return float(states.weight @ (weight / (1 + weight)) / states.weight.sum())


class Likelihood:
    """The log-likelihood of weighted states, and its gradient."""

    def __init__(self, states: States, design: Any) -> None:
        self.states, self.design, self.transposed = states, design, design.T
        self._cell = states.choice * design.shape[0] + states.pattern
        # The denominator depends on the total alone, which takes few values.
        self._totals, total = np.unique(states.everyone, return_inverse=True)
        self._total_weight = np.bincount(total, states.weight)

    def base_rates(self, coef: Array) -> Array:
        """Return the ``(n_classes, n_patterns)`` base rates."""
        return softmax(np.ascontiguousarray((self.design @ coef).T))

    def __call__(self, coef: Array, strength: float) -> tuple[float, Array, float]:
        """Return the value, and its slopes in the coefficients and in the strength."""
        rates = self.base_rates(coef)
        base = rates.take(self._cell)
        numerator = base + strength * self.states.own
        denominator = 1 + strength * self._totals
        value = self.states.weight @ np.log(numerator) - self._total_weight @ np.log(denominator)
        scaled = self.states.weight / numerator
        unprompted = np.bincount(self._cell, scaled * base, rates.size).reshape(rates.shape)
        by_coef = self.transposed @ (unprompted - rates * unprompted.sum(axis=0)).T
        by_strength = scaled @ self.states.own - self._total_weight @ (self._totals / denominator)
        return value, by_coef, by_strength
