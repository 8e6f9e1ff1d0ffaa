"""Sums over blocks, sparse terms and the search for lost terms, against dense brute force."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skherd import EdgeRankRegressor, bootstrap


def many_types(n_rows, n_types, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "page": rng.integers(25, size=n_rows),
            "type": rng.integers(n_types, size=n_rows),
            "fans": rng.integers(100, 10_000, n_rows),
            "hour": rng.random(n_rows),
        }
    )
    return frame, rng.poisson(np.sqrt(frame["fans"]) * (1 + frame["type"] % 3))


ROLES = {"audience": "fans", "page": "page", "post_type": "type", "covariates": "hour"}


@pytest.mark.filterwarnings("ignore:.*(no finite estimate|is infinite)")
@pytest.mark.parametrize("family", ["lognormal", "poisson"])
def test_a_category_of_many_levels_gives_what_its_indicators_do(family):
    frame, shown = many_types(2000, 50)
    shown[frame["type"] == 7] = 0
    indicators = pd.get_dummies(frame["type"], prefix="type", drop_first=True)
    frame = frame.join(indicators)

    def numbers(**roles):
        model = EdgeRankRegressor(**ROLES | roles, family=family)
        samples = bootstrap(model, frame, shown, n_resamples=2, random_state=0).samples
        model.fit(frame, shown)
        return np.r_[np.ravel(model.summary()), np.ravel(samples), model.predict(frame)]

    as_numbers = numbers(post_type=None, covariates=[*indicators, "hour"])
    assert_allclose(numbers(), as_numbers, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("n_pages", [1, 25])
def test_several_blocks_give_the_errors_of_one_dense_matrix(n_pages):
    frame, shown = many_types(20_000, 4)
    frame["page"] %= n_pages
    frame["post"] = np.random.default_rng(0).integers(500, size=len(frame))
    model = EdgeRankRegressor(**ROLES | {"audience": None}, post="post").fit(frame, shown)

    table = pd.get_dummies(frame[["type", "hour"]], columns=["type"]).iloc[:, [2, 3, 4, 0]]
    table = table.astype(float).assign(y=np.log1p(shown))
    *X, y = (table - table.groupby(frame["page"]).transform("mean")).to_numpy().T
    influence, cluster = np.linalg.pinv(np.transpose(X)).T, frame[model.clustered_by_]
    scores = pd.DataFrame(influence * (y - y @ influence @ X)[:, None]).groupby(cluster).sum()
    left = 1 - pd.DataFrame(influence**2 / (influence**2).sum(axis=0)).groupby(cluster).sum()
    if n_pages == 1:
        left = left.mul(1 - cluster.value_counts(normalize=True), axis=0)
    variance = ((scores / left) ** 2).sum() * (1 - 1 / len(scores))
    assert_allclose(model.summary()["coef"], y @ influence)
    assert_allclose(model.summary()["std_err"], np.sqrt(variance))


@given(st.integers(0, 10_000))
def test_a_term_rests_on_one_cluster_just_if_it_is_unknown_without_it(seed):
    rng, terms = np.random.default_rng(seed), ["a", "b", "c"]
    frame = pd.DataFrame(rng.choice(3, (18, 3), p=[0.8, 0.1, 0.1]), columns=terms)
    frame["page"], frame["post"] = rng.integers(3, size=18), rng.integers(6, size=18)
    X = np.column_stack([frame[terms], pd.get_dummies(frame["page"])]).astype(float)
    is_known = [
        np.isclose((np.linalg.pinv(rest) @ rest).diagonal()[:3], 1)
        for rest in (X[frame["post"] != post] for post in range(6))
    ]
    model = EdgeRankRegressor(page="page", covariates=terms, post="post")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*effect on reach")
        errors = model.fit(frame, rng.poisson(50, 18)).summary()["std_err"]
    assert np.isfinite(errors).tolist() == np.all(is_known, axis=0).tolist()


def test_memory_does_not_grow_with_rows_times_terms():
    frame, shown = many_types(300_000, 100)
    tracemalloc.start()
    EdgeRankRegressor(**ROLES | {"audience": None}).fit(frame, shown)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * 8 * 300_000 * 100
