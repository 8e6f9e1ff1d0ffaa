"""Sorting and combining rows by integer codes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from skherd._base.arrays import blocks, summing_matrix
from skherd._base.typing import Array


def is_sorted(values: Array) -> bool:
    """Tell whether the values never decrease."""
    return bool((values[1:] >= values[:-1]).all())


def stable_order(codes: Array) -> Array:
    """Return ``argsort(codes, kind="stable")`` for non-negative codes, several times faster."""
    ones = np.ones(len(codes), dtype=bool)
    # Transposing a sparse matrix is a counting sort.
    by_code = summing_matrix(codes, int(codes.max()) + 1, ones).tocsr()
    return by_code.indices.astype(np.intp, copy=False)


def unsort(values: Array, order: Array | None) -> Array:
    """Put values that ``order`` sorted back in their first places. ``None`` leaves them."""
    if order is None:
        return values
    result = np.empty_like(values)
    result[order] = values
    return result


def run_starts(*keys: Array) -> Array:
    """Mark the rows at which any key differs from the row before."""
    starts = np.zeros(len(keys[0]), dtype=bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def start_of_run(starts: Array) -> Array:
    """Give each row the position at which its run began."""
    if starts.all():
        return np.arange(len(starts))
    positions = np.flatnonzero(starts)
    return np.repeat(positions, np.diff(positions, append=len(starts)))


def place_in_run(key: Array) -> Array:
    """Count each row's predecessors in its run of equal keys."""
    return np.arange(len(key)) - start_of_run(run_starts(key))


def rows_by_code(codes: Array, size: int = 0) -> list[Array]:
    """List the rows of each code."""
    return np.split(stable_order(codes), np.bincount(codes, minlength=size).cumsum()[:-1])


def compact(codes: Array, size: int) -> tuple[Array, Array]:
    """Renumber codes below ``size`` without gaps, in order. Return them and the old codes."""
    if size > 4 * len(codes):
        return pd.factorize(codes, sort=True)
    present = np.zeros(size, dtype=bool)
    present[codes] = True
    used = np.flatnonzero(present)
    return (codes if len(used) == size else (np.cumsum(present) - 1).take(codes)), used


def one_row_each(codes: Array) -> Array:
    """Return the position of one row for each code."""
    rows = np.zeros(int(codes.max()) + 1, dtype=np.intp)
    for part in blocks(len(codes)):
        rows[codes[part]] = np.arange(part.start, min(part.stop, len(codes)))
    return rows


def distinct_rows(codes: Array, columns: Iterable[Array]) -> tuple[Array, Array]:
    """Split groups until every column is constant within them.

    Return the new codes, which sort as the old ones do, and one row of each new group.
    """
    size, rows, given = int(codes.max()) + 1, None, codes
    for column in columns:
        if rows is not None and (size == len(codes) or is_constant_within(column, codes, rows)):
            continue  # checking is cheaper than hashing
        values, n_values = _small_codes(column)
        codes = np.multiply(codes, n_values, out=None if codes is given else codes)
        codes += values
        size, rows = size * n_values, None
        if size > len(codes):
            codes, rows = _renumber(codes, size)
            size = len(rows)
    return _renumber(codes, size) if rows is None else (codes, rows)


def combine(*keys: Array) -> Array:
    """Code the combinations of some codes, without gaps and in sorted order."""
    return distinct_rows(keys[0], keys[1:])[0]


def _renumber(codes: Array, size: int) -> tuple[Array, Array]:
    shift = len(codes).bit_length()
    if not 4 * len(codes) < size <= 1 << (63 - shift):
        codes = compact(codes, size)[0]
        return codes, one_row_each(codes)
    # Sorting each code with its row packed beneath it is quicker than hashing.
    packed = (codes << shift) | np.arange(len(codes))
    packed.sort()
    starts, order = run_starts(packed >> shift), packed & ((1 << shift) - 1)
    packed[order] = np.cumsum(starts) - 1
    return packed, order[starts]


def is_constant_within(column: Array, codes: Array, rows: Array | None = None) -> bool:
    """Tell whether a column has one value in each group. ``rows`` is one of each, if at hand."""
    expected = column.take(one_row_each(codes) if rows is None else rows)
    return all((expected.take(codes[part]) == column[part]).all() for part in blocks(len(codes)))


def _small_codes(column: Array) -> tuple[Array, int]:
    if column.min() >= 0 and (size := int(column.max()) + 1) < 2**31:
        whole = column.astype(np.int32)
        if column.dtype.kind != "f" or np.array_equal(whole, column):
            return whole, size
    codes, levels = pd.factorize(column)
    return codes, len(levels)
