"""Predicting from the outcomes' saved models."""

from typing import Any

import numpy as np

from skherd._columns.labels import match_ages, match_labels
from skherd._columns.table import Table
from skherd._typing import Array
from skherd.engagement.content import match_content
from skherd.engagement.likelihood import mixed_rate


def predict_rates(state: dict[str, Any], table: Table, shares: Array) -> Array:
    """Return ``(n_outcomes, n_rows)`` chances of engagement."""
    content = match_content(table, state["content"])
    controls = [_match_control(state, table, position) for position in state["controls"]]
    rates = []
    for model in state["outcomes"]:
        log_odds = content.log_odds(model["content"], table.n_rows)
        for effects, codes in zip(model["controls"], controls, strict=True):
            log_odds += np.append(effects, 0).take(codes)  # a new level is -1, and average
        rates.append(mixed_rate(shares, model["intercept"], log_odds))
    return np.array(rates)


def _match_control(state: dict[str, Any], table: Table, position: int) -> Array:
    column, levels = table.column(position), state["controls"][position]
    if position == state["post_age"]:
        return match_ages(column, levels)
    return match_labels(column, levels, allow_new=position != state["post_type"])
