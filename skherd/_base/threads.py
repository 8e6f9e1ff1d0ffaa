"""Threads over bins and blocks of rows, without BLAS threads on top of them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, reduce

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

from skherd._base.parts import Item, Result, add

_LANES = 8  # a fixed number, so that sums do not depend on the number of threads
_controller = cache(ThreadpoolController)
_limit_is_held = threading.Lock()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, which also makes its sums repeat exactly.

    The limit is process-wide, and threadpoolctl lets only the thread that set it lift it. Other
    threads leave it alone, so whoever starts a pool of threads must hold it around the pool.
    """
    with ExitStack() as stack:
        if _limit_is_held.acquire(blocking=False):
            stack.callback(_limit_is_held.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield


def threads_for(n_rows: int, n_jobs: int | None) -> int | None:
    """Return ``n_jobs``, unless rows are so few that threads would only wait for the GIL."""
    return n_jobs if n_rows >= 80_000 else None


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Apply a function to each item on ``n_jobs`` threads, keeping the order."""
    n_threads = min(len(items), 1 if n_jobs is None else effective_n_jobs(n_jobs))
    with single_threaded_blas():
        if n_threads <= 1:
            return [function(item) for item in items]
        # joblib polls for results every 10 ms, which is longer than a small fit.
        with ThreadPoolExecutor(n_threads) as pool:
            return list(pool.map(function, items))


def sum_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> Result:
    """Add up a function of each item, holding few of its results at a time."""
    lanes = [items[lane::_LANES] for lane in range(min(_LANES, len(items)))]
    return add(*map_threads(lambda lane: reduce(add, map(function, lane)), lanes, n_jobs))
