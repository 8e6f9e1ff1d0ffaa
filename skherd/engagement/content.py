"""Content columns as terms: numbers, categories, interactions and wide sparse features."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from skherd._base.checks import check_limit
from skherd._base.groups import unsort
from skherd._base.typing import Array
from skherd._core.design import MAX_DENSE_TERMS
from skherd._tables.labels import locate, plain_array
from skherd._tables.numbers import read_numbers
from skherd._tables.sample import Sample
from skherd._tables.table import Table
from skherd._tables.terms import Term, level_names, match_term, read_term, term_name
from skherd.engagement.controls import Controls
from skherd.engagement.inputs import Roles, Specs
from skherd.engagement.text import Texts, feature_names

Item = TypeVar("Item")
PickReference: TypeAlias = Callable[[int, Array], int]  # given a category's position and levels
_FEW_SPARSE_COLUMNS = 100


class Factor(NamedTuple):
    """A column of a product: its place among the dense ones, and its first level with a term."""

    column: int
    first: int = 1


class ContentSpec(NamedTuple):
    """The content as ``fit`` found it. A category's levels begin with its reference.

    Terms are stored as the dense columns' own, their interactions, then the sparse columns' or the
    text's. ``order`` lists them as the caller does, if that differs. The last ``n_controls`` dense
    columns are controls, which are here only to interact.
    """

    dense: list[int]
    levels: list[Array | None]
    interactions: list[list[int]]
    sparse: list[int]
    order: Array | None = None
    n_controls: int = 0
    text: int | None = None
    n_features: int = 0

    def products(self) -> list[list[Factor]]:
        """List the products of dense columns that make terms.

        Content that interacts with a control gets an effect at each of the control's levels, in
        place of its own.
        """
        n_own = len(self.dense) - self.n_controls
        groups = [[i] for i in range(n_own)] + self.interactions
        split: dict[frozenset[int], list[int]] = {}
        for group in groups:
            if any(i >= n_own and self.levels[i] is not None for i in group):
                split.setdefault(frozenset(i for i in group if i < n_own), group)
        return [
            [Factor(i, int(i < n_own or group not in split.values())) for i in group]
            for group in groups
            if frozenset(group) not in split
        ]

    def per_term(self, of_product: Callable[[list[Factor]], Item], other: Item) -> list[Item]:
        """Describe each term, in the caller's order, by its product or else as ``other``."""
        stored = [of_product(own) for own in self.products() for _ in range(self.width(own))]
        return self.in_order(stored + [other] * (len(self.sparse) + self.n_features))

    def width(self, factors: list[Factor]) -> int:
        """Count a product's terms."""
        return prod(len(own) - first for i, first in factors if (own := self.levels[i]) is not None)

    def in_order(self, stored: list[Item]) -> list[Item]:
        """Reorder something of each stored term for the caller."""
        return stored if self.order is None else [stored[j] for j in self.order]

    def references(self, names: Sequence[Hashable]) -> dict[Hashable, object]:
        """Return each category's reference level, given the table's column names."""
        pairs = zip(self.dense[: len(self.dense) - self.n_controls], self.levels, strict=False)
        return {names[i]: levels[:1].tolist()[0] for i, levels in pairs if levels is not None}

    def reference_of_terms(self) -> list[str | None]:
        """Name the level, or the levels, that each term is compared with."""

        def name(factors: list[Factor]) -> str | None:
            compared = [self.levels[i] for i, first in factors if first]
            return ":".join(str(levels[0]) for levels in compared if levels is not None) or None

        return self.per_term(name, None)

    @property
    def is_shrunk(self) -> Array:
        """Mark the terms that a ridge applies to: the text's, or without one, all."""
        return np.array(self.per_term(lambda _: self.text is None, True), dtype=bool)

    @property
    def is_split(self) -> Array:
        """Mark the terms that are an effect at one level of a control."""
        return np.array(self.per_term(lambda own: any(f.first == 0 for f in own), False), bool)


class Content(NamedTuple):
    """The content of some rows. ``wide`` holds the sparse columns, or the text's features."""

    spec: ContentSpec
    terms: list[Term]
    wide: Array | sparse.csr_array | None

    @property
    def sparse_part(self) -> sparse.csr_array | None:
        """The terms that are stored as a sparse matrix."""
        return self.wide if sparse.issparse(self.wide) else None

    def dense_columns(self) -> Iterator[Array]:
        """Yield each dense term's values."""
        for factors in self.spec.products():
            for one, *others in product(*(self.terms[i].columns(first) for i, first in factors)):
                yield prod(others, start=one.astype(float)) if others else one
        if isinstance(self.wide, np.ndarray):
            yield from self.wide.T

    def times(self, coef: Array, n_rows: int) -> Array:
        """Return what some effects of the content add to each row."""
        coef, total = unsort(coef, self.spec.order), np.zeros(n_rows)
        if (matrix := self.sparse_part) is not None:
            coef, total = coef[: -matrix.shape[1]], matrix @ coef[-matrix.shape[1] :]
        for effect, column in zip(coef, self.dense_columns(), strict=True):
            total += effect * column
        return total

    def names(self, table: Table, vectorizer: BaseEstimator | None) -> list[str]:
        """Name all terms, in the order of their coefficients."""
        spec = self.spec
        names = [
            ":".join(parts)
            for factors in spec.products()
            for parts in product(*(self.terms[i].names(first) for i, first in factors))
        ]
        names += [term_name(table.names[i]) for i in spec.sparse]
        if spec.text is not None:
            features = feature_names(vectorizer, spec.n_features)
            names += level_names(term_name(table.names[spec.text]), features)
        return spec.in_order(names)

    def with_text(self, position: int, features: Array | sparse.csr_array) -> "Content":
        """Add the features of a column of text."""
        spec = self.spec._replace(text=position, n_features=features.shape[1])
        is_wide = features.shape[1] > MAX_DENSE_TERMS - len(self.spec.is_split)
        return Content(spec, self.terms, sparse.csr_array(features) if is_wide else features)


