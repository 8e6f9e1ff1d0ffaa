import matplotlib.pyplot as plt
import pandas as pd
import polars as pl
import pytest
from matplotlib.dates import num2date
from numpy.testing import assert_allclose

from skherd import BassRegressor, count_arrivals
from skherd.datasets import make_arrivals
from skherd.plots import GrowthDisplay
from tests.studies.growth import steps_of

HOUR = pd.Timedelta(hours=1)


@pytest.fixture(autouse=True)
def close():
    yield
    plt.close("all")


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pl.from_pandas])
def test_the_band_starts_at_the_lead_and_nights_are_local(convert):
    data = make_arrivals(100, random_state=0)
    data.frame["time"] = data.frame["time"].dt.tz_localize("Asia/Tokyo")
    data.posted = data.posted.dt.tz_localize("Asia/Tokyo")
    steps = steps_of(data)
    model = BassRegressor("classic").fit(steps, steps["arrivals"])
    display = GrowthDisplay.from_estimator(
        model, convert(steps), data.until, lead=6 * HOUR, thread=3, random_state=0
    )
    expected = model.forecast(steps_of(data, 6 * HOUR), data.until, random_state=0).loc[3]
    assert_allclose(display.forecast.iloc[0], expected["seen"])
    assert_allclose(display.forecast.iloc[-1], expected[1:], atol=3)
    assert display.forecast.index[0] == data.posted[3] + 6 * HOUR
    assert display.observed.iloc[-1] == (data.frame["thread"] == 3).sum()
    [nights] = [part for part in display.ax_.collections if part.get_label() == "night"]
    shaded = {
        t.hour for path in nights.get_paths() for t in num2date(path.vertices[:, 0], "Asia/Tokyo")
    }
    assert shaded == {22, 23, 0, 1, 2, 3, 4, 5}
    drawn = display.cycle_ax_.lines[0].get_ydata()
    assert drawn.max() == pytest.approx(model.cycle_["rate"].max(), rel=0.01)
    with pytest.raises(ValueError, match="thread="):
        GrowthDisplay.from_estimator(model, steps, data.until)


def test_numbers_are_plotted_by_age():
    steps = count_arrivals(range(1, 9), counts=[9, 20, 41, 70, 95, 90, 66, 37], posted=0)
    model = BassRegressor("classic", cycle=0).fit(steps, steps["arrivals"])
    display = GrowthDisplay.from_estimator(model, steps, 12, random_state=0)
    assert display.forecast.index.tolist() == [8, 9, 10, 11, 12]
    assert (display.cycle_ax_, display.ax_.get_xlabel()) == (None, "age")
