import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

from skherd import pivot_bins, tidy_export

ROLES = {"post": ["ad", "text"], "bins": ["age", "sex"], "impressions": "seen", "outcomes": "taps"}


@pytest.fixture
def export():
    rows = [
        ("b", "Hi", 25, "f", 70, None),
        ("a", "Hi", 25, "f", 31, 1),
        ("a", "Hi", 18, "m", 0, 0),
        ("a", "Hi", 25, "f", 12, 2),
        ("a", "Yo", 25, "m", 55, 4),
    ]
    return pd.DataFrame(rows, list("vwxyz"), ["ad", "text", "age", "sex", "seen", "taps"])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_one_row_per_post_and_bin(export, library):
    tidy = tidy_export(library(export), **ROLES)
    assert type(tidy) is type(library(export))
    assert {name: list(tidy[name]) for name in tidy.columns} == {
        "post": [0, 0, 1, 2],
        "bin": ["18, m", "25, f", "25, m", "25, f"],
        "ad": ["a", "a", "a", "b"],
        "text": ["Hi", "Hi", "Yo", "Hi"],
        "age": [18, 25, 25, 25],
        "sex": ["m", "f", "m", "f"],
        "seen": [0, 43, 55, 70],
        "taps": [0, 3, 4, 0],
    }


def test_totals_are_left_out(export):
    total = pd.DataFrame({"seen": [168], "taps": [7]})
    with pytest.warns(UserWarning, match=r"totals: rows \[0\]"):
        tidy = tidy_export(pd.concat([total, export]), **ROLES)
    assert (len(tidy), tidy["seen"].sum()) == (4, 168)


def test_pivot_bins_pivots_it(export):
    tidy, (wide, shown) = tidy_export(export, **ROLES), pivot_bins(export, **ROLES)
    pivoted = tidy.pivot(index="post", columns="bin", values="seen").fillna(0)
    assert wide[shown].to_numpy().tolist() == pivoted[["25, f", "25, m"]].to_numpy().tolist()


def test_a_tidy_table_stays_as_it_is(export):
    tidy = tidy_export(export, **ROLES)
    again = tidy_export(tidy, **ROLES | {"post": ["post", "text"], "bins": "bin"})
    assert_frame_equal(again, tidy[again.columns])


@pytest.mark.parametrize(("old", "new"), [("ad", "post"), ("age", "bin")])
def test_no_column_is_overwritten(export, old, new):
    roles = {key: [new if name == old else name for name in ROLES[key]] for key in ("post", "bins")}
    with pytest.raises(ValueError, match=f"needs the name '{new}'"):
        tidy_export(export.rename(columns={old: new}), **ROLES | roles)


def test_bins_whose_joined_names_collide_are_refused(export):
    export = export[:2].assign(age=["a, b", "a"], sex=["c", "b, c"])
    with pytest.raises(ValueError, match="Two bins are called 'a, b, c'"):
        tidy_export(export, **ROLES)
