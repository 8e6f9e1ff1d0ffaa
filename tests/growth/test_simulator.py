import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skherd.datasets import make_arrivals


def test_without_sleep_a_large_market_follows_bass_curve():
    data = make_arrivals(4, market=20_000, cycle=[1], hours=24, random_state=0)
    fade = np.exp(-0.09 * 24)
    assert len(data.frame) / 80_000 == pytest.approx((1 - fade) / (1 + 8 * fade), rel=0.02)


@pytest.mark.parametrize("model", ["classic", "fading"])
def test_people_come_in_proportion_to_how_many_are_awake(model):
    data = make_arrivals(
        5000, model=model, market=100, imitation=0, innovation=0.03, random_state=0
    )
    ages = data.frame["time"] - data.frame["thread"].map(data.posted)
    assert ages.between(pd.Timedelta(0), data.until).all()
    if model == "fading":
        assert len(ages) / 5000 == pytest.approx(3 * 6 * (1 - 1 / 9), rel=0.03)
    shares = np.bincount(data.frame["time"].dt.hour // 4) / len(ages)
    assert_allclose(6 * shares, data.cycle.to_numpy().reshape(6, -1).mean(axis=1), rtol=0.1)
    assert data.cycle[3.0] < 0.15 < 1.4 < data.cycle[15.0]
