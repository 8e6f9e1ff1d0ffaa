"""The likelihood of a row's total engagement, evaluated in cache-sized blocks.

With ``T`` trials and a rate ``pi``, the mean is ``mu = T * pi`` and the variance is
``mu * (1 + kappa * mu)``, where ``kappa = dispersion - 1 / T``. Its quasi-likelihood is
``Q * log(mu) - (Q + 1 / kappa) * log(1 + kappa * mu)``, the binomial's at no dispersion.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skherd._threads import map_threads
from skherd._typing import Array
from skherd.engagement.design import Design
from skherd.engagement.information import Information

BLOCK_ROWS = 8192
_LANES = 8  # a fixed number, so that sums do not depend on the number of threads
_LOG_ODDS_LIMIT = 300.0


def bin_chances(intercept: Array, log_odds: Array) -> tuple[Array, Array]:
    """Return each bin's chance of engaging and of not engaging, with one exponential per row."""
    limit = _LOG_ODDS_LIMIT
    yes = np.exp(intercept.clip(-limit, limit))[:, None] * np.exp(log_odds.clip(-limit, limit))
    no = yes + 1
    np.reciprocal(no, out=no)
    yes *= no
    return yes, no


def mixed_rate(shares: Array, intercept: Array, log_odds: Array) -> Array:
    """Return each row's chance of engagement, averaged over its bins."""
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(log_odds), BLOCK_ROWS)]
    rates = [
        (shares[:, rows] * bin_chances(intercept, log_odds[rows])[0]).sum(axis=0) for rows in blocks
    ]
    return np.concatenate(rates)


class Block(NamedTuple):
    """Some rows at given coefficients. Slopes are those of the rate."""

    terms: Array
    bin_slopes: Array
    slope: Array
    rate: Array
    score: Array
    precision: Array
    value: float

    def jacobian(self) -> tuple[Array, Array]:
        """Return the dense and the wide factor ``J`` of these rows' information ``J @ J.T``."""
        root = np.sqrt(self.precision)
        n_bins, scale = len(self.bin_slopes), root * self.slope
        dense = np.empty((n_bins + len(self.terms), len(root)))
        np.multiply(self.bin_slopes, root, out=dense[:n_bins])
        np.multiply(self.terms, scale, out=dense[n_bins:])
        return dense, scale


class Evaluation(NamedTuple):
    """The penalised log-likelihood, with its gradient and each row's rate."""

    value: float
    gradient: Array
    rate: Array
    information: Information | None


@dataclass(frozen=True)
class Likelihood:
    """One outcome's data and penalties. ``shares`` splits each row's trials among the bins."""

    design: Design
    shares: Array
    trials: Array
    counts: Array
    weights: Array | None
    dispersion: float
    alpha: float
    bin_alpha: float
    n_jobs: int | None

    def take(self, rows: Array, weights: Array) -> "Likelihood":
        """Keep the given rows, with new weights."""
        shares, trials, counts = (
            a.take(rows, axis=-1) for a in (self.shares, self.trials, self.counts)
        )
        return replace(
            self,
            design=self.design.take(rows),
            shares=shares,
            trials=trials,
            counts=counts,
            weights=weights,
        )

    def weigh(self, values: Array) -> Array:
        """Multiply a value of each row by the row's weight."""
        return values if self.weights is None else self.weights * values

    def wide_log_odds(self, coef: Array) -> Array | None:
        """Return what the wide terms add to each row."""
        return None if self.design.wide is None else self.design.wide @ coef[self.design.n_dense :]

    def block(self, rows: Any, coef: Array, offset: Array | None) -> Block:
        """Evaluate a slice or an array of rows."""
        design, trials, counts = self.design, self.trials[rows], self.counts[rows]
        terms = np.empty((design.n_dense - design.n_bins, len(trials)))
        terms[: len(design.content)] = design.content[:, rows]
        terms[len(design.content) :] = design.indicators[:, rows]
        log_odds = coef[design.n_bins : design.n_dense] @ terms
        slopes, no = bin_chances(
            coef[: design.n_bins], log_odds if offset is None else log_odds + offset[rows]
        )
        slopes *= self.shares[:, rows]
        rate = slopes.sum(axis=0).clip(1e-300, 1 - 1e-12)
        slopes *= no

        spread = self.dispersion * trials - 1  # kappa * T
        spread[spread == 0] = 1e-100
        excess = spread * rate
        values = counts * np.log(rate) - (counts + trials / spread) * np.log1p(excess)
        inverse = 1 / (rate * (1 + excess))
        if self.weights is not None:
            values *= self.weights[rows]
            inverse *= self.weights[rows]
        score = (counts - trials * rate) * inverse
        return Block(terms, slopes, slopes.sum(axis=0), rate, score, trials * inverse, values.sum())

    def __call__(self, coef: Array, with_information: bool = False) -> Evaluation:
        """Evaluate all rows."""
        design, offset = self.design, self.wide_log_odds(coef)
        p, n_wide = design.n_dense, len(coef) - design.n_dense
        rate = np.empty(len(self.counts))
        row_scores, row_weights = np.empty((2, len(rate) if n_wide else 0))

        def add_up(lane: list[tuple[slice, Any]]) -> tuple[Any, ...]:
            value, gradient, dense, cross = 0.0, np.zeros(p), 0.0, 0.0
            for rows, wide in lane:
                block = self.block(rows, coef, offset)
                rate[rows], score = block.rate, block.score * block.slope
                value += block.value
                gradient[: design.n_bins] += block.bin_slopes @ block.score
                gradient[design.n_bins :] += block.terms @ score
                if n_wide:
                    row_scores[rows] = score
                if with_information:
                    jacobian, scale = block.jacobian()
                    dense += jacobian @ jacobian.T
                    if n_wide:
                        row_weights[rows] = scale * scale
                        cross += wide @ (jacobian * scale).T
            return value, gradient, dense, cross

        value, gradient, dense, cross = map(
            sum, zip(*map_threads(add_up, self._lanes, self.n_jobs), strict=True)
        )
        if design.wide is not None:
            gradient = np.append(gradient, row_scores @ design.wide)
        dense_penalty, ridge = self._penalty
        pull = np.append(dense_penalty @ coef[:p], ridge * coef[p:])
        information = None
        if with_information:
            diagonal = ridge if design.wide is None else row_weights @ design.wide.power(2) + ridge
            information = Information(
                design, dense + dense_penalty, cross, row_weights, ridge, diagonal
            )
        return Evaluation(value - pull @ coef / 2, gradient - pull, rate, information)

    @cached_property
    def _penalty(self) -> tuple[Array, Array]:
        design = self.design
        ridge = np.zeros(design.n_coefficients)
        ridge[design.all_content] = self.alpha
        dense = np.diag(ridge[: design.n_dense])
        dense[: design.n_bins, : design.n_bins] = self.bin_alpha * (
            np.eye(design.n_bins) - 1 / design.n_bins
        )
        return dense, ridge[design.n_dense :]

    @cached_property
    def _lanes(self) -> list[list[tuple[slice, Any]]]:
        """Deal out the blocks, each with its wide terms transposed."""
        wide = self.design.wide
        size = BLOCK_ROWS if wide is None else max(BLOCK_ROWS, wide.shape[1])
        slices = [slice(start, start + size) for start in range(0, len(self.counts), size)]
        blocks = [(rows, None if wide is None else wide[rows].T) for rows in slices]
        return [blocks[lane::_LANES] for lane in range(min(_LANES, len(blocks)))]
