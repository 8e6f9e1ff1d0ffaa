"""Sums over all threads, for code that sees only the threads of one part.

Such code is written as if it had the whole log, and asks a `Pool` wherever it adds up across
threads. In memory that changes nothing. On Dask, `map_pooled` runs it again and again: each pass
over the data gathers the sums of one numbered *step*, and the later passes look them up. The sums
of a step may therefore depend only on those of earlier steps.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from skherd._base.groups import compact, distinct_rows, run_starts, unsort
from skherd._base.parts import Parts, Result, add
from skherd._base.typing import Array

Sums: TypeAlias = dict[Hashable, Any]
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


class _NotYet(Exception):
    """Ends a pass, since what follows needs sums that are still being gathered."""


class Pool:
    """One part's sums in the pass that gathers the step ``current``.

    A sum that is not yet ``known`` is stood in for by the part's. In memory there is no pass, and
    all sums are whole as they are.
    """

    def __init__(self, known: Sums | None = None, current: float = np.inf) -> None:
        self.known, self.current, self.given = known, current, Sums()
        self.place: tuple[int, Hashable] = 0, None
        self.asked: Counter[Hashable] = Counter()

    @contextmanager
    def step(self, number: int, topic: Hashable = None) -> Iterator[None]:
        """Give a number to the sums that are asked for within.

        They are told apart by their order. Under a ``topic``, the same ones can be asked again.
        """
        outer, self.place = self.place, (number, topic)
        if topic is not None:
            self.asked[self.place] = 0
        yield
        self.place = outer

    def next_step(self) -> AbstractContextManager[None]:
        """Put the sums within a step later, so that they may depend on those around them."""
        return self.step(self.place[0] + 1, self.place[1])

    def knows(self, step: int) -> bool:
        """Tell whether a step's sums are whole."""
        return step < self.current

    def wait_for(self, step: int, work: Iterable[object] = ()) -> None:
        """Go on only once a step's sums are whole. Until then, do the ``work`` that adds to it."""
        if not self.knows(step):
            for _ in work if self.current == step else ():
                pass
            raise _NotYet

    def total(self, value: Result) -> Result:
        """Add up a value of fixed shape."""
        self.asked[self.place] += 1
        step, key = self.place[0], (self.place, self.asked[self.place])
        if step == self.current:
            self.given[key] = value
        return self.known[key] if self.known is not None and self.knows(step) else value

    def levels(self, first: Array, *others: Array) -> tuple[Array, Array]:
        """Cross some keys. Return each event's level, and the key by which all parts know each."""
        if self.known is not None:
            for other in others:
                first = first * _MIXER + other
            return pd.factorize(first, sort=True)
        if not others:
            return compact(first, int(first.max()) + 1)
        codes, rows = distinct_rows(first, others)
        return codes, np.arange(len(rows))

    def by_key(self, keys: Array, sums: Array) -> Array:
        """Add up a value of each level."""
        if self.known is None:
            return sums
        whole = self.total(Tally(keys, sums))
        return whole.sums.take(np.searchsorted(whole.keys, keys), axis=0)

    def ranks(self, values: Array) -> Array:
        """Count the values that are smaller than each."""
        rising = values.take(order := np.argsort(values))
        starts = np.flatnonzero(run_starts(rising))
        keys, counts, smaller = rising.take(starts), np.diff(starts, append=len(rising)), starts
        if self.known is not None:
            whole = self.total(Tally(keys, counts))
            places = np.searchsorted(whole.keys, keys)
            between = whole.sums[places[0] : places[-1] + 1]
            before = whole.sums[: places[0]].sum() + np.cumsum(between) - between
            smaller = before.take(places - places[0])
        return unsort(np.repeat(smaller, counts), order)


def map_pooled(
    function: Callable[..., Result], n_steps: int, parts: Parts[object], *others: Parts[object]
) -> Parts[Result]:
    """Transform each part by a function that takes a pool first, and has at most so many steps."""
    if not parts.is_lazy:
        return parts.map(partial(function, Pool()), *others)
    known = Sums()
    for step in range(1, n_steps + 1):
        if not (found := parts.sum(partial(_gather, function, known, step), *others)):
            break
        known = add(known, found)
    return parts.map(lambda *items: function(Pool(known), *items), *others)


def _gather(function: Callable[..., object], known: Sums, step: int, *items: object) -> Sums:
    pool = Pool(known, step)
    with suppress(_NotYet):
        function(pool, *items)
    return pool.given
