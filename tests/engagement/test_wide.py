"""Sparse content and controls with thousands of levels."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skherd import SelectionCorrectedEngagement, bootstrap


def posts_with_words(n_posts, n_words, per_post=12):
    """Return a sparse table of impressions and words, the likes, and the words' effects."""
    rng = np.random.default_rng(0)
    columns = (n_words * rng.random(n_posts * per_post) ** 3).astype(int)
    words = sparse.csr_array(
        (np.ones(len(columns)), (np.arange(n_posts).repeat(per_post), columns)), (n_posts, n_words)
    )
    shown, effects = rng.integers(200, 2000, n_posts), rng.normal(0, 0.1, n_words)
    likes = rng.binomial(shown, expit(-3 + words @ effects))
    return sparse.hstack([sparse.csr_array(shown[:, None]), words], format="csr"), likes, effects


def model(**params):
    return SelectionCorrectedEngagement(
        **{"impressions": 0, "exposure": "observed", "alpha": 100.0} | params
    )


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_fifty_thousand_sparse_features_equal_ridge_logistic_regression_and_stay_sparse():
    X, likes, _ = posts_with_words(10_000, 50_000)
    fitted = model()
    assert peak_bytes(lambda: fitted.fit(X, likes).predict(X)) < 100e6  # dense, it would be 4 GB
    words, shown = X[:, 1:], X[:, [0]].toarray()[:, 0]
    stacked = sparse.vstack([words, words], format="csr")
    stacked.indices, stacked.indptr = (
        stacked.indices.astype(np.int32),
        stacked.indptr.astype(np.int32),
    )
    peer = LogisticRegression(C=1 / 100, solver="newton-cg", tol=1e-12)
    peer.fit(stacked, np.repeat([1, 0], len(likes)), sample_weight=np.r_[likes, shown - likes])
    assert_allclose(fitted.coef_, peer.coef_[0], atol=1e-5)
    errors = fitted.summary()["std_err"]
    assert_allclose(errors[words.sum(axis=0) == 0], errors.max())  # the prior's, for unused words


def test_sparse_content_equals_the_same_content_stored_densely():
    X, likes, _ = posts_with_words(1500, 150)
    frame = pd.DataFrame(X.toarray()).add_prefix("x")
    dense = model().fit(frame, likes)
    for table in (X, frame.astype({name: pd.SparseDtype(float, 0) for name in frame.columns[1:]})):
        wide = model().fit(table, likes)
        assert_allclose(wide.coef_, dense.coef_, atol=1e-6)
        assert_allclose(wide.predict(table), dense.predict(frame), rtol=1e-5)
        assert_allclose(wide.predict(frame if table is not X else X.toarray()), wide.predict(table))
        assert_allclose(wide.summary(), dense.summary(), atol=1e-6)


def test_sparse_content_works_with_weights_the_bootstrap_and_a_search():
    X, likes, effects = posts_with_words(600, 300)
    weights = np.arange(600) % 3
    repeated = np.arange(600).repeat(weights)
    assert_allclose(
        model().fit(X, likes, weights).summary(),
        model().fit(X[repeated], likes[repeated]).summary(),
        atol=1e-3,
    )
    shown, rate = X[:, [0]].toarray()[:, 0].astype(int), expit(-3 + X[:, 1:] @ effects)
    redrawn = np.random.default_rng(1).binomial(shown, rate, (20, 600))
    true_spread = np.std([model().fit(X, draw).coef_ for draw in redrawn], axis=0, ddof=1)
    result = bootstrap(model(), X, likes, n_resamples=40, random_state=0)
    assert (result.summary()["std_err"] / true_spread).median() == pytest.approx(1, abs=0.2)
    # The effects have a standard deviation of 0.1, for which the best ridge is 1 / 0.1**2.
    assert GridSearchCV(model(), {"alpha": [1.0, 100.0, 10_000.0]}, cv=3).fit(
        X, likes
    ).best_params_ == {"alpha": 100}


@pytest.mark.parametrize("controls", [["author"], ["author", "day"]])
def test_controls_with_thousands_of_levels_stay_sparse(controls):
    rng, n = np.random.default_rng(0), 60_000
    frame = pd.DataFrame(
        {"author": rng.integers(6000, size=n), "day": rng.integers(2000, size=n), "shown": 500}
    )
    appeal = rng.normal(0, 0.5, 6000)[frame["author"]]
    frame["joke"] = rng.random(n) < expit(2 * appeal)
    likes = rng.binomial(500, expit(-4 + appeal + 0.2 * frame["joke"]))
    fitted = model(impressions="shown", content="joke", controls=controls, alpha=0.0)
    assert peak_bytes(lambda: fitted.fit(frame, likes)) < 100e6  # dense, it would be 2.9 GB
    row = fitted.summary().loc["joke"]
    assert abs(row["coef"] - 0.2) < 3 * row["std_err"] < 0.015
