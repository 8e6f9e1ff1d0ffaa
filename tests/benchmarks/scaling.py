"""Time and memory of the two-stage fit, at the paper's size and at ten times that."""

import tracemalloc

from skherd.datasets import make_feed
from tests.benchmarks.timing import CORES, show, timed
from tests.support import engagement_model, header, row


def measure(factor):
    feed = make_feed(
        782 * factor,
        106_316 * factor,
        max_age=16,
        n_bins=14,
        n_content=24,
        post_shock=0.3,
        random_state=0,
    )
    frame, model = feed.frame, engagement_model(feed, n_jobs=CORES)
    seconds, _ = timed(lambda: model.fit(frame, frame["likes"]), repeats=1)
    tracemalloc.start()
    model.fit(frame, frame["likes"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = frame.memory_usage(deep=True).sum()
    row(f"{len(frame):,}", f"{size / 1e6:,.0f} MB", f"{peak / 1e6:,.0f} MB", show(seconds))
    return peak, seconds


def main(_):
    header("rows", "input", "peak beyond the input", "time")
    small, large = measure(1), measure(10)
    row("growth", "", *(f"{b / a:.1f}x" for a, b in zip(small, large, strict=True)))
