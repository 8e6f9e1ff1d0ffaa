"""Content columns as terms: numbers, categories, interactions and wide sparse features."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skherd._columns.labels import locate, plain_array
from skherd._columns.numbers import read_numbers
from skherd._columns.table import Table
from skherd._columns.terms import Term, level_names, match_term, read_term, term_name
from skherd._core.design import MAX_DENSE_TERMS
from skherd._groups import unsort
from skherd._typing import Array

_FEW_SPARSE_COLUMNS = 100


class ContentSpec(NamedTuple):
    """The content as ``fit`` found it. A category's levels begin with its reference.

    Terms are stored as the dense columns' own, their interactions, then the sparse columns'.
    ``order`` lists them as the caller does, with the interactions last, if that differs.
    """

    dense: list[int]
    levels: list[Array | None]
    interactions: list[list[int]]
    sparse: list[int]
    order: Array | None = None

    def in_order(self, stored: list[Any]) -> list[Any]:
        """Reorder something of each stored term for the caller."""
        return stored if self.order is None else [stored[j] for j in self.order]

    def references(self, names: Sequence[Any]) -> dict[Any, Any]:
        """Return each category's reference level, given the table's column names."""
        pairs = zip(self.dense, self.levels, strict=True)
        return {names[i]: levels[:1].tolist()[0] for i, levels in pairs if levels is not None}

    def reference_of_terms(self) -> list[str | None]:
        """Name the level, or the levels, that each term is compared with."""
        named: list[str | None] = []
        for group in [[i] for i in range(len(self.dense))] + self.interactions:
            categories = [levels for i in group if (levels := self.levels[i]) is not None]
            name = ":".join(str(levels[0]) for levels in categories)
            named += [name or None] * prod(len(levels) - 1 for levels in categories)
        return self.in_order(named + [None] * len(self.sparse))


class Content(NamedTuple):
    """The content of some rows."""

    spec: ContentSpec
    terms: list[Term]
    sparse: sparse.csr_array | None

    def _products(self) -> list[list[Term]]:
        together = [[self.terms[i] for i in group] for group in self.spec.interactions]
        return [[term] for term in self.terms] + together

    def dense_names(self) -> list[str]:
        """Name each dense term."""
        return [
            ":".join(parts) for terms in self._products() for parts in product(*map(_names, terms))
        ]

    def dense_columns(self) -> Iterator[Array]:
        """Yield each dense term's values."""
        for terms in self._products():
            for first, *others in product(*map(_columns, terms)):
                yield prod(others, start=first.astype(float)) if others else first

    def times(self, coef: Array, n_rows: int) -> Array:
        """Return what some effects of the content add to each row."""
        coef, n_dense = unsort(coef, self.spec.order), len(coef) - len(self.spec.sparse)
        total = np.zeros(n_rows) if self.sparse is None else self.sparse @ coef[n_dense:]
        for effect, column in zip(coef[:n_dense], self.dense_columns(), strict=True):
            total += effect * column
        return total


def _names(term: Term) -> list[str]:
    return [term.name] if term.levels is None else level_names(term.name, term.levels[1:])


def _columns(term: Term) -> list[Array]:
    if term.levels is None:
        return [term.values]
    return [(term.values == level).view(np.uint8) for level in range(1, len(term.levels))]


def read_content(
    table: Table,
    positions: list[int],
    interactions: Sequence[Any] | None,
    reference: Mapping[Any, Any] | None,
    weights: Array | None,
    *,
    default_reference: Callable[[Array], int],
    has_ridge: bool,
) -> Content:
    """Encode training content. Under a ridge, many sparse columns stay sparse.

    ``default_reference`` takes a category's codes, and picks the level to compare with.
    """
    groups = [table.select(group, "interactions") for group in interactions or ()]
    for group, given in zip(groups, interactions or (), strict=True):
        if len(group) < 2 or not set(group) <= set(positions):
            raise ValueError(
                "Each of interactions must name two or more content columns, as in "
                f"[('a', 'b')], not {given!r}."
            )
    interacting, stored_sparse = {i for group in groups for i in group}, table.stored_sparse
    wide = [i for i in positions if stored_sparse[i] and i not in interacting]
    wide = wide if has_ridge and len(wide) > _FEW_SPARSE_COLUMNS else []
    dense = [i for i in positions if not (wide and stored_sparse[i]) or i in interacting]
    _check_width(len(dense), "content")

    terms = [read_term(table.column(position), weights) for position in dense]
    for term in terms:
        if term.levels is not None and len(term.levels) == 1:
            raise ValueError(
                f"Term {term.name!r} is constant, {term.levels[0]!s:.60}. Drop it from content."
            )
    first = {i: default_reference(t.values) for i, t in enumerate(terms) if t.levels is not None}
    for column, level in (reference or {}).items():
        position = table.select_one(column, "reference")
        if position not in dense:
            raise ValueError(
                f"reference names column {column!r}, which is not content. Leave it out."
            )
        first[dense.index(position)] = _find_level(terms[dense.index(position)], level)
    terms = [_with_first(term, first.get(i, 0)) for i, term in enumerate(terms)]
    places = [[dense.index(i) for i in group] for group in groups]
    spec = ContentSpec(
        dense=dense, levels=[term.levels for term in terms], interactions=places, sparse=wide
    )
    content = Content(spec, terms, _read_sparse(table, wide))
    widths = {
        ":".join(t.name for t in terms): prod(len(_names(t)) for t in terms)
        for terms in content._products()
    }
    _check_width(sum(widths.values()), max(widths, key=widths.__getitem__, default=""))
    if not wide:
        return content
    rank = {position: number for number, position in enumerate(positions)}
    ranks = np.repeat([*map(rank.get, dense), *[len(rank)] * len(groups)], list(widths.values()))
    order = np.argsort(np.append(ranks, [rank[i] for i in wide]), kind="stable")
    return content._replace(spec=spec._replace(order=order))


def match_content(table: Table, spec: ContentSpec) -> Content:
    """Encode new content as the training content was."""
    terms = [
        match_term(table.column(i), levels)
        for i, levels in zip(spec.dense, spec.levels, strict=True)
    ]
    return Content(spec, terms, _read_sparse(table, spec.sparse))


def term_names(table: Table, content: Content) -> list[str]:
    """Name all terms, in the order of their coefficients."""
    wide = [term_name(table.names[i]) for i in content.spec.sparse]
    return content.spec.in_order(content.dense_names() + wide)


def _find_level(term: Term, level: object) -> int:
    first = -1 if term.levels is None else locate(term.name, plain_array([level]), term.levels)[0]
    if first < 0:
        raise ValueError(
            f"reference gives {level!r:.60} for {term.name!r}, which has no such category. "
            "Give one that it has."
        )
    return int(first)


def _with_first(term: Term, first: int) -> Term:
    if term.levels is None or first == 0:
        return term
    order = np.r_[first, :first, first + 1 : len(term.levels)]
    return Term(term.name, np.argsort(order).take(term.values), term.levels[order])


def _read_sparse(table: Table, positions: list[int]) -> sparse.csr_array | None:
    if not positions:
        return None
    matrix = table.sparse_columns(positions)
    for column in matrix.indices[~np.isfinite(matrix.data)][:1]:
        read_numbers(table.column(positions[column]))  # raises, naming the value
    return matrix


def _check_width(n_terms: int, widest: str) -> None:
    if n_terms > MAX_DENSE_TERMS:
        raise ValueError(
            f"There are {n_terms:,} dense terms, most from {widest!r}, and the limit is "
            f"{MAX_DENSE_TERMS:,}. Pass wide content as sparse columns, with alpha above zero."
        )
