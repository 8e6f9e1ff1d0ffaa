import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from skherd import rank_content
from tests.studies.ranking import simulate


def rank(table, content="ad", **roles):
    return rank_content(
        table,
        content,
        **{"impressions": "impressions", "outcome": "clicks", "random_state": 0} | roles,
    )


def table(*rows, columns=("ad", "bin", "impressions", "clicks")):
    return pd.DataFrame(rows, columns=list(columns))


@pytest.fixture
def export():
    export = simulate(np.random.default_rng(0), n_ads=4, n_posts=2, n_bins=3)[0]
    return export.assign(ad="ad " + export["ad"].astype(str), spend=export["impressions"] / 90)


@pytest.fixture
def steered():
    """B is better in both bins, and A went to those who click, at three times the price."""
    return table(
        ("A", "old", 900_000, 36_000, 27_000.0),
        ("A", "young", 100_000, 1000, 1000.0),
        ("B", "old", 100_000, 5000, 6000.0),
        ("B", "young", 900_000, 13_500, 18_000.0),
        columns=["ad", "bin", "impressions", "clicks", "spend"],
    )


def test_rates_and_costs_are_those_of_the_common_mix(steered):
    ranking = rank(steered, bins="bin", spend="spend")
    assert ranking.index.tolist() == ["B", "A"]
    assert_allclose(ranking["raw_rate"], [0.0185, 0.037])
    assert_allclose(ranking["rate"], [0.0325, 0.025], rtol=0.005)
    assert_allclose(ranking["raw_cost"], [24_000 / 18_500, 28_000 / 37_000])
    assert_allclose(ranking["cost_per_result"], [0.04, 0.02] / ranking["rate"], rtol=1e-3)
    assert ranking["p_best"].tolist() == [1, 0]


def test_ads_that_share_no_bin_cannot_be_told_apart():
    ranking = rank(table(("A", "old", 10**6, 12_000), ("B", "young", 10**6, 10_000)), bins="bin")
    assert ranking["p_best"].between(0.3, 0.7).all()


def test_posts_that_disagree_widen_the_intervals():
    def width(gap, **roles):
        clicks = [1000 + gap, 1000 - gap, 1000, 1200 + gap, 1200 - gap, 1200]
        posts = pd.DataFrame(
            {"ad": list("AAABBB"), "id": range(6), "impressions": 99_991, "clicks": clicks}
        )
        best = rank(posts, **roles).iloc[0]
        return best["ci_high"] - best["ci_low"], best["noise"]

    (pooled, said), (alike, _), (apart, says) = (
        width(400),
        width(0, post="id"),
        width(400, post="id"),
    )
    assert pooled < alike < apart / 3
    assert (said, says) == ("sampling only", "sampling and posts")


def test_ads_are_compared_within_the_ad_sets_that_they_share():
    rates = np.outer([1, 1.15], [0.005, 0.01, 0.02, 0.04]).ravel()
    posts = pd.DataFrame(
        {
            "ad": list("AAAABBBB"),
            "set": list("wxyz") * 2,
            "id": range(8),
            "impressions": 200_000,
            "clicks": np.rint(200_000 * rates),
        }
    )
    assert rank(posts, post="set").loc["B", "p_best"] > 0.95
    assert rank(posts, post="id").loc["B", "p_best"] < 0.7


def test_within_ranks_each_test_at_its_own_mix(steered):
    other = table(("A", "teen", 500_000, 50_000), ("C", "teen", 400_000, 20_000))
    tests = pd.concat(
        [other.assign(test=2), steered.assign(test=1), table(("D", "old", 70, 3)).assign(test=3)]
    )
    ranking = rank(tests, bins="bin", within="test")
    assert ranking.index.names == ["test", "ad"]
    assert ranking.index.tolist() == [(1, "B"), (1, "A"), (2, "A"), (2, "C"), (3, "D")]
    assert_allclose(ranking["rate"][:4], [0.0325, 0.025, 0.1, 0.05], rtol=0.01)
    assert ranking["p_best"].tolist() == [1, 0, 1, 0, 1]


def test_each_campaign_may_have_its_own_best_bin():
    """Equal ads, steered to the bin that clicks in their campaign or to the other."""
    rows = [
        (test, ad, bin_, shown, shown * (0.04 if bin_ == test else 0.01))
        for test in range(2)
        for ad, sizes in enumerate([(90_000, 0), (0, 80_000), (30_000, 50_000), (70_000, 20_000)])
        for bin_, shown in enumerate(sizes)
    ]
    tests = table(*rows, columns=["test", "ad", "bin", "impressions", "clicks"])
    rates = rank(tests, bins="bin", within="test")["rate"].groupby("test")
    assert (rates.max() / rates.min() < 1.03).all()


