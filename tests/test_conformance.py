"""scikit-learn's own checks.

They feed arbitrary numbers, which are neither counts per class nor impressions nor steps.
Wrappers therefore fit the real estimators on a valid view of each check's X. The shape and the names of
the check's own X go through the functions that every estimator validates with.
"""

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
from skherd._tables.fitting import check_columns, fitting, read_as_fitted
from skherd._tables.numbers import read_numbers
from skherd._tables.table import Table
from tests.support import engagement_model, reach_model


class ThroughView:
    """Hands each call to the real estimator, with ``view`` of the columns in place of X."""

    def fit(self, X, y, sample_weight=None):
        with fitting(self):
            table = Table(X)
            check_columns(self, X)
            real = type(self).__bases__[-1](**self.get_params(deep=False))
            self.model_ = real.fit(self.view(table, y), y, sample_weight)
        return self

    def call(self, method, X, *args):
        table = read_as_fitted(self, X)
        return getattr(self.model_, method)(self.view(table, None), *args)

    def predict(self, X):
        return self.call("predict", X)

    def score(self, X, y, sample_weight=None):
        return self.call("score", X, y, sample_weight)


def in_turn(table, names):
    columns = (table.column(i % len(table.names)).array for i in range(len(names)))
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


class CountsPerClass(ThroughView, HerdingClassifier):
    """Takes the check's columns in turn as the counts of each class."""

    @property
    def classes_(self):
        return self.model_.classes_

    def view(self, table, y):
        labels = getattr(self, "classes_", np.arange(2)) if y is None else np.unique(np.asarray(y))
        names = (int(k) if isinstance(k, float) and k.is_integer() else k for k in labels.tolist())
        return in_turn(table, [*map(str, names)])

    def predict_proba(self, X):
        return self.call("predict_proba", X)

    def predict_log_proba(self, X):
        return self.call("predict_log_proba", X)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # the columns are no real history
        return tags


class WithImpressions(ThroughView, SelectionCorrectedEngagement):
    """Adds a last column of impressions to the check's X, which is all content."""

    def view(self, table, y):
        return in_turn(table, [*map(str, table.names)]).assign(shown=1000)


class AsSteps(ThroughView, BassRegressor):
    """Takes the check's columns in turn as the clock and the counts of steps of one hour."""

    def view(self, table, y):
        numbers = [np.abs(read_numbers(table.column(i))) for i in range(len(table.names))]
        steps = in_turn(Table(np.transpose(numbers)), ["clock", "seen", "recent"])
        return steps.assign(thread=1, age=1.0, width=1.0)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the score is a log-likelihood
        return tags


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
