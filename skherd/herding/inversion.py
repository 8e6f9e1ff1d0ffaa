"""From a moment that is linear in w to an estimate, an interval and a p-value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri, stdtr

from skherd._base.arrays import dot, ratio
from skherd._base.typing import Array
from skherd.herding.pooling import Tally

# Below zero, people avoid what they see.
GRID = np.arange(-500, 501) / 500
_ZERO = len(GRID) // 2
_Z = ndtri(0.975)


class MomentSums(NamedTuple):
    """Sums of the terms (outcome, seen, leverage), which add up over parts of the log.

    ``alone`` holds the events' cross-products, and ``threads`` those of each thread's sums. The
    clusters that may span parts keep their sums: ``nested`` ones hold whole threads, and
    ``crossed`` ones do not.
    """

    total: Array
    alone: Array
    squared_leverage: float
    threads: Array
    nested: list[Tally]
    crossed: list[Tally]


def _sum_of_squares(products: Array) -> Array:
    """Return the sum of ``(outcome - w * seen)**2``, from the cross-products of the two."""
    return np.maximum(products[0, 0] - 2 * GRID * products[0, 1] + GRID**2 * products[1, 1], 0)


def clustered(products: Array, total: Array) -> tuple[Array, float]:
    """Return the variance at each w and its degrees of freedom, from how clusters' sums differ."""
    concentration = products[2, 2] / total[2] ** 2
    if concentration > 1 - 1e-9:
        return np.zeros_like(GRID), 1.0  # there is one cluster
    # Each cluster is expected to hold the same share of the total as of the leverage.
    centre = np.column_stack([np.eye(2), -total[:2] / total[2]])
    squares = _sum_of_squares(centre @ products @ centre.T)
    return squares / (1 - concentration), max(1 / concentration - 1, 1)


@dataclass(frozen=True)
class Evidence:
    """An estimate, and the chi-square with which the data object to each w of the grid."""

    estimate: float
    std_err: float
    chi_square: Array

    @classmethod
    def from_sums(cls, sums: MomentSums, *, beale: bool) -> "Evidence":
        """Test that the terms ``outcome - w * seen`` have mean zero.

        They are martingale differences, so the sum of their squares is a variance even in one
        thread. What clusters show beyond that is added: the largest excess among the ``nested``
        clusterings, and that of each ``crossed`` one. The degrees of freedom are Satterthwaite's.

        A ratio of sums over few threads is too low, as the two sums rise together. ``beale`` takes
        the first order of that bias away (Beale's ratio estimator).
        """
        level, slope, leverage = sums.total
        variance = alone = _sum_of_squares(sums.alone)
        noise = alone**2 * sums.squared_leverage / leverage**2
        nested = [sums.threads, *(dot(tally.sums.T, tally.sums) for tally in sums.nested)]
        for clusterings in [nested, *([dot(tally.sums.T, tally.sums)] for tally in sums.crossed)]:
            values, dofs = zip(*(clustered(own, sums.total) for own in clusterings), strict=True)
            excess = np.maximum(np.array(values) - alone, 0)
            dof = np.take(dofs, excess.argmax(axis=0))
            variance = variance + excess.max(axis=0)
            noise = noise + excess.max(axis=0) ** 2 / dof
        t = ratio(np.abs(level - GRID * slope), np.sqrt(variance))
        tail = stdtr(np.maximum(ratio(variance**2, noise), 1), -t)
        joint, square = sums.threads[:2, 1] if beale else (0, 0)
        estimate = float(np.clip((level * slope + joint) / (slope**2 + square), -1, 1))
        std_err = np.sqrt(np.interp(estimate, GRID, variance)) / abs(slope)
        chi_square = ndtri(np.maximum(tail, 1e-300)) ** 2
        # An estimate held at the edge is the best on offer, so the others are judged against it.
        floor = np.interp(estimate, GRID, chi_square) if abs(estimate) == 1 else 0
        return cls(estimate, std_err, np.maximum(chi_square - floor, 0))

    def minus(self, other: "Evidence") -> "Evidence":
        """Weigh each difference of two independent estimates by its least objectionable pair."""
        padded = np.pad(self.chi_square, _ZERO, constant_values=np.inf)
        shifted = np.lib.stride_tricks.sliding_window_view(padded, len(GRID))
        return Evidence(
            float(np.clip(self.estimate - other.estimate, -1, 1)),
            float(np.hypot(self.std_err, other.std_err)),
            (shifted + other.chi_square).min(axis=1),
        )

    def interval(self) -> tuple[float, float]:
        """Return the least and the greatest w that the test accepts at 5%."""
        at = np.searchsorted(GRID, self.estimate)
        w, z = np.insert(GRID, at, self.estimate), np.insert(np.sqrt(self.chi_square), at, 0)
        first, last = np.flatnonzero(z <= _Z)[[0, -1]]
        edges = [first, max(first - 1, 0)], [last, min(last + 1, len(w) - 1)]
        low, high = (float(np.interp(_Z, z[pair], w[pair])) for pair in edges)
        return low, high

    @property
    def p_value(self) -> float:
        """The two-sided p-value of zero."""
        return float(chdtrc(1, self.chi_square[_ZERO]))
