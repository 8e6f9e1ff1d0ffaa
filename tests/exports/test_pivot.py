"""From a raw export to one row per post."""

import io
import itertools
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skherd import pivot_bins

KEYS = ["campaign", "ad", "gender", "age"]
ROLES = {"post": KEYS[:2], "bins": KEYS[2:], "impressions": "seen", "outcomes": "clicks"}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("all_ages", [None, "", "All"])
def test_pivot_fills_adds_and_leaves_out(library, all_ages):
    export = library(
        {
            "ad": ["Total", "b", "a", "a", "a", "b"],
            "age": [all_ages, "old", "young", "old", "old", "teen"],
            "seen": [24, 7, 9, 5, 3, None],
            "clicks": [6, None, 1, 2, 3, None],
        }
    )
    with pytest.warns(UserWarning, match="hold 24 impressions"):
        wide, shown = pivot_bins(
            export, post="ad", bins="age", impressions="seen", outcomes="clicks"
        )
    assert isinstance(wide, library)
    assert shown == ["seen[old]", "seen[young]"]
    assert wide.to_numpy().tolist() == [["a", 6, 8, 9], ["b", 0, 7, 0]]


def details(seed=0, scale=500):
    """Three campaigns, whose ads share their names, with a fifth of the rows absent."""
    rng = np.random.default_rng(seed)
    rows = itertools.product("ABC", "xyz", ["f", "m"], ["18-24", "25-34", "65+"])
    table = pd.DataFrame(rows, columns=KEYS).sample(frac=0.8, random_state=seed)
    seen = rng.geometric(1 / scale, len(table))
    return table.assign(seen=seen, clicks=rng.binomial(seen, 0.05))


def with_totals(table, levels, label):
    """Add the sums over each set of keys."""
    parts = [table]
    for summed in levels:
        marked = table.assign(**{key: label and f"{label} {key}" for key in summed})
        parts.append(marked.groupby(KEYS, as_index=False).sum())
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)


def check(export, table, **roles):
    with pytest.warns(UserWarning, match="Left out as totals"):
        wide, shown = pivot_bins(export, **ROLES | roles)
    expected, expected_shown = pivot_bins(table, **ROLES | roles)
    assert shown == expected_shown
    assert wide.to_numpy().tolist() == expected.to_numpy().tolist()
    assert wide[shown].to_numpy().sum() == table["seen"].sum()


SUBSETS = [keys for n in range(1, 5) for keys in itertools.combinations(KEYS, n)]
LAYOUTS = {
    **{"+".join(keys): [keys] for keys in SUBSETS},
    "rollup": [KEYS[i:] for i in range(4)],
    "cube of bins": [["age"], ["gender"], KEYS[2:], KEYS],
    "both margins": [KEYS[:2], KEYS[2:]],
    "cube": SUBSETS,
}


@pytest.mark.parametrize("label", ["Alle", "すべて", ""])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_subtotals_are_left_out_at_any_level_and_under_any_name(layout, label):
    check(with_totals(details(), LAYOUTS[layout], label), details())


def test_subtotals_in_polars():
    export = with_totals(details(), LAYOUTS["rollup"], "Tous")
    check(pl.DataFrame(export.to_dict("list")), details())


def test_subtotals_over_a_column_that_is_not_named():
    check(with_totals(details(), [["age"]], "All"), details(), bins="gender")


def test_a_spreadsheets_subtotals_are_named_after_their_posts():
    table = details()
    sums = table.groupby("campaign", as_index=False)[["seen", "clicks"]].sum()
    sums.loc[3] = ["Grand", *table[["seen", "clicks"]].sum()]
    export = pd.concat([table, sums.assign(campaign=sums["campaign"] + " Total")])
    check(export, table, post="campaign")


@given(st.integers(0, 10_000), st.sampled_from([1.2, 2, 5]), st.integers(4, 40))
def test_small_counts_that_often_equal_a_sum_are_all_kept(seed, scale, n_rows):
    table = details(seed, scale)[:n_rows]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*may be chance")
        wide, shown = pivot_bins(table, **ROLES)
    assert wide[shown].to_numpy().sum() == table["seen"].sum()


def pivot(rows):
    export = pd.DataFrame(rows, columns=["ad", "age", "seen", "clicks"])
    return pivot_bins(export, post="ad", bins="age", impressions="seen", outcomes="clicks")[0]


ADDS_UP = [("a", "young", 1203, 11), ("a", "mid", 2114, 20), ("a", "old", 3317, 31)]


@pytest.mark.parametrize(
    "others",
    [
        [("b", "young", 40, 1), ("b", "mid", 50, 2), ("b", "old", 70, 3)],
        [("b", "young", 40, 1), ("b", "mid", 50, 2)],
        [("b", "young", 40, 1), ("c", "young", 50, 2), ("d", "old", 90, 3)],
    ],
)
def test_a_real_row_that_equals_a_sum_is_kept(others):
    assert pivot(ADDS_UP + others)["clicks"][0] == 62