def read_content(
    sample: Sample, roles: Roles, controls: Controls, default: PickReference, specs: Specs
) -> Content:
    """Encode training content. Under a ridge, many sparse columns stay sparse."""
    table, positions, interactions = sample.table, roles.content, specs["interactions"] or ()
    groups = [table.select(group, "interactions") for group in interactions]
    for group, given in zip(groups, interactions, strict=True):
        if len(group) < 2 or {*group} - {*positions, *controls} or not {*group} & {*positions}:
            raise ValueError(
                "Each of interactions must name two or more content columns, or content and "
                f"controls, as in [('a', 'b')], not {given!r}."
            )
    interacting, stored_sparse = {i for group in groups for i in group}, table.stored_sparse
    wide = [i for i in positions if stored_sparse[i] and i not in interacting]
    has_ridge = specs["alpha"] != 0 and not roles.text
    wide = wide if has_ridge and len(wide) > _FEW_SPARSE_COLUMNS else []
    dense = [i for i in positions if not (wide and stored_sparse[i]) or i in interacting]
    _check_width(len(dense), "content")

    own = {position: read_term(table.column(position), sample.weights) for position in dense}
    terms = _with_references(table, own, specs["reference"] or {}, default)
    by = [i for i in controls if i in interacting]
    dense, terms = dense + by, terms + [controls[i] for i in by]
    places = [[dense.index(i) for i in group] for group in groups]
    spec = ContentSpec(dense, [term.levels for term in terms], places, wide, n_controls=len(by))
    products = spec.products()
    widest = max(products, key=spec.width, default=[])
    _check_width(sum(map(spec.width, products)), ":".join(terms[i].name for i, _ in widest))
    if wide:
        rank = {position: number for number, position in enumerate(positions)}
        ranks = spec.per_term(lambda own: len(rank) if own[1:] else rank[dense[own[0].column]], 0)
        ranks[-len(wide) :] = [rank[i] for i in wide]
        spec = spec._replace(order=np.argsort(ranks, kind="stable"))
    return Content(spec, terms, _read_sparse(table, wide))


def match_content(table: Table, spec: ContentSpec, vectorizer: BaseEstimator | None) -> Content:
    """Encode new content as the training content was."""
    terms = list(map(match_term, map(table.column, spec.dense), spec.levels))
    if spec.text is None:
        return Content(spec, terms, _read_sparse(table, spec.sparse))
    return Content(spec, terms, Texts.read(table.column(spec.text)).features(vectorizer))


def _with_references(
    table: Table, terms: dict[int, Term], given: Mapping[Hashable, object], default: PickReference
) -> list[Term]:
    for term in terms.values():
        if term.levels is not None and len(term.levels) == 1:
            raise ValueError(
                f"Term {term.name!r} is constant, {term.levels[0]!s:.60}. Drop it from content."
            )
    first: dict[int, int] = {}
    for column, level in given.items():
        position = table.select_one(column, "reference")
        if position not in terms:
            raise ValueError(f"reference names column {column!r}, which is not content. Drop it.")
        first[position] = _find_level(terms[position], level)
    for i, term in terms.items():
        if term.levels is not None and i not in first:
            first[i] = default(i, term.levels)
    return [term.with_reference(first.get(i, 0)) for i, term in terms.items()]


def _find_level(term: Term, level: object) -> int:
    first = -1 if term.levels is None else locate(term.name, plain_array([level]), term.levels)[0]
    if first < 0:
        raise ValueError(
            f"reference gives {level!r:.60} for {term.name!r}, which has no such category. "
            "Give one that it has."
        )
    return int(first)


def _read_sparse(table: Table, positions: list[int]) -> sparse.csr_array | None:
    if not positions:
        return None
    matrix = table.sparse_columns(positions)
    for column in matrix.indices[~np.isfinite(matrix.data)][:1]:
        read_numbers(table.column(positions[column]))  # raises, naming the value
    return matrix


def _check_width(n_terms: int, widest: str) -> None:
    cure = "Pass wide content as sparse columns, with alpha above zero."
    check_limit(n_terms, MAX_DENSE_TERMS, f"dense terms, most from {widest!r}", cure)
