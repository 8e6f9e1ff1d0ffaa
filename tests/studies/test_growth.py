"""The growth studies on few trials. Each bound is the target, widened by the trials' own noise."""

import pytest
from numpy.testing import assert_allclose

from tests.studies import growth, reddit
from tests.studies.test_small_versions import noise


@pytest.mark.parametrize("name", list(growth.MARKETS)[::2])
def test_the_classic_model_recovers_its_truth(name):
    centres, covered = growth.recovery(name, 30)
    assert_allclose(centres[:3], 1, atol=0.1)
    assert centres[3] < 0.1
    assert covered.min() > 0.92 - noise(0.92, 30)


@pytest.mark.parametrize(
    ("name", "model"), [("fading, with replies", "fading"), ("a market with imitation", "classic")]
)
def test_forecasts_from_one_threads_first_hours_cover(name, model):
    assert growth.beyond(name, model, 6, 15)[0] > 0.85 - noise(0.85, 15)


def test_forecasts_cover_threads_that_are_still_taking_off():
    name = "a market that peaks after a day"
    assert growth.beyond(name, "fading", 12, 8, n_threads=12)[0] > 0.85 - noise(0.85, 8)


@pytest.mark.skipif(not reddit.FOLDER.exists(), reason="SKHERD_DATA holds no Reddit threads")
def test_forecasts_of_reddit_threads_beat_the_baselines():
    [(_, everyone, busy)] = reddit.measure([3])
    assert_allclose(everyone[["Szabo-Huberman", "Pinto"]], [0.439, 0.429], atol=1e-3)
    for errors in (everyone, busy):
        assert errors["skherd"] < errors[["Szabo-Huberman", "Pinto"]].min()
        assert errors["skherd"] < 1.01 * errors["gradient boosting"]
    assert 0.87 < busy["covered"] < 0.95