def test_ads_that_are_sent_to_their_fans_are_not_flattered():
    """Every ad's fans are in its own bins. Its other bins are too thin to speak for themselves."""
    rng = np.random.default_rng(0)
    fans = np.arange(8) % 4 == np.arange(60)[:, None] % 4
    shown, rates = np.where(fans, 20_000, 100), np.where(fans, 0.015, 0.01)
    ad, bin_ = np.indices(fans.shape).reshape(2, -1)
    counts = {"impressions": shown.ravel(), "clicks": rng.binomial(shown, rates).ravel()}
    ranking = rank(pd.DataFrame({"ad": ad, "bin": bin_} | counts), bins="bin")
    # The thin bins have 360 clicks and two thirds of the truth, which they give to within 3.5%.
    assert ranking["rate"].mean() == pytest.approx(rates.mean(), rel=3 * 0.035)


def test_a_level_that_was_never_shown_keeps_its_row(export):
    unseen = export[:1].assign(ad="new", impressions=0, clicks=None, spend=0)
    ranking = rank(pd.concat([export, unseen]), bins="bin", post="post", spend="spend")
    assert ranking.loc["new", ["raw_rate", "raw_cost", "cost_per_result"]].isna().all()
    assert (ranking["ci_high"] / ranking["ci_low"]).idxmax() == "new"
    assert ranking["p_best"].sum() == pytest.approx(1)


def test_the_form_of_the_export_changes_nothing(export):
    roles = {"bins": "bin", "post": "post", "spend": "spend"}
    expected, before = rank(export, **roles), export.copy()
    assert_frame_equal(export, before)
    half = export.assign(impressions=export["impressions"] // 3, clicks=0, spend=0)
    rest = export.assign(impressions=export["impressions"] - half["impressions"])
    for other in (
        export[::-1],
        pl.from_pandas(export),
        export.convert_dtypes(),
        pd.concat([half, rest]),
    ):
        assert_frame_equal(rank(other, **roles), expected, check_index_type=False)
    counts = ["impressions", "clicks", "spend"]
    subtotals = export.groupby(["ad", "post"], as_index=False)[counts].sum().assign(bin=99)
    with pytest.warns(UserWarning, match="Left out as totals"):
        found = rank(pd.concat([export[counts].sum().to_frame().T, export, subtotals]), **roles)
    assert_frame_equal(found, expected, check_index_type=False)


def test_the_seed_moves_neither_the_rates_nor_the_order(export):
    first, second = (rank(export, bins="bin", random_state=seed) for seed in (1, 2))
    assert first["rate"].equals(second["rate"])
    assert_allclose(first["p_best"], second["p_best"], atol=0.02)


@pytest.mark.parametrize("label", [None, "Gesamt"])
def test_a_totals_row_is_no_version(label):
    test = table(
        ("A", 0, 4013, 40), ("B", 0, 3977, 52), ("C", 0, 4105, 31), (label, 0, 12_095, 123)
    )
    with pytest.warns(UserWarning, match="Left out as totals"):
        assert rank(test).index.tolist() == ["B", "A", "C"]


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        ({"clicks": 0}, {}, "'clicks' adds up to 0"),
        ({"clicks": -1}, {}, "negative count"),
        ({"clicks": 0.02}, {}, "rates where counts are needed"),
        (
            {"ad": ["A", "A", "B", None]},
            {"impressions": "clicks", "outcome": "spend"},
            "'ad' has a blank",
        ),
        ({"spend": "$3"}, {"spend": "spend"}, "'spend' has text"),
        ({}, {"bins": "ad"}, "'ad' has two roles"),
        ({}, {"within": "ad"}, "'ad' has two roles"),
        ({}, {"outcome": "Clicks"}, "Did you mean 'clicks'"),
        ({}, {"content": None}, "columns for content"),
    ],
)
def test_bad_input(steered, change, roles, message):
    with pytest.raises(ValueError, match=message):
        rank(steered.assign(**change), **roles)


@pytest.mark.parametrize(
    "counts",
    [
        [(10, 0), (10, 10)],
        [(1, 1), (2, 2)],
        [(10**10, 10**8), (10**10, 2 * 10**8)],
        [(10**6, 0), (10**6, 1)],
        [(5, 1)],
    ],
)
def test_extreme_counts_converge(counts):
    ranking = rank(table(*((i, 0, *pair) for i, pair in enumerate(counts))))
    assert (ranking["ci_low"] < ranking["rate"]).all()
    assert (ranking["rate"] < ranking["ci_high"]).all()
    assert ranking["raw_rate"].is_monotonic_decreasing