def test_too_little_to_tell_is_kept_with_a_warning():
    with pytest.warns(UserWarning, match="'old' in column 'age'.*may be chance"):
        assert pivot(ADDS_UP)["clicks"].tolist() == [62]


def test_subtotals_that_no_longer_add_up_are_refused():
    export = with_totals(details(), [["age"]], "All")
    export = export.drop(export.query("age == '65+'")["seen"].idxmin())
    with pytest.raises(ValueError, match=r"'All age' in column 'age'.*subtotals, but row \d+ is"):
        pivot_bins(export, **ROLES)


LONG_IDS = """Ad ID,Ad,Age,Seen
,,,60
23851234567890121,same,young,10
23851234567890122,same,young,20
23851234567890122,same,old,30
"""


@pytest.mark.filterwarnings("ignore:Left out as totals")
def test_long_ids_beside_a_totals_row_stay_apart_or_are_refused():
    roles = {"post": ["Ad ID", "Ad"], "bins": "Age", "impressions": "Seen"}
    for export in (
        pd.read_csv(io.StringIO(LONG_IDS), dtype={"Ad ID": str}),
        pd.read_csv(io.StringIO(LONG_IDS), dtype={"Ad ID": "Int64"}),
        pl.read_csv(io.StringIO(LONG_IDS)),
    ):
        ids = pivot_bins(export, **roles)[0]["Ad ID"].to_list()
        assert list(map(int, ids)) == [23851234567890121, 23851234567890122]
    with pytest.raises(ValueError, match=r"'Ad ID' has ids too long.*dtype=str"):
        pivot_bins(pd.read_csv(io.StringIO(LONG_IDS)), **roles)


def with_results(names, types, blanks):
    table = details()
    has_results = (np.arange(len(table)) % 3 > 0) | (not blanks)
    kinds = np.where(table["campaign"] == "A", *types)
    return table.assign(
        **{
            names[0]: pd.Series(table["clicks"] + 1).where(has_results),
            names[1]: pd.Series(kinds, table.index).where(has_results),
        }
    )


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("names", "types", "blanks"),
    [
        (["Results", "Result type"], ["Leads", "Link clicks"], False),
        (["Ergebnisse", "Ergebnistyp"], ["Leads", "Link-Klicks"], True),
        (["Resultados", "Indicador"], ["actions:like", "actions:link_click"], False),
    ],
)
def test_results_of_several_types_are_no_outcome(library, names, types, blanks):
    table = with_results(names, types, blanks)
    mixed, alike = (
        library(part.astype(object).where(part.notna(), None).to_dict("list"))
        for part in (table, table[table["campaign"] != "A"])
    )
    with pytest.raises(ValueError, match=f"{names[0]!r} counts different things.*{names[1]!r}"):
        pivot_bins(mixed, **ROLES | {"outcomes": names[0]})
    assert pivot_bins(mixed, **ROLES)[0]["clicks"].sum() == table["clicks"].sum()
    assert len(pivot_bins(alike, **ROLES | {"outcomes": names[0]})[0]) == 6


def test_a_cost_written_as_text_is_no_type_of_result():
    table = with_results(["taps", "cost per tap"], ["1,20 €", "US$0.35"], blanks=True)
    assert pivot_bins(table, **ROLES | {"outcomes": "taps"})[0]["taps"].sum() == table["taps"].sum()


def real_export(name):
    if "SKHERD_DATA" not in os.environ:
        pytest.skip("SKHERD_DATA is not set.")
    path = Path(os.environ["SKHERD_DATA"], name)
    return pd.read_csv(path, thousands=",", keep_default_na=False, na_values=[""])


def test_a_real_export_with_mixed_results():
    export = real_export("ad_exports/Example_AdsView_Region.csv")
    roles = {"post": "Ad Name", "bins": "Impression Device", "impressions": "Reach"}
    wide, shown = pivot_bins(export, **roles, outcomes="Link Clicks")
    assert wide[shown].to_numpy().sum() == export["Reach"].sum()
    assert wide["Link Clicks"].sum() == export["Link Clicks"].sum()
    translated = export.rename(columns={"Results": "Risultati", "Result Indicator": "Tipo"})
    translated["Tipo"] = translated["Tipo"].str.removeprefix("actions:")
    for table, outcome in ((export, "Results"), (translated, "Risultati")):
        with pytest.raises(ValueError, match="counts different things"):
            pivot_bins(table, **roles, outcomes=outcome)


def test_a_real_export_with_one_type_of_result():
    export = real_export("ad_exports/example_PerfClk_AgeGender.csv")
    roles = {"post": "Ad Set Name", "bins": ["Age", "Gender"], "impressions": "Impressions"}
    wide, shown = pivot_bins(export, **roles, outcomes="Results")
    assert wide[shown].to_numpy().sum() == export["Impressions"].sum()
    assert wide["Results"].sum() == 278
