"""Typed results as plain data and back, so that a saved model names only its own class."""

from dataclasses import fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Self, Union, cast, get_args, get_origin, get_type_hints

from sklearn.base import BaseEstimator

_hints = cache(get_type_hints)


class SavedPlainly(BaseEstimator):
    """An estimator whose fitted fields are typed in memory, and plain data when saved."""

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {name: to_plain(state[name]) for name in self._types() if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        types = {name: kind for name, kind in self._types().items() if name in state}
        super().__setstate__(state | {name: from_plain(types[name], state[name]) for name in types})

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def _types(self) -> dict[str, Any]:
        return {own.name: own.type for own in fields(cast(Any, self)) if not own.init}


def to_plain(value: object) -> Any:
    """Turn named tuples into dicts, at any depth."""
    if hasattr(value, "_asdict"):
        return {name: to_plain(part) for name, part in value._asdict().items()}
    return [to_plain(part) for part in value] if isinstance(value, list) else value


def from_plain(kind: Any, data: object) -> object:
    """Build a value of an annotated type from what `to_plain` made of it, unless it is built."""
    if get_origin(kind) in (Union, UnionType):
        kind = next(part for part in get_args(kind) if part is not NoneType)
    if isinstance(data, list) and get_origin(kind) is list:
        return [from_plain(get_args(kind)[0], part) for part in data]
    if isinstance(data, dict) and hasattr(kind, "_fields"):
        return kind(**{name: from_plain(_hints(kind)[name], part) for name, part in data.items()})
    return data
