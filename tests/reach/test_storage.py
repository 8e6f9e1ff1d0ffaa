"""The first stage depends on the data, and not on how they are stored or named."""

import datetime
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skherd import EdgeRankRegressor
from skherd.datasets import make_feed
from skherd.reach.model import FAMILIES

FEED = make_feed(6, 120, max_age=2, n_bins=1, random_state=2)
POSTS = FEED.frame.assign(fans=FEED.frame["fans_0"].round(), paid=FEED.frame["post"] % 3 // 2)
ROLES = {
    "audience": "fans",
    "page": "page",
    "post_type": "type",
    "post_age": "age",
    "covariates": "paid",
    "post": "post",
}
TABLE, SHOWN = POSTS[list(ROLES.values())], POSTS["shown_0"]
STORED = {
    "polars": pl.DataFrame(TABLE.to_dict("list")),
    "objects": TABLE.astype(object),
    "nullable": TABLE.convert_dtypes(),
    "narrow": TABLE.astype({"fans": "float32", "page": "int8", "age": "float32", "paid": bool}),
    "sparse": TABLE.astype({"paid": pd.SparseDtype(int, 0), "age": pd.SparseDtype(int, 0)}),
    "text ids": TABLE.astype({"page": str, "post": str}),
    "durations": TABLE.assign(age=pd.to_timedelta(TABLE["age"], unit="D")),
    "categories in reverse": TABLE.assign(
        type=pd.Categorical(TABLE["type"], ["unused", *sorted(set(TABLE["type"]), reverse=True)])
    ),
    "unused columns": TABLE.assign(**{"Ad ID": POSTS["post"] // 2, "blank": None}).iloc[:, ::-1],
}


def numbers(model, X, y=SHOWN, weights=None, at=None):
    model.fit(X, y, weights)
    return np.r_[model.summary().to_numpy().ravel(), model.predict(X if at is None else at)]


@pytest.mark.parametrize("family", ["lognormal", "negative_binomial"])
@pytest.mark.parametrize("form", STORED)
def test_storage_changes_no_number(form, family):
    model = EdgeRankRegressor(**ROLES, family=family)
    stored = numbers(model, STORED[form], SHOWN.astype("float32"))
    assert_allclose(stored, numbers(model, TABLE), rtol=1e-6)


def test_names_change_no_number():
    names = dict(zip(TABLE, ["post", "Ad ID", "page", "age[1]", "type", "x0"], strict=True))
    renamed = EdgeRankRegressor(**{role: names[column] for role, column in ROLES.items()})
    assert_allclose(
        numbers(renamed, TABLE.rename(columns=names)), numbers(EdgeRankRegressor(**ROLES), TABLE)
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_with_a_monotonic_curve_weights_equal_repeated_rows(family):
    weights = np.random.default_rng(0).choice([0, 1, 2, 9], len(TABLE))
    rows = TABLE.index.repeat(weights)
    shown = np.rint(SHOWN * (1.2 + np.sin(4 * np.log(TABLE["fans"]))))  # so the constraint binds
    model = EdgeRankRegressor(**ROLES, family=family, monotonic=True)
    weighted = numbers(model, TABLE, shown, weights)
    assert_allclose(weighted, numbers(model, TABLE.loc[rows], shown[rows], at=TABLE), rtol=1e-5)


DAYS = pd.Series(pd.date_range("2026-03-28", periods=3, tz="Europe/Berlin"))  # the clocks change
ZONED = [
    pd.DataFrame({"day": DAYS}),
    pd.DataFrame({"day": DAYS.dt.tz_convert("Asia/Kolkata").dt.as_unit("s")}),
    pd.DataFrame({"day": DAYS.dt.tz_convert("UTC").dt.as_unit("ns").astype("category")}),
    pd.DataFrame({"day": DAYS.astype(object)}),
    pl.DataFrame({"day": [day.to_pydatetime() for day in DAYS]}),
]
DATES = [datetime.date(2026, 3, day) for day in (28, 29, 30)]
NAIVE = [
    *(pd.DataFrame({"day": pd.to_datetime(DATES).as_unit(unit)}) for unit in ("s", "ns")),
    pd.DataFrame({"day": DATES}),
    pl.DataFrame({"day": DATES}),
    pl.DataFrame({"day": DATES}).cast(pl.Datetime("ms")),
]


def fit_days(table):
    return EdgeRankRegressor(page="day", family="poisson").fit(table, [10, 20, 30])


@pytest.mark.parametrize("tables", [ZONED, NAIVE])
def test_the_same_instants_are_the_same_label(tables):
    for model in map(fit_days, tables):
        for table in tables:
            assert_allclose(model.predict(table[::-1]), [30, 20, 10], rtol=1e-6)


def test_times_with_and_without_a_zone_are_not_guessed_to_match():
    with pytest.raises(ValueError, match=r"'day' holds times without a zone.*tz_localize"):
        fit_days(ZONED[0]).predict(NAIVE[0])


def test_a_level_has_one_name_in_every_unit():
    model = EdgeRankRegressor(post_type="day")
    for table in NAIVE[:2]:
        terms = model.fit(table, [10, 20, 30], sample_weight=2).summary().index
        assert terms[0] == "day[2026-03-29 00:00:00]"


def test_format_1_keeps_its_reference_its_marks_and_its_times():
    """Release 0.1.0 saved this model, with a lone first type, a collinear term and zoned days."""
    model, columns, predicted, summary = joblib.load(
        Path(__file__).parents[1] / "saved" / "format_1_reach.joblib"
    )
    table = pd.DataFrame(columns)
    table["day"] = pd.to_datetime(table["day"], utc=True).astype("category")
    assert_allclose(model.predict(table), predicted, rtol=1e-9)
    with pytest.warns(UserWarning, match="rests on one cluster"):
        assert_allclose(model.summary(), summary, rtol=1e-9)
    assert model.reference_ == {"type": "album", "day": "2026-03-28 00:00:00+01:00"}
    assert clone(model).get_params() == model.get_params()
