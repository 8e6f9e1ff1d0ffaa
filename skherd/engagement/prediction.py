"""Predicting from a fit."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skherd._base.typing import Array
from skherd._tables.labels import match_labels
from skherd._tables.table import Table
from skherd.engagement.content import Content, match_content
from skherd.engagement.controls import Controls, match_controls
from skherd.engagement.model import mixed_rate
from skherd.engagement.result import EngagementFit, Predictor
from skherd.engagement.rows import Exposure, read_impressions
from skherd.reach.regressor import EdgeRankRegressor, predict_bins, roles_of


class Prediction(NamedTuple):
    """The ``(n_outcomes, n_rows)`` rates, each row's impressions, and its controls' levels."""

    rates: Array
    total: Array
    controls: Controls

    @property
    def counts(self) -> Array:
        """The expected engagement."""
        return self.rates * self.total


class Forecaster(NamedTuple):
    """A fit, with the estimators that it predicts through."""

    fit: EngagementFit
    first_stage: EdgeRankRegressor | None
    vectorizer: BaseEstimator | None
    n_jobs: int | None

    def needed(self, names: list[Hashable], *, rates_only: bool = False) -> set[int]:
        """List the positions, among the fitted column ``names``, that a prediction reads."""
        layout, stage = self.fit.layout, self.first_stage
        if stage is not None:
            own = stage.result_.layout.roles.positions()
            if hasattr(stage, "feature_names_in_"):  # a frozen stage may have seen another table
                own = [names.index(name) for name in stage.feature_names_in_[own]]
            return layout.positions() | {*own}
        return layout.positions() | {*([] if rates_only else layout.impressions)}

    def __call__(self, table: Table, *, rates_only: bool = False) -> Prediction:
        """Predict some rows. For ``rates_only``, their impressions may be unknown."""
        fit, layout, n_rows = self.fit, self.fit.layout, table.n_rows
        n_bins = len(layout.impressions)
        if self.first_stage is not None:
            shown = expected_impressions(self.first_stage, n_bins, self.n_jobs, table)
        elif rates_only and all(table.column(i).isna().all() for i in layout.impressions):
            shown = np.zeros((n_bins, n_rows))
        else:
            shown = read_impressions(table, layout.impressions)
        shares, total = Exposure.of(shown, len(fit.mix)).filled(fit.mix)
        content = match_content(table, layout.content, self.vectorizer)
        controls, rates = match_controls(table, layout.controls), []
        by_role = {role: controls[position] for position, _, role in layout.controls}
        for predictor in (outcome.predictor for outcome in fit.outcomes):
            eta = _add_up(predictor, content, controls, n_rows)
            if predictor.new_pages is not None and (is_new := by_role["page"].values < 0).any():
                eta += is_new * (predictor.new_pages @ shares)
            rates.append(mixed_rate(shares, predictor.intercept, eta))
        if fit.reach is not None:
            predictor, own = fit.reach.predictor, match_controls(table, fit.reach.controls)
            total *= np.exp(predictor.intercept + _add_up(predictor, content, own, n_rows))
        return Prediction(np.array(rates), total, controls)

    def intervals(self, table: Table, level: float) -> Array:
        """Return each outcome's predictions and their bounds, as columns."""
        found, in_reach, columns = self(table), self._unknown_reach(table), []
        controls = found.controls.values()
        for outcome, mean in zip(self.fit.outcomes, found.counts, strict=True):
            if outcome.luck is None:
                raise ValueError("This model holds no measure of its posts' luck. Fit it again.")
            unknown = in_reach.copy()
            for term, effects in zip(controls, outcome.predictor.controls, strict=True):
                if term.levels is not None:  # a new level is as uncertain as the known ones differ
                    unknown += (term.values < 0) * effects.var()
            columns += [mean, *outcome.luck.interval(mean, unknown, level)]
        return np.column_stack(columns)

    def _unknown_reach(self, table: Table) -> Array:
        """Return the variance of log reach that comes of not knowing each row's page."""
        stage = self.first_stage
        if stage is None or (page := roles_of(stage, table).page) is None:
            return np.zeros(table.n_rows)
        is_new = match_labels(table.column(page), stage.result_.layout.pages, allow_new=True) < 0
        # For a normal level, log(mean(exp(level))) is half its variance.
        return is_new * 2 * np.mean([fit.model.new_pages.spread for fit in stage.result_.bins])


def expected_impressions(
    stage: EdgeRankRegressor, n_bins: int, n_jobs: int | None, table: Table
) -> Array:
    """Return a fitted first stage's ``(n_bins, n_rows)`` impressions."""
    check_is_fitted(stage)
    if len(stage.gcv_) != n_bins:
        raise ValueError(
            f"first_stage has {len(stage.gcv_)} bins, but impressions names {n_bins} columns. "
            "Name one for each."
        )
    return predict_bins(stage, table, stage.n_jobs or n_jobs)


def _add_up(predictor: Predictor, content: Content, controls: Controls, n_rows: int) -> Array:
    total = content.times(predictor.content, n_rows)
    for control, effects in zip(controls.values(), predictor.controls, strict=True):
        total += control.times(effects)
    return total
