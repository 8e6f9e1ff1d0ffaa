"""Measure herding in an archive that is larger than the memory allowed.

    python -m tests.benchmarks.large_herding [millions of events]

The archive is in order of time, with a million events in each Parquet file, and 200 files for a
month. Threads run on from one file into the next.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from skherd import measure_herding
from skherd.datasets import make_threads
from tests.benchmarks.timing import CORES

COPYING, MAX_GB = 0.3, 3
N_THREADS, N_EVENTS, FILE_SECONDS = 10_000, 100, 13_000


def write(folder, n_files):
    rng, late = np.random.default_rng(0), None
    for i in range(n_files):
        log = make_threads(N_THREADS, N_EVENTS, copying=COPYING, taste_spread=0.5, random_state=i)
        log = log.frame[["thread", "time", "choice"]].astype({"choice": "category"})
        starts = i * FILE_SECONDS + rng.integers(FILE_SECONDS, size=N_THREADS)
        log["time"] = starts[log["thread"]] + 10 * log["time"]
        log["thread"] += i * N_THREADS
        log = pd.concat([late, log]).sort_values("time")
        is_late = (log["time"] >= (i + 1) * FILE_SECONDS) & (i + 1 < n_files)
        log[~is_late].to_parquet(Path(folder, f"{i:04}.parquet"), index=False)
        late = log[is_late]


def measure(folder):
    start, cpu = time.perf_counter(), time.process_time()
    log = dd.read_parquet(folder)
    with dask.config.set(num_workers=CORES):
        table = measure_herding(log["choice"], group=log["thread"], time=log["time"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return table, time.perf_counter() - start, time.process_time() - cpu, peak / 1e9


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(millions=200):
    with TemporaryDirectory() as folder:
        in_fresh_process(write, folder, millions)
        table, seconds, cpu, peak = in_fresh_process(measure, folder)
    print(table.to_string())
    print(f"{millions} million events: {seconds:.0f} s, {cpu:.0f} s of CPU, {peak:.2f} GB at most")
    if peak >= MAX_GB or abs(table.loc["at_least", "coef"] - COPYING) > 0.02:
        sys.exit(f"Missed: at_least should be near {COPYING}, in less than {MAX_GB} GB.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
