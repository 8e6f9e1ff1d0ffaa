"""Results do not depend on row order or on names, and weights equal repeated rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

from skherd import HerdingClassifier
from skherd.datasets import make_feed, make_threads
from skherd.reach.model import FAMILIES
from tests.support import counted, engagement_model, reach_model

seeds = st.integers(0, 10**6)


@st.composite
def herding_cases(draw):
    log = make_threads(
        20,
        15,
        base_rates=(0.4, 0.3, 0.3),
        n_questions=2,
        question_spread=0.3,
        tie_size=2,
        random_state=draw(seeds),
    ).frame
    covariates = draw(st.sampled_from([None, ["question", "time"]]))
    model = HerdingClassifier(
        draw(st.sampled_from(["random", "global", "local"])),
        epsilon=draw(st.sampled_from(["per_class", "shared", 0.5])),
        covariates=covariates,
    )
    return (
        model,
        counted(log, window=draw(st.sampled_from([None, 3])), keep=covariates),
        log["choice"],
    )


@st.composite
def feed_cases(draw, kind):
    n_pages, max_age = draw(st.sampled_from([(1, 1), (4, 3), (24, 3)]))
    feed = make_feed(
        n_pages,
        400,
        max_age=max_age,
        n_bins=2,
        n_content=2,
        size_spread=0.3,
        post_shock=0.2,
        random_state=draw(seeds),
    )
    if max_age == 1:
        feed.frame = feed.frame.drop(columns="post")  # so that repeated rows are independent
    stage = reach_model(
        feed, family=draw(st.sampled_from(FAMILIES)), post="post" if max_age > 1 else None
    )
    if kind == "reach":
        return stage, feed.frame, feed.frame[feed.impressions]
    options = {
        "dispersion": [0.0, "auto"],
        "exposure": ["predicted", "observed"],
        "controls": [None, "page"],
        "alpha": [0.0, 5.0],
    }
    params = {name: draw(st.sampled_from(values)) for name, values in options.items()}
    return (
        engagement_model(feed, first_stage=stage, post=None, **params),
        feed.frame,
        feed.frame["likes"],
    )


CASES = {
    "herding": herding_cases(),
    "reach": feed_cases("reach"),
    "engagement": feed_cases("engagement"),
}
pytestmark = [
    pytest.mark.parametrize("kind", CASES),
    pytest.mark.filterwarnings("ignore:Column 'likes' exceeds"),
]


def predictions(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def assert_same_fit(one, other, X):
    assert_allclose(predictions(one, X), predictions(other, X), rtol=1e-4)
    assert_allclose(one.summary(), other.summary(), rtol=1e-3, atol=1e-4)


@settings(max_examples=25)
@given(st.data(), seeds)
def test_row_order(kind, data, seed):
    model, X, y = data.draw(CASES[kind])
    order = np.random.default_rng(seed).permutation(len(X))
    assert_same_fit(clone(model).fit(X, y), clone(model).fit(X.iloc[order], y.iloc[order]), X)


@settings(max_examples=25)
@given(st.data(), seeds)
def test_weights_equal_repeated_rows(kind, data, seed):
    model, X, y = data.draw(CASES[kind])
    weights = np.random.default_rng(seed).integers(0, 4, len(X))
    rows = np.arange(len(X)).repeat(weights)
    weighted, repeated = (
        clone(model).fit(X, y, weights),
        clone(model).fit(X.iloc[rows], y.iloc[rows]),
    )
    assert_same_fit(weighted, repeated, X.iloc[rows])
    assert weighted.score(X, y, weights) == pytest.approx(
        repeated.score(X.iloc[rows], y.iloc[rows]), rel=1e-5
    )


@settings(max_examples=25)
@given(st.data())
def test_relabelling(kind, data):
    model, X, y = data.draw(CASES[kind])

    def backwards(label):
        return "".join(chr(2000 - ord(letter)) for letter in str(label)).encode().hex() + "x"

    renamed = X.assign(
        **{
            name: X[name].map(backwards)
            for name in ("page", "post", "type", "question")
            if name in X
        }
    )
    expected = predictions(clone(model).fit(X, y), X)
    if kind == "herding":
        renamed = renamed.rename(columns={label: backwards(label) for label in set(y)})
        y, expected = y.map(backwards), expected[:, ::-1]
    assert_allclose(predictions(model.fit(renamed, y), renamed), expected, rtol=1e-4)
