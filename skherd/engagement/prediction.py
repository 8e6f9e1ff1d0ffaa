"""Predicting from a fit."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from skherd._columns.numbers import read_tallies
from skherd._columns.table import Table
from skherd._columns.terms import Term
from skherd._typing import Array
from skherd.engagement.content import Content, match_content
from skherd.engagement.controls import match_controls
from skherd.engagement.exposure import split
from skherd.engagement.model import mixed_rate
from skherd.engagement.result import EngagementFit, Predictor


class Prediction(NamedTuple):
    """The ``(n_outcomes, n_rows)`` rates, each row's impressions, and its controls' levels."""

    rates: Array
    total: Array
    controls: list[Term]

    @property
    def counts(self) -> Array:
        """The expected engagement."""
        return self.rates * self.total


def predict_rates(
    fit: EngagementFit, table: Table, vectorizer: BaseEstimator | None, impressions: Array
) -> Prediction:
    """Predict rows that are expected to get the given ``(n_bins, n_rows)`` impressions."""
    shares, total, _ = split(impressions, mix=fit.mix)
    content = match_content(table, fit.layout.content, vectorizer)
    controls = match_controls(table, fit.layout.controls)
    pages = [
        t for t, spec in zip(controls, fit.layout.controls, strict=True) if spec.role == "page"
    ]
    rates = []
    for predictor in (outcome.predictor for outcome in fit.outcomes):
        eta = _add_up(predictor, content, controls, table.n_rows)
        if predictor.new_pages is not None and (is_new := pages[0].values < 0).any():
            eta += is_new * (predictor.new_pages @ shares)
        rates.append(mixed_rate(shares, predictor.intercept, eta))
    if fit.reach is not None:
        predictor, own = fit.reach.predictor, match_controls(table, fit.reach.controls)
        total *= np.exp(predictor.intercept + _add_up(predictor, content, own, table.n_rows))
    return Prediction(np.array(rates), total, controls)


def intervals(fit: EngagementFit, found: Prediction, in_reach: Array, level: float) -> Array:
    """Return each outcome's predictions and bounds. ``in_reach`` is a variance of log reach."""
    columns = []
    for outcome, mean in zip(fit.outcomes, found.counts, strict=True):
        if outcome.luck is None:
            raise ValueError("This model holds no measure of its posts' luck. Fit it again.")
        unknown = in_reach.copy()
        for term, effects in zip(found.controls, outcome.predictor.controls, strict=True):
            if term.levels is not None:  # a new level is as uncertain as the known ones differ
                unknown += (term.values < 0) * effects.var()
        columns += [mean, *outcome.luck.interval(mean, unknown, level)]
    return np.column_stack(columns)


def _add_up(predictor: Predictor, content: Content, controls: list[Term], n_rows: int) -> Array:
    total = content.times(predictor.content, n_rows)
    for (_, values, levels), effects in zip(controls, predictor.controls, strict=True):
        # A new level is -1, and average.
        total += effects * values if levels is None else np.append(effects, 0).take(values)
    return total


def read_impressions(table: Table, positions: list[int]) -> Array:
    """Return the observed impressions as a new ``(n_bins, n_rows)`` matrix."""
    if (first := table.column(positions[0])).isna().all():
        raise ValueError(
            f"Column {first.name!r} is blank (NaN), and impressions are needed here. To predict "
            "drafts, fit with a first_stage and exposure='auto', or fill in those that you plan to "
            "buy. To fit without them, use exposure='predicted' and a frozen first_stage."
        )
    return np.array([read_tallies(table.column(i)) for i in positions], dtype=float)
