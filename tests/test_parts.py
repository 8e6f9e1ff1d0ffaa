"""The source of parts, on Dask."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

from skherd import herding_test, pivot_bins
from skherd._base.parts import add
from skherd._tables.source import open_source


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = np.sort(rng.integers(60, size=3000))
    kind = pd.Categorical(np.where(np.arange(3000) == 2990, 7, group % 3))
    return pd.DataFrame({"group": group, "kind": kind, "x": rng.random(3000), "y": range(3000)})


@pytest.mark.parametrize("order", ["sorted", "shuffled", "filtered"])
@pytest.mark.parametrize("stored_as", [int, str, "category"])
def test_parts_hold_whole_groups_and_every_row_once(table, order, stored_as):
    table = table.astype({"group": stored_as})
    frame = dd.from_pandas(
        table.sample(frac=1, random_state=0) if order == "shuffled" else table, 7, sort=False
    )
    frame = frame[frame["y"] >= 1000] if order == "filtered" else frame
    with open_source(frame, frame["y"]) as source:
        parts = source.parts([0], together=[0]).keep()
        found = parts.collect(lambda part: (set(part.table.column(0)), part.y[0].tolist()))
        total = parts.sum(lambda part: (part.table.n_rows, [part.y[0].sum()]))
    expected = table["y"][1000 * (order == "filtered") :]
    assert sum(len(groups) for groups, _ in found) == len(set().union(*(g for g, _ in found)))
    assert sorted(y for _, own in found for y in own) == expected.tolist()
    assert total == (len(expected), [expected.sum()])
    assert len(found) > 3


def test_the_outline_shows_every_level_and_range_but_not_every_row(table):
    frame = dd.from_pandas(table, 7)
    with open_source(frame, frame["y"], frame["group"]) as source:
        outline = source.outline([0], [1, 2])
    weighted = table[table["group"] > 0]
    group, kind, x = (outline.table.column(i) for i in range(3))
    assert set(group) == set(weighted["group"])
    assert (set(kind), kind.dtype) == ({0, 1, 2, 7}, "category")
    assert (x.min(), x.max()) == (weighted["x"].min(), weighted["x"].max())
    assert len(group) < 300
    assert outline.weights.sum() == pytest.approx(len(weighted))


def test_arguments_that_do_not_line_up_are_refused(table):
    frame = dd.from_pandas(table, 3)
    for y, message in [
        (table["y"], "y must be too"),
        (frame["y"].repartition(npartitions=2), "in the same partitions"),
        (frame["y"][frame["y"] > 5], "different rows. Filter both alike"),
    ]:
        with pytest.raises(ValueError, match=message), open_source(frame, y) as source:
            source.outline([0])


def test_what_needs_its_rows_in_memory_says_so_at_once(table):
    roles = {"post": "group", "bins": "kind", "impressions": "y", "outcomes": "y"}
    with pytest.raises(TypeError, match=r"on Dask.*Call .compute\(\)"):
        pivot_bins(dd.from_pandas(table, 2), **roles)
    with pytest.raises(TypeError, match=r"LazyFrame. Call .collect\(\)"):
        pivot_bins(pl.LazyFrame({"y": [1]}), **roles)
    with pytest.raises(TypeError, match="on Dask"):
        herding_test(dd.from_pandas(table, 2)["kind"])


def test_sums_keep_their_shape():
    total = add((1, None, [np.array([True, False])]), (2, None, [np.array([True, False])]))
    assert (total[:2], total[2][0].tolist()) == ((3, None), [True, False])


def test_a_part_need_not_give_to_every_sum():
    assert add(None, {"a": 1}, {"a": 2, "b": (3, None)}, {"b": (4, 5)}) == {"a": 3, "b": (7, 5)}
    assert add(None, None) is None
