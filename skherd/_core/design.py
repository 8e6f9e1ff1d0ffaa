"""A regression's terms, stored compactly: bytes where they fit, and sparse where wide.

How a term is stored changes no result.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.arrays import BLOCK_ROWS, at_rows, blocks, summing_matrix
from skherd._base.checks import check_limit
from skherd._base.typing import Array, Rows
from skherd._tables.terms import Term

MAX_DENSE_TERMS = 2000
MANY_TERMS = 100  # fewer take about the memory of the table itself, and so need no limit
_MAX_BYTES = 3 * 10**9
_MAX_DENSE_LEVELS = 40
_MAX_FORMED_LEVELS = 1000


class Columns(NamedTuple):
    """Dense terms, one to a row of ``values``, from which ``centres`` has been taken off.

    ``sizes`` says how far a unit of each coefficient moves a row that has its term.
    """

    values: Array
    centres: Array
    sizes: Array

    @classmethod
    def of(cls, columns: Iterable[Array], n_rows: int, like: "Columns | None" = None) -> "Columns":
        """Stack some columns. Those of a part are centred ``like`` those of the whole."""
        small, width = [], 1
        for column in map(_as_bytes, columns):
            small.append(column)
            width = max(width, 1 if column.dtype == np.uint8 else 8)
            if len(small) > MANY_TERMS:
                what = f"bytes in the first {len(small):,} dense terms on {n_rows:,} rows"
                cure = "Merge rare values, or pass a Dask frame."
                check_limit(len(small) * n_rows * width, _MAX_BYTES, what, cure)
        if like is not None and like.centres.any():
            return like._replace(values=np.array(small, dtype=float) - like.centres[:, None])
        if like is not None:
            return like._replace(values=np.array(small).reshape(-1, n_rows))
        if all(column.dtype == np.uint8 for column in small):
            values = np.array(small, dtype=np.uint8).reshape(-1, n_rows)
            return cls(values, np.zeros(len(values)), np.maximum(values.max(axis=1), 1.0))
        values = np.array(small, dtype=float)
        # A constant column must become exactly zero, and not its mean's rounding error.
        centres = values.mean(axis=1).clip(values.min(axis=1), values.max(axis=1))
        values -= centres[:, None]
        return cls(values, centres, np.sqrt(np.einsum("ij,ij->i", values, values) / n_rows))


class Control(NamedTuple):
    """A slope, which has no codes, or a fixed effect. Its coefficients sit at ``place``."""

    name: str
    codes: Array | None
    n_levels: int
    place: slice

    def take(self, rows: Array) -> "Control":
        """Keep the given rows."""
        return self if self.codes is None else self._replace(codes=self.codes[rows])


class Design(NamedTuple):
    """The terms of each row.

    Coefficients run: the intercepts, the ``dense`` columns, then those of ``wide``. Content comes
    first in both. The widest fixed effects come last, and are ``absorbed``: solves eliminate them.
    ``content`` says where the coefficients of the content are, in the caller's order.
    """

    n_intercepts: int
    dense: list[Columns]
    wide: sparse.csr_array | None
    n_sparse_content: int
    content: Array
    controls: list[Control]
    absorbed: list[int]

    @property
    def n_dense(self) -> int:
        """The number of coefficients before the wide ones."""
        return self.n_intercepts + sum(len(columns.values) for columns in self.dense)

    @property
    def n_coefficients(self) -> int:
        """The number of coefficients in all."""
        return self.n_dense + (0 if self.wide is None else self.wide.shape[1])

    @property
    def n_formed(self) -> int:
        """The number of coefficients before the absorbed ones."""
        return self.controls[self.absorbed[0]].place.start if self.absorbed else self.n_coefficients

    @property
    def absorbed_codes(self) -> Array | None:
        """Each row's level of the absorbed fixed effect, if there is exactly one."""
        return self.controls[self.absorbed[0]].codes if len(self.absorbed) == 1 else None

    @property
    def is_dense_but_for_one(self) -> bool:
        """Whether the only wide term, if there is any, is one fixed effect."""
        return self.n_formed == self.n_dense and len(self.absorbed) <= 1

    @property
    def content_targets(self) -> sparse.csr_array:
        """The matrix that picks out the content's coefficients."""
        return summing_matrix(self.content, self.n_coefficients).T

    @property
    def can_be_formed(self) -> bool:
        """Whether the information is small enough to invert, once fixed effects are absorbed."""
        return len(self.content) <= MAX_DENSE_TERMS

    @property
    def has_long_solves(self) -> bool:
        """Whether solves are iterative, and so too long for a jackknife of each cluster."""
        return not self.can_be_formed or len(self.absorbed) > 1

    @property
    def centres(self) -> Array:
        """What has been taken off each coefficient's column."""
        return self._pad([columns.centres for columns in self.dense], 0)

    @property
    def sizes(self) -> Array:
        """How far a unit of each coefficient moves a row that has its term."""
        return self._pad([columns.sizes for columns in self.dense], 1)

    @property
    def level_codes(self) -> list[Array]:
        """Each row's level of each fixed effect."""
        return [control.codes for control in self.controls if control.codes is not None]

    def level_totals(self, values: Array | None) -> list[Array]:
        """Sum a value of each row, or count the rows, within each level of each fixed effect."""
        fixed = ((c.codes, c.n_levels) for c in self.controls if c.codes is not None)
        return [np.bincount(codes, values, n_levels) for codes, n_levels in fixed]

    def control_effects(self, coef: Array) -> list[Array]:
        """Return each control's slope, or its levels' effects. A dense one's first is zero."""
        parts = [(coef[control.place], control.n_levels) for control in self.controls]
        return [np.pad(own, (n_levels - len(own), 0)) for own, n_levels in parts]

    def content_part(self, effects: Array) -> Array:
        """Return what some effects of the content add to each row."""
        values, centres, _ = self.dense[0]
        effects = effects[np.argsort(self.content)]
        dense, parts = effects[: len(values)], blocks(values.shape[1], BLOCK_ROWS)
        total = np.concatenate([dense @ values[:, rows] for rows in parts]) + dense @ centres
        if self.wide is not None and self.n_sparse_content:
            total += self.wide[:, : self.n_sparse_content] @ effects[len(values) :]
        return total

    def evaluate(self, rows: Rows, coef: Array) -> tuple[Array, Array]:
        """Return some rows' dense terms, one to a row, and what all terms add to the intercepts."""
        terms = np.concatenate([at_rows(own.values, rows) for own in self.dense], dtype=float)
        linear = coef[self.n_intercepts : self.n_dense] @ terms
        if self.is_dense_but_for_one and (levels := self.absorbed_codes) is not None:
            linear += coef[self.n_dense :].take(levels[rows])
        elif self.wide is not None:
            linear += self.wide[rows] @ coef[self.n_dense :]
        return terms, linear

    def take(self, rows: Array) -> "Design":
        """Keep the given rows."""
        dense = [part._replace(values=part.values.take(rows, axis=1)) for part in self.dense]
        controls = [own.take(rows) for own in self.controls]
        wide = None if self.wide is None else self.wide[rows]
        return self._replace(dense=dense, wide=wide, controls=controls)

    def _pad(self, parts: list[Array], value: float) -> Array:
        ends = self.n_intercepts, self.n_coefficients - self.n_dense
        return np.pad(np.concatenate(parts), ends, constant_values=value)


