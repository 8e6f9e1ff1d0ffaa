"""scikit-learn's own checks.

They feed arbitrary numbers, which are neither counts per class nor impressions nor steps.
Subclasses therefore show the real estimators a valid view of each check's X. Validation of shapes and
names still runs on the check's own X.
"""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skherd import (
    BassRegressor,
    EarlierChoices,
    EdgeRankRegressor,
    HerdingClassifier,
    SelectionCorrectedEngagement,
)
from skherd._tables.fitting import read_as_fitted
from skherd._tables.numbers import read_numbers
from skherd._tables.table import Table
from tests.support import engagement_model, reach_model


def fit_through_view(module, fit):
    """Wrap an estimator's fit so that its module reads X through the estimator's ``view``."""

    def wrapper(self, X, y, *args):
        with mock.patch(f"{module}.Table", lambda data: self.view(Table(data), y)):
            return fit(self, X, y, *args)

    return wrapper


class Renamed(Table):
    """A table with other names, whose columns come from a function of their position."""

    def __init__(self, table, names, read):
        self.data, self.rows, self.n_rows = table.data, None, table.n_rows
        self.names, self.read, self.stored_sparse = names, read, np.zeros(len(names), bool)

    def column(self, position):
        return self.read(position).take(np.arange(self.n_rows) if self.rows is None else self.rows)


class CountsPerClass(HerdingClassifier):
    """Takes the check's columns in turn as the counts of each class."""

    def view(self, table, y):
        labels = getattr(self, "classes_", None) if y is None else np.unique(np.asarray(y))
        names = (
            []
            if labels is None
            else [
                str(int(k) if isinstance(k, float) and k.is_integer() else k)
                for k in labels.tolist()
            ]
        )
        return Renamed(table, names, lambda k: table.column(k % len(table.names)))

    _fit = fit_through_view("skherd.herding.classifier", HerdingClassifier._fit)

    def _read_new(self, X):
        return self.view(super()._read_new(X), None)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # the columns are no real history
        return tags


class WithImpressions(SelectionCorrectedEngagement):
    """Adds a last column of impressions to the check's X, which is all content."""

    def view(self, table, y):
        shown = pd.Series(np.full(table.n_rows, 1000), name="shown")
        return Renamed(
            table,
            [*table.names, "shown"],
            lambda i: shown if i == len(table.names) else table.column(i),
        )

    _fit = fit_through_view("skherd._tables.source", SelectionCorrectedEngagement._fit)

    def _read(self, X, **_):
        return self.view(read_as_fitted(self, X), None)


class AsSteps(BassRegressor):
    """Takes the check's columns in turn as the clock and the counts of steps of one hour."""

    def view(self, table, y):
        names = ["clock", "seen", "recent", "thread", "age", "width"]

        def read(i):
            if i > 2:
                return pd.Series(np.ones(table.n_rows), name=names[i])
            return pd.Series(
                np.abs(read_numbers(table.column(i % len(table.names)))), name=names[i]
            )

        for i in range(len(table.names)):
            read_numbers(table.column(i))
        return NamedSteps(table, names, read)

    _fit = fit_through_view("skherd.growth.estimator", BassRegressor._fit)

    def _predict(self, table):
        return super()._predict(self.view(table, None))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the score is a log-likelihood
        return tags


class NamedSteps(Renamed):
    is_frame = True


ESTIMATORS = [
    EarlierChoices(0),
    CountsPerClass(),
    EdgeRankRegressor(),
    WithImpressions(impressions="shown", exposure="observed", alpha=1.0),
    AsSteps(),
]
NEGATIVE_Y = {
    "check_regressor_multioutput": "it ignores the positive_only tag, and passes negative counts"
}
EXPECTED_FAILURES = {
    EarlierChoices: {
        "check_methods_sample_order_invariance": "it reorders rows that have no time but their order",
        "check_methods_subset_invariance": "it splits rows that have no time but their order",
    },
    EdgeRankRegressor: NEGATIVE_Y,
    WithImpressions: NEGATIVE_Y
    | {"check_regressors_no_decision_function": "it passes a column of X as y, which is a leak"},
}

# The checks' data has fractions for counts, and constant columns.
pytestmark = pytest.mark.filterwarnings("ignore:(Column|Term) :UserWarning")


@parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=lambda e: EXPECTED_FAILURES.get(type(e), {})
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_column_names_consistency(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_with_a_time_column_counts_ignore_row_order_and_batches(log):
    fitted = EarlierChoices("choice", group="thread", time="time").fit(log)
    whole, order = fitted.transform(log), np.random.default_rng(0).permutation(len(log))
    pd.testing.assert_frame_equal(fitted.transform(log.iloc[order]), whole.iloc[order])
    last = log[log["time"] == log["time"].max()]
    pd.testing.assert_frame_equal(fitted.transform(last), whole.loc[last.index])


@pytest.mark.parametrize("build", [reach_model, engagement_model])
def test_regressors_return_floats_in_the_shape_of_y_and_do_not_classify(feed, build):
    y = feed.frame[feed.impressions if build is reach_model else ["likes", "comments"]].to_numpy()
    fitted = build(feed).fit(feed.frame, y)
    assert not {"decision_function", "predict_proba", "predict_log_proba"} & set(dir(fitted))
    predicted = fitted.predict(feed.frame)
    assert (predicted.dtype, predicted.shape) == (np.float64, y.shape)
    assert_allclose(predicted.sum(axis=0), y.sum(axis=0), rtol=0.01)
