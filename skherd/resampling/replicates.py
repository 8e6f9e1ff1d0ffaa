"""A seeded, parallel loop whose results do not depend on who runs it."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from skherd._base.checks import as_generator
from skherd._base.parts import Result
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Seed

_CHUNKS_PER_WORKER = 25
_QUIET_SECONDS = 2.0


def run_replicates(
    replicate: Callable[[np.random.Generator], Result],
    n_replicates: int,
    *,
    n_jobs: int | None,
    random_state: Seed,
    progress: bool | str = False,
    prefer: str | None = None,
) -> list[Result]:
    """Call ``replicate`` many times, each time with a random stream of its own."""
    entropy = int.from_bytes(as_generator(random_state).bytes(16))
    n_chunks = min(n_replicates, _CHUNKS_PER_WORKER * effective_n_jobs(n_jobs))
    chunks = np.array_split(np.arange(n_replicates), n_chunks)
    shared = _send_once(replicate, n_jobs)
    delay = _QUIET_SECONDS if progress == "auto" else 0

    with tqdm(total=n_replicates, unit="fit", disable=not progress, delay=delay) as bar:

        def tasks() -> Iterator[object]:
            # joblib asks for a task when one ends, which is all that every backend reports.
            for chunk in chunks:
                yield delayed(_run_chunk)(shared, entropy, chunk.tolist())
                bar.update(len(chunk))

        with single_threaded_blas():
            results = Parallel(n_jobs, prefer=prefer, batch_size=1)(tasks())
    return [result for chunk in results for result in chunk]


def _run_chunk(
    replicate: Callable[[np.random.Generator], Result], entropy: int, numbers: list[int]
) -> list[Result]:
    with single_threaded_blas():
        return [replicate(np.random.default_rng([number, entropy])) for number in numbers]


def _send_once(replicate: object, n_jobs: int | None) -> object:
    """On Dask, make the data a task's result, which workers fetch once and which cannot be lost.

    Scattered data would die with its worker, since Dask drops idle copies even of a broadcast.
    """
    backend = get_active_backend()[0]
    client = getattr(backend, "client", None)
    # With one thread in all, joblib runs the tasks right here, and would not fetch the result.
    if client is None or backend.effective_n_jobs(n_jobs) == 1:
        return replicate
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_same, replicate, pure=False)


def _same(value: Result) -> Result:
    return value
