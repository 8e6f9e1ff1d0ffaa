"""Checking parameters and sizes, and saying what went wrong."""

import math
import warnings
from collections.abc import Collection
from inspect import currentframe
from numbers import Integral, Real
from traceback import walk_stack

import numpy as np

from skherd._base.typing import Seed

_NO_CALLERS = ("skherd", "sklearn", "joblib", "contextlib")


class FitFailed(ValueError):
    """These rows cannot be fitted. The bootstrap counts this, and nothing else, as a failure."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's own line, from any depth."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    outside = (i for i, name in enumerate(modules, 1) if name.split(".")[0] not in _NO_CALLERS)
    warnings.warn(message, category, stacklevel=next(outside, 2))


def check_limit(size: float, limit: float, what: str, cure: str) -> None:
    """Refuse a job of so many of ``what``, before memory is taken for it."""
    if size > limit:
        raise ValueError(f"There are {size:,} {what}, and the limit is {limit:,}. {cure}")


def check_option(name: str, value: object, options: Collection[object]) -> None:
    """Refuse a value that is not one of the options."""
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ValueError(f"{name} must be one of {list(options)}, not {value!r}.")


def check_number(
    name: str,
    value: object,
    *,
    minimum: float = 0,
    integer: bool = False,
    other: Collection[str | None] = (),
) -> None:
    """Refuse a value that is neither a finite number from ``minimum`` up nor one of ``other``."""
    if isinstance(value, Integral if integer else Real):
        if minimum <= float(value) < math.inf:
            return
    elif isinstance(value, str | None) and value in other:
        return
    kinds = [f"{'an integer' if integer else 'a number'} of at least {minimum}", *map(repr, other)]
    raise ValueError(f"{name} must be {' or '.join(kinds)}, not {value!r}.")


def check_level(name: str, value: float) -> None:
    """Refuse a share of coverage that is not strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < value < 1):
        raise ValueError(f"{name} must be between 0 and 1, such as 0.9, not {value!r}.")


def as_generator(random_state: Seed) -> np.random.Generator:
    """Accept scikit-learn's forms of ``random_state`` as well as NumPy's."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    return np.random.default_rng(random_state)
