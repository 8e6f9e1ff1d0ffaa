"""Predicting from a fit."""

import numpy as np

from skherd._columns.numbers import read_tallies
from skherd._columns.table import Table
from skherd._columns.terms import Term
from skherd._typing import Array
from skherd.engagement.content import Content, match_content
from skherd.engagement.controls import match_controls
from skherd.engagement.exposure import split
from skherd.engagement.model import mixed_rate
from skherd.engagement.result import EngagementFit, Predictor


def predict_rates(fit: EngagementFit, table: Table, impressions: Array) -> tuple[Array, Array]:
    """Return the ``(n_outcomes, n_rows)`` rates, and each row's impressions."""
    shares, total, _ = split(impressions, mix=fit.mix)
    content = match_content(table, fit.layout.content)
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
        predictor, controls = fit.reach.predictor, match_controls(table, fit.reach.controls)
        total *= np.exp(predictor.intercept + _add_up(predictor, content, controls, table.n_rows))
    return np.array(rates), total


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
