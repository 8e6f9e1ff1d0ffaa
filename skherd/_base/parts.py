"""The one source of rows: parts that hold whole clusters, in memory or on Dask.

A fit never sees all its rows at once. It maps functions over the parts, and adds up what they
return. A table in memory is a single part, and `skherd._dask` has the lazy kind.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

Item = TypeVar("Item", covariant=True)
Result = TypeVar("Result")


class Parts(Generic[Item]):
    """Some items. A function gets one of them, and its counterpart from each of ``others``.

    On Dask the function is sent to the workers, so it should not refer to the parts themselves.
    """

    is_lazy = False

    def __init__(self, items: Sequence[Item]) -> None:
        self.items: Sequence[Any] = items

    def map(self, function: Callable[..., Result], *others: "Parts[Any]") -> "Parts[Result]":
        """Transform each part. On Dask, that is done anew whenever the result is used."""
        return Parts(list(map(function, self.items, *(other.items for other in others))))

    def keep(self) -> "Parts[Item]":
        """Store the parts, if they are lazy, because they will be used again and again."""
        return self

    def collect(self, function: Callable[..., Result], *others: "Parts[Any]") -> list[Result]:
        """Return something small of each part."""
        return list(self.map(function, *others).items)

    def sum(self, function: Callable[..., Result], *others: "Parts[Any]") -> Result:
        """Add up something of each part: numbers, arrays, or containers of those."""
        return add(*self.collect(function, *others))

    def first(self) -> Item:
        """Return the first part, in memory."""
        return self.items[0]

    def whole(self) -> Item:
        """Return all the rows, for the few methods that need them in memory."""
        [item] = self.items
        return item


def add(*values: Any) -> Any:
    """Add values of one shape, field by field. ``None`` adds nothing, and masks are joined."""
    present = [value for value in values if value is not None]
    first = present[0] if present else None
    if len(present) < 2:
        return first
    if isinstance(first, dict):
        keys = dict.fromkeys(key for value in present for key in value)
        return {key: add(*(value.get(key) for value in present)) for key in keys}
    if isinstance(first, tuple | list):
        fields = [add(*field) for field in zip(*present, strict=True)]
        return first._make(fields) if hasattr(first, "_make") else type(first)(fields)
    return reduce(lambda total, value: total + value, present)
