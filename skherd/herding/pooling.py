"""Sums over all threads, for code that sees only the threads of one part.

Such code is written as if it had the whole log, and asks a `Pool` wherever it adds up across
threads. In memory that changes nothing. On Dask, `map_pooled` runs it again and again: each pass
over the data gathers the sums of one numbered *step*, and the later passes look them up. The sums
of a step may therefore depend only on those of earlier steps.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from skherd._base.groups import compact, distinct_rows, run_starts, start_of_run, unsort
from skherd._base.parts import Parts, Result, add
from skherd._base.typing import Array

Sum = TypeVar("Sum")
_MIXER = np.int64(0x5851F42D4C957F2D)  # odd, so that multiplying by it loses no bits


@dataclass(frozen=True)
class Tally:
    """A sum for each of some sorted keys. Adding two tallies merges them."""

    keys: Array
    sums: Array

    def __add__(self, other: "Tally") -> "Tally":
        keys = np.concatenate([self.keys, other.keys])
        order = np.argsort(keys, kind="stable")
        keys, sums = keys.take(order), np.concatenate([self.sums, other.sums]).take(order, axis=0)
        starts = np.flatnonzero(run_starts(keys))
        return Tally(keys.take(starts), np.add.reduceat(sums, starts))


class Pool:
    """The sums of a log that is in memory, which are whole as they are."""

    @contextmanager
    def step(self, number: int, topic: Hashable = None) -> Iterator[None]:
        """Give a number to the sums that are asked for within.

        They are told apart by their order. Under a ``topic``, the same ones can be asked again.
        """
        yield

    @contextmanager
    def next_step(self) -> Iterator[None]:
        """Put the sums within a step later, so that they may depend on those around them."""
        yield

    def knows(self, step: int) -> bool:
        """Tell whether a step's sums are whole."""
        return True

    def wait_for(self, step: int, work: Iterable[object] = ()) -> None:
        """Go on only once a step's sums are whole. Until then, do the ``work`` that adds to it."""

    def total(self, value: Sum) -> Sum:
        """Add up a value of fixed shape."""
        return value

    def levels(self, first: Array, *others: Array) -> tuple[Array, Array]:
        """Cross some keys. Return each event's level, and the key by which all parts know each."""
        if not others:
            return compact(first, int(first.max()) + 1)
        codes, rows = distinct_rows(first, others)
        return codes, np.arange(len(rows))

    def by_key(self, keys: Array, sums: Array) -> Array:
        """Add up a value of each level."""
        return sums

    def ranks(self, values: Array) -> Array:
        """Count the values that are smaller than each."""
        order = np.argsort(values)
        return unsort(self._smaller(values.take(order)), order)

    def _smaller(self, rising: Array) -> Array:
        return start_of_run(run_starts(rising))


IN_MEMORY = Pool()


def map_pooled(
    function: Callable[..., Result], n_steps: int, parts: Parts[object], *others: Parts[object]
) -> Parts[Result]:
    """Transform each part by a function that takes a pool first, and has at most so many steps."""
    if not parts.is_lazy:
        return parts.map(partial(function, IN_MEMORY), *others)
    known = _PassSums()
    for step in range(1, n_steps + 1):
        if not (found := parts.sum(partial(_gather, function, known, step), *others)):
            break
        known = known + found
    return parts.map(lambda *items: function(_PassPool(known, n_steps + 1), *items), *others)


def sum_present(parts: Parts[Sum | None]) -> Sum | None:
    """Add up the parts that are not ``None``."""
    return parts.sum(lambda item: _PassSums({} if item is None else {0: item})).get(0)


class _PassSums(dict[Hashable, Any]):
    """What some parts give to a pass. A part need not give to every sum."""

    def __add__(self, other: "_PassSums") -> "_PassSums":
        return _PassSums(
            self | other | {key: add(self[key], other[key]) for key in self.keys() & other}
        )


class _NotYet(Exception):
    """Ends a pass, since what follows needs sums that are still being gathered."""


class _PassPool(Pool):
    """One part's pool in one pass. A sum that is not yet known is stood in for by the part's."""

    def __init__(self, known: _PassSums, current: int) -> None:
        self.known, self.current, self.given = known, current, _PassSums()
        self.place: tuple[int, Hashable] = 0, None
        self.asked: Counter[Hashable] = Counter()

    @contextmanager
    def step(self, number: int, topic: Hashable = None) -> Iterator[None]:
        outer, self.place = self.place, (number, topic)
        if topic is not None:
            self.asked[self.place] = 0
        yield
        self.place = outer

    @contextmanager
    def next_step(self) -> Iterator[None]:
        with self.step(self.place[0] + 1, self.place[1]):
            yield

    def knows(self, step: int) -> bool:
        return step < self.current

    def wait_for(self, step: int, work: Iterable[object] = ()) -> None:
        if not self.knows(step):
            for _ in work if self.current == step else ():
                pass
            raise _NotYet

    def total(self, value: Sum) -> Sum:
        self.asked[self.place] += 1
        step, key = self.place[0], (self.place, self.asked[self.place])
        if step == self.current:
            self.given[key] = value
        return self.known[key] if self.knows(step) else value

    def levels(self, first: Array, *others: Array) -> tuple[Array, Array]:
        for other in others:
            first = first * _MIXER + other
        return pd.factorize(first, sort=True)

    def by_key(self, keys: Array, sums: Array) -> Array:
        whole = self.total(Tally(keys, sums))
        return whole.sums.take(np.searchsorted(whole.keys, keys), axis=0)

    def _smaller(self, rising: Array) -> Array:
        starts = np.flatnonzero(run_starts(rising))
        keys, counts = rising.take(starts), np.diff(starts, append=len(rising))
        whole = self.total(Tally(keys, counts))
        places = np.searchsorted(whole.keys, keys)
        between = whole.sums[places[0] : places[-1] + 1]
        smaller = whole.sums[: places[0]].sum() + np.cumsum(between) - between
        return np.repeat(smaller.take(places - places[0]), counts)


def _gather(
    function: Callable[..., object], known: _PassSums, step: int, *items: object
) -> _PassSums:
    pool = _PassPool(known, step)
    with suppress(_NotYet):
        function(pool, *items)
    return pool.given
