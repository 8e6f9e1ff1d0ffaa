"""The likelihood of a row's total engagement, evaluated in cache-sized blocks.

With ``T`` trials and a rate ``pi``, the mean is ``mu = T * pi`` and the variance is
``mu * (1 + kappa * mu)``, where ``kappa = dispersion - 1 / T``. Its quasi-likelihood is
``Q * log(mu) - (Q + 1 / kappa) * log(1 + kappa * mu)``, the binomial's at no dispersion.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from skherd._groups import blocks, dot, ratio
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.engagement.design import Design
from skherd.engagement.information import Information

BLOCK_ROWS = 8192
_LANES = 8  # a fixed number, so that sums do not depend on the number of threads
_LOG_ODDS_LIMIT = 150.0


class _Odds(NamedTuple):
    """Each bin's odds in each row, as a product that needs one exponential per row."""

    of_bin: Array
    of_row: Array

    @classmethod
    def at(cls, intercept: Array, log_odds: Array) -> "_Odds":
        return cls(
            *(
                np.exp(np.maximum(np.minimum(x, _LOG_ODDS_LIMIT), -_LOG_ODDS_LIMIT))
                for x in (intercept, log_odds)
            )
        )

    def plus_one(self) -> Array:
        left, right = np.ones((len(self.of_bin), 2)), np.ones((2, len(self.of_row)))
        left[:, 0], right[0] = self.of_bin, self.of_row
        return left @ right  # one pass, where broadcasting takes two

    def sum_over_bins(self, factors: Array) -> Array:
        return self.of_row * (self.of_bin @ factors)


def mixed_rate(shares: Array, intercept: Array, log_odds: Array) -> Array:
    """Return each row's chance of engagement, averaged over its bins."""
    rate = np.empty(len(log_odds))
    for rows in blocks(len(rate), BLOCK_ROWS):
        odds = _Odds.at(intercept, log_odds[rows])
        rate[rows] = odds.sum_over_bins(shares[:, rows] / odds.plus_one())
    return rate


class Block(NamedTuple):
    """Some rows at given coefficients.

    The rate's slope in an intercept is the odds times ``damped``, and ``slope`` is their sum.
    ``columns`` has a row for each dense coefficient: ``damped`` first, then the terms.
    """

    columns: Array
    odds: _Odds
    slope: Array
    rate: Array
    score: Array
    precision: Array
    value: float

    def gradient(self) -> Array:
        """Return the gradient in the dense coefficients."""
        n_bins = len(self.odds.of_bin)
        damped, terms = self.columns[:n_bins], self.columns[n_bins:]
        by_bin = self.odds.of_bin * dot(damped, self.score * self.odds.of_row)
        return np.concatenate([by_bin, dot(terms, self.score * self.slope)])

    def residual(self) -> Array:
        """Return the weighted residuals ``r``, for which ``J @ r`` is the gradient."""
        return ratio(self.score, np.sqrt(self.precision))

    def into_jacobian(self) -> tuple[Array, Array]:
        """Overwrite ``columns`` with ``J``, where ``J @ J.T`` is these rows' information.

        Also return the factor that turns the wide terms into their rows of ``J``.
        """
        root, n_bins = np.sqrt(self.precision), len(self.odds.of_bin)
        scale = root * self.slope
        self.columns[:n_bins] *= root * self.odds.of_row
        self.columns[:n_bins] *= self.odds.of_bin[:, None]
        self.columns[n_bins:] *= scale
        return self.columns, scale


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
        columns = np.empty((design.n_dense, len(trials)))
        damped, terms = columns[: design.n_bins], columns[design.n_bins :]
        terms[: len(design.content)] = design.content[:, rows]
        terms[len(design.content) :] = design.indicators[:, rows]
        log_odds = coef[design.n_bins : design.n_dense] @ terms
        odds = _Odds.at(
            coef[: design.n_bins], log_odds if offset is None else log_odds + offset[rows]
        )
        denominator = odds.plus_one()
        np.divide(self.shares[:, rows], denominator, out=damped)
        rate = np.minimum(odds.sum_over_bins(damped), 1 - 1e-12)
        damped /= denominator

        spread = self.dispersion * trials - 1  # kappa * T
        spread[spread == 0] = 1e-100
        excess = spread * rate
        values = counts * np.log(rate) - (counts + trials / spread) * np.log1p(excess)
        inverse = 1 / (rate * (1 + excess))
        if self.weights is not None:
            values *= self.weights[rows]
            inverse *= self.weights[rows]
        score = (counts - trials * rate) * inverse
        return Block(
            columns, odds, odds.sum_over_bins(damped), rate, score, trials * inverse, values.sum()
        )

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
                rate[rows] = block.rate
                value += block.value
                gradient += block.gradient()
                if n_wide:
                    row_scores[rows] = block.score * block.slope
                if with_information:
                    jacobian, scale = block.into_jacobian()
                    dense += jacobian @ jacobian.T
                    if n_wide:
                        row_weights[rows] = scale * scale
                        cross += wide @ (jacobian * scale).T
            return value, gradient, dense, cross

        lanes = map_threads(add_up, self._lanes, self.n_jobs)
        value, gradient, dense, cross = (reduce(add, parts) for parts in zip(*lanes, strict=True))
        if design.wide is not None:
            gradient = np.append(gradient, row_scores @ design.wide)
        dense_penalty, ridge = self.penalty
        pull = np.append(dense_penalty @ coef[:p], ridge * coef[p:])
        information = None
        if with_information:
            diagonal = ridge if design.wide is None else row_weights @ design.wide.power(2) + ridge
            information = Information(
                design, dense + dense_penalty, cross, row_weights, ridge, diagonal
            )
        return Evaluation(value - pull @ coef / 2, gradient - pull, rate, information)

    def information(self, coef: Array) -> tuple[Array, Information]:
        """Return the gradient and the information."""
        _, gradient, _, information = self(coef, with_information=True)
        assert information is not None
        return gradient, information

    @cached_property
    def penalty(self) -> tuple[Array, Array]:
        """The penalty's curvature: a matrix for the dense part, a diagonal for the wide."""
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
        parts = [
            (rows, None if wide is None else wide[rows].T)
            for rows in blocks(len(self.counts), size)
        ]
        return [parts[lane::_LANES] for lane in range(min(_LANES, len(parts)))]
