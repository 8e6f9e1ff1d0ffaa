"""Persons, and groups of several columns, against a loop."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skherd import EarlierChoices


@pytest.mark.parametrize("group", [None, "page", ["page", "post"]])
@pytest.mark.parametrize("seed", range(3))
def test_remembered_events_count_as_in_a_loop(group, seed):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {
            "page": rng.choice(list("pqrstuv"), 80),
            "post": rng.integers(3, size=80),
            "user": rng.choice([None, None, *"hijklmnop"], 80),
            "time": np.sort(rng.integers(30, size=80)),
            "choice": rng.choice(list("ab"), 80),
        }
    )
    keys = log[[] if group is None else np.ravel(group)].to_numpy()
    user, time = (
        log["user"].astype(object).fillna(log.index.to_series()).to_numpy(),
        log["time"].to_numpy(),
    )
    sees = (keys[:, None] == keys).all(axis=2) & (time[:, None] > time) & (user[:, None] != user)
    expected = sees @ pd.get_dummies(log["choice"], dtype=float).to_numpy()
    counter = EarlierChoices("choice", group=group, time="time", person="user")
    assert_array_equal(counter.fit_transform(log), expected)
    for fitted_until, start in [(25, 25), (30, 27), (4, 4)]:
        fitted = pickle.loads(pickle.dumps(counter.fit(log[time < fitted_until])))
        assert_array_equal(fitted.transform(log[time >= start]), expected[time >= start])


def test_a_subclass_may_fix_the_roles(log):
    class ByThread(EarlierChoices):
        def __init__(self, window=None):
            super().__init__("choice", group="thread", window=window)

    expected = EarlierChoices("choice", group="thread", window=3).fit_transform(log)
    assert ByThread(3).fit_transform(log).equals(expected)


def test_output_names_are_text():
    fitted = EarlierChoices(0, keep=1).fit([[0, 5], [1, 6]])
    assert fitted.get_feature_names_out([7, 8]).tolist() == ["0", "1", "x8"]
