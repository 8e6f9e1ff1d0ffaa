"""The study of copying on few trials. Each bound is the target, widened by the trials' noise."""

import numpy as np
import pytest

from tests.studies import copying
from tests.studies.test_small_versions import noise


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("at_least", "two-humped tastes"),
        ("at_least", "one to five stars"),
        ("at_least", "4,000 threads of 3"),
        ("at_least", "a window of five"),
        ("at_least", "a trend in the calendar"),
        ("at_least", "the same people in the same order"),
        ("at_least", "8 threads of 100"),
        ("at_most", "100 questions of 2 threads"),
        ("at_most", "the same, people who come back"),
    ],
)
def test_a_row_is_unbiased_and_covers(term, name):
    world = (copying.OWN_TASTES if term == "at_least" else copying.SHARED_TASTES)[name]
    bias, spread, covered = copying.accuracy(term, world, 0.3, 40)
    assert abs(bias) < 0.02 + 2.5 * spread / np.sqrt(40)
    assert covered > 0.92 - noise(0.92, 40)


def test_the_rows_bracket_the_global_models_weight():
    assert copying.bracket(0.1, 10)[3] == 1


@pytest.mark.parametrize(
    "name",
    ["a trend along the thread", "the same people in the same order", "a trend in the calendar"],
)
def test_the_test_keeps_its_size_and_its_power(name):
    assert copying.rejected(copying.TEST_WORLDS[name], 0, 60) < 0.05 + noise(0.05, 60)
    assert copying.rejected(copying.TEST_WORLDS[name], 0.5, 10) > 0.8


def test_the_test_finds_those_who_follow_the_majority():
    world = {"tastes": "none", "rule": "majority", "n_threads": 200, "length": 50}
    assert copying.rejected(world, 0.7, 10) >= 0.9


@pytest.mark.parametrize("experiment", [1, 2])
def test_musiclab(real, experiment):
    real("musiclab", experiment=experiment)
    table = copying.musiclab(experiment)
    assert table.loc[("independent", "at_least"), "ci_low"] <= 0
    assert table.loc[("social", "at_most"), "ci_low"] > 0
