"""Arithmetic on long arrays: in blocks, by group, and without dividing by zero."""

import numpy as np
from scipy import sparse

from skherd._base.typing import Array, Rows

BLOCK_ROWS = 8192  # so that the temporaries of a block of terms fit the processor's cache

# Unlike @, np.dot lets other threads run while it reduces long arrays to a small result.
dot = np.dot


def blocks(n_rows: int, size: int = 65_536) -> list[slice]:
    """Split rows into blocks, so that the temporaries of each stay in the processor's cache."""
    # sklearn's gen_batches checks its arguments, which adds two fifths to a small prediction.
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def at_rows(values: Array, rows: Rows) -> Array:
    """Return ``values[:, rows]``, for which ``take`` is several times quicker than an index."""
    return values[:, rows] if isinstance(rows, slice) else values.take(rows, axis=1)


def sum_by(codes: Array, values: Array, size: int) -> Array:
    """Add up the values of each group. A plain sum is several times faster for a single one."""
    return values.sum(keepdims=True) if size == 1 else np.bincount(codes, values, size)


def max_by(codes: Array, values: Array, size: int) -> Array:
    """Return the greatest value of each group, which is -inf for an empty one."""
    most = np.full(size, -np.inf)
    np.maximum.at(most, codes, np.asarray(values, dtype=float))
    return most


def running_sums(values: Array) -> Array:
    """Add up rows from the first on, starting with a row of zeros."""
    sums = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums


def summing_matrix(codes: Array, size: int, weights: Array | None = None) -> sparse.csc_array:
    """Return the matrix that adds up the (weighted) rows of each group."""
    weights = np.ones(len(codes)) if weights is None else weights
    return sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), shape=(size, len(codes)))


def weighted_gram(matrix: Array, weights: Array) -> Array:
    """Return ``matrix.T @ diag(weights) @ matrix``, in blocks that suit BLAS for tall matrices."""
    total = np.zeros((matrix.shape[1],) * 2)
    for rows in blocks(len(matrix), BLOCK_ROWS):
        total += dot(matrix[rows].T * weights[rows], matrix[rows])
    return total


def ratio(numerator: Array | float, denominator: Array) -> Array:
    """Divide, with zero where the denominator is zero."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def inverse_root(diagonal: Array) -> Array:
    """Return the factors that scale a matrix's diagonal to one. A zero's factor is one."""
    return 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
