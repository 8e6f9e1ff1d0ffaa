"""The second stage's terms, stored compactly: bytes where they fit, and sparse where wide."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._columns.terms import Term
from skherd._groups import summing_matrix
from skherd._typing import Array

_MAX_DENSE_LEVELS = 40


class Control(NamedTuple):
    """A fixed effect. Its coefficients sit at ``place``; a dense one leaves out its first level."""

    name: str
    codes: Array
    n_levels: int
    place: slice
    is_wide: bool


class Design(NamedTuple):
    """The terms of each row.

    Coefficients run: bin intercepts, ``content``, ``indicators``, then the columns of ``wide``,
    which begin with ``n_sparse`` of content. The dense matrices have one row per term, and
    ``centres`` has been taken off ``content``.
    """

    n_bins: int
    content: Array
    centres: Array
    indicators: Array
    wide: sparse.csr_array | None
    n_sparse: int
    controls: list[Control]

    @property
    def n_dense(self) -> int:
        """The number of coefficients before the wide ones."""
        return self.n_bins + len(self.content) + len(self.indicators)

    @property
    def n_coefficients(self) -> int:
        """The number of coefficients in all."""
        return self.n_dense + (0 if self.wide is None else self.wide.shape[1])

    @property
    def dense_content(self) -> slice:
        """Where the coefficients of dense content are."""
        return slice(self.n_bins, self.n_bins + len(self.content))

    @property
    def all_content(self) -> Array:
        """Where the coefficients of all content are."""
        return np.r_[self.dense_content, self.n_dense : self.n_dense + self.n_sparse]

    @property
    def absorbed(self) -> Control | None:
        """The wide part, if it is a single fixed effect, which can be eliminated exactly."""
        wide = [control for control in self.controls if control.is_wide]
        return wide[0] if len(wide) == 1 and not self.n_sparse else None

    def take(self, rows: Array) -> "Design":
        """Keep the given rows."""
        return self._replace(
            content=self.content.take(rows, axis=1),
            indicators=self.indicators.take(rows, axis=1),
            wide=None if self.wide is None else self.wide[rows],
            controls=[
                control._replace(codes=control.codes.take(rows)) for control in self.controls
            ],
        )


def build_design(
    n_rows: int,
    n_bins: int,
    content: Iterable[Array],
    sparse_content: sparse.csr_array | None,
    fixed_effects: Sequence[Term],
) -> Design:
    """Lay out the content and the fixed effects."""
    factors = [
        (name, codes, len(levels)) for name, codes, levels in fixed_effects if levels is not None
    ]
    matrix, centres = _stack([_as_bytes(column) for column in content], n_rows)
    n_sparse = 0 if sparse_content is None else sparse_content.shape[1]
    n_indicators = sum(size - 1 for _, _, size in factors if size <= _MAX_DENSE_LEVELS)
    indicators = np.empty((n_indicators, n_rows), dtype=bool)
    wide = [] if sparse_content is None else [sparse_content]
    first = n_bins + len(matrix)
    next_dense, next_wide = first, first + n_indicators + n_sparse
    controls = []
    for name, codes, size in factors:
        if size > _MAX_DENSE_LEVELS:
            wide.append(summing_matrix(codes, size).T)
            place = slice(next_wide, next_wide := next_wide + size)
        else:
            place = slice(next_dense, next_dense := next_dense + size - 1)
            levels = np.arange(1, size, dtype=np.uint8)[:, None]
            np.equal(
                codes.astype(np.uint8),
                levels,
                out=indicators[place.start - first : place.stop - first],
            )
        controls.append(Control(name, codes, size, place, size > _MAX_DENSE_LEVELS))
    joined = sparse.hstack(wide, format="csr") if wide else None
    return Design(n_bins, matrix, centres, indicators.view(np.uint8), joined, n_sparse, controls)


def _as_bytes(column: Array) -> Array:
    if column.min() >= 0 and column.max() <= 255:
        small = column.astype(np.uint8, copy=False)
        if column.dtype.kind != "f" or np.array_equal(small, column):
            return small
    return column


def _stack(columns: list[Array], n_rows: int) -> tuple[Array, Array]:
    if all(column.dtype == np.uint8 for column in columns):
        return np.array(columns, dtype=np.uint8).reshape(-1, n_rows), np.zeros(len(columns))
    matrix = np.array(columns, dtype=float)
    centres = matrix.mean(axis=1)
    matrix -= centres[:, None]
    return matrix, centres