def build_design(
    n_intercepts: int,
    content: Columns,
    sparse_content: sparse.csr_array | None,
    controls: Sequence[Term],
    order: Array | None = None,
    like: Design | None = None,
) -> Design:
    """Lay out the content and the controls. ``order`` lists the content as the caller does."""
    n_rows = content.values.shape[1]
    widths = [1 if term.levels is None else len(term.levels) for term in controls]
    by_width = sorted(range(len(controls)), key=widths.__getitem__)
    slopes = [i for i in by_width if controls[i].levels is None]
    narrow = [i for i in by_width if i not in slopes and widths[i] <= _MAX_DENSE_LEVELS]
    wide = [i for i in by_width if widths[i] > _MAX_DENSE_LEVELS]
    n_sparse = 0 if sparse_content is None else sparse_content.shape[1]

    places, end = {}, n_intercepts + len(content.values)
    for i in slopes + narrow:
        places[i] = slice(end, end := end + widths[i] - (i in narrow))
    stored = np.r_[n_intercepts : n_intercepts + len(content.values), end : (end := end + n_sparse)]
    for i in wide:
        places[i] = slice(end, end := end + widths[i])

    in_bytes = (controls[i]._replace(values=controls[i].values.astype(np.uint8)) for i in narrow)
    dense = [
        content,
        Columns.of((controls[i].values for i in slopes), n_rows, like and like.dense[1]),
        Columns.of((column for term in in_bytes for column in term.columns()), n_rows),
    ]
    parts = [] if sparse_content is None else [sparse_content]
    parts += [summing_matrix(controls[i].values, widths[i]).T for i in wide]
    return Design(
        n_intercepts,
        dense,
        sparse.hstack(parts, format="csr") if parts else None,
        n_sparse,
        stored if order is None else stored[order],
        [
            Control(term.name, None if i in slopes else term.values, widths[i], places[i])
            for i, term in enumerate(controls)
        ],
        wide[-1:] if sum(widths[i] for i in wide[:-1]) <= _MAX_FORMED_LEVELS else wide,
    )


def _as_bytes(column: Array) -> Array:
    if column.dtype == bool:
        return column.view(np.uint8)
    if column.min() >= 0 and column.max() <= 255:
        small = column.astype(np.uint8, copy=False)
        if column.dtype.kind != "f" or np.array_equal(small, column):
            return small
    return column
