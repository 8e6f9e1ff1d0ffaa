"""Values that are easily lost between one kind of storage and another."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from skherd import EarlierChoices

START = 1_700_000_000_000_000_000


@pytest.mark.parametrize(
    ("start", "dtype"),
    [
        (START, object),
        (START, "Int64"),
        (START, "category"),
        (START, "int64[pyarrow]"),
        (2**63 - 2, object),
        (2**63 - 2, "UInt64"),
    ],
)
def test_long_integer_times_stay_apart(start, dtype):
    time = pd.Series([start + step for step in (3, 0, 2, 1)], dtype=object).astype(dtype)
    log = pd.DataFrame({"choice": "a", "time": time})
    assert EarlierChoices("choice", time="time").fit_transform(log)["a"].tolist() == [3, 0, 2, 1]


@pytest.mark.parametrize("start", [10**25, Decimal(START)])
def test_times_that_no_array_keeps_apart_are_refused(start):
    log = pd.DataFrame({"choice": "a", "time": [start, start + 1]})
    with pytest.raises(ValueError, match="'time' has times too long.*Subtract the first"):
        EarlierChoices("choice", time="time").fit(log)


VALUES = np.array([1.0, np.nan, 2.0, 1.0])
WITH_NAN = {
    "arrow": lambda: pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(pa.array(VALUES))}),
    "masked": lambda: pd.DataFrame({"c": pd.arrays.FloatingArray(VALUES, np.zeros(4, bool))}),
    "dictionary": lambda: pd.DataFrame(
        {"c": pd.arrays.ArrowExtensionArray(pa.array(VALUES).dictionary_encode())}
    ),
    "polars": lambda: pl.DataFrame({"c": VALUES}),
    "table": lambda: pa.table({"c": VALUES}),
}


@pytest.mark.parametrize("storage", WITH_NAN)
def test_nan_is_a_blank_however_it_is_stored(storage):
    assert_array_equal(EarlierChoices("c").fit(WITH_NAN[storage]()).classes_, [1, 2])
    with pytest.raises(ValueError, match="'c' has a blank"):
        EarlierChoices("c", group="c").fit(WITH_NAN[storage]())
