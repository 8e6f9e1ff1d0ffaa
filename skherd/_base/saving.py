"""Typed results as plain data and back, so that a saved model names only its own class."""

from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

_fields = cache(get_type_hints)


def to_plain(value: object) -> Any:
    """Turn named tuples into dicts, at any depth."""
    if hasattr(value, "_asdict"):
        return {name: to_plain(part) for name, part in value._asdict().items()}
    return [to_plain(part) for part in value] if isinstance(value, list) else value


def from_plain(kind: Any, data: Any) -> Any:
    """Build a value of an annotated type from what `to_plain` made of it."""
    if data is None:
        return None
    if get_origin(kind) in (Union, UnionType):
        return from_plain(next(part for part in get_args(kind) if part is not NoneType), data)
    if get_origin(kind) is list:
        return [from_plain(get_args(kind)[0], part) for part in data]
    if hasattr(kind, "_fields"):
        return kind(**{name: from_plain(_fields(kind)[name], part) for name, part in data.items()})
    return data
