"""The default fit at 30 times the paper's size, from Parquet, in a process of its own."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from skherd.datasets import make_feed
from tests.benchmarks.timing import CORES, show, timed
from tests.support import engagement_model, header, row

FILES_PER_FEED = 5
FIT = """
import resource, sys, time
import dask, dask.dataframe as dd
from skherd.datasets import make_feed
from tests.support import engagement_model

dask.config.set(num_workers=int(sys.argv[2]))
names, frame = make_feed(2, 2, n_bins=14, n_content=24), dd.read_parquet(sys.argv[1])
start = time.perf_counter()
model = engagement_model(names).fit(frame, frame["likes"])
print(time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(*model.coef_)
"""


def write(folder, factor):
    """Write some paper-sized feeds with pages of their own. Files end in the middle of pages."""
    n_rows = size = 0
    for seed in range(factor):
        feed = make_feed(paper_size=True, post_shock=0.3, random_state=seed)
        frame = feed.frame
        frame["page"] += 1000 * seed
        frame["post"] += 10**6 * seed
        for number, rows in enumerate(np.array_split(np.arange(len(frame)), FILES_PER_FEED)):
            frame.iloc[rows].to_parquet(Path(folder, f"{seed:03}-{number}.parquet"), index=False)
        n_rows, size = n_rows + len(frame), size + frame.memory_usage(deep=True).sum()
    return feed, n_rows, size


def main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        feed, n_rows, size = write(folder, int(arguments[0]) if arguments else 30)
        time.sleep(5)  # lets the files reach the disk
        command = [sys.executable, "-c", FIT, folder, str(CORES)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, peak, *coef = map(float, output.split())
    assert np.abs(coef - feed.coef["likes"]).max() < 0.02
    model = engagement_model(feed, n_jobs=CORES)
    in_memory, _ = timed(lambda: model.fit(feed.frame, feed.frame["likes"]), repeats=2)
    header("rows", "size in memory", "peak memory", "time", "cost per row, against memory's")
    cost = seconds / n_rows / (in_memory / len(feed.frame))
    row(
        f"{n_rows:,}", f"{size / 1e9:.1f} GB", f"{peak / 1e9:.2f} GB", show(seconds), f"{cost:.1f}x"
    )
