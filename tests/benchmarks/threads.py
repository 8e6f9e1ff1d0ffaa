"""Counting, fitting and forecasting the Reddit threads, and ten times as many."""

import time
import tracemalloc

import pandas as pd

from skherd import BassRegressor, count_arrivals
from tests.benchmarks.timing import show
from tests.studies import reddit
from tests.support import header, row


def cost(function):
    """Return the least CPU time of two calls, the peak memory of another, and its result."""
    times = []
    for _ in range(2):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    tracemalloc.start()
    result = function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak, result


def measure(copies):
    log, posted = reddit.load()
    offsets = range(0, copies * len(posted), len(posted))
    log = pd.concat([log.assign(thread=log["thread"] + offset) for offset in offsets])
    posted = pd.concat([posted] * copies, ignore_index=True)

    def count(until):
        return count_arrivals(log["time"], group=log["thread"], posted=posted, until=until)

    def fit():
        steps = count(reddit.HORIZON)
        return BassRegressor().fit(steps, steps["arrivals"])

    *fitting, model = cost(fit)
    first_hour = count(pd.Timedelta(hours=1))
    *forecasting, _ = cost(lambda: model.forecast(first_hour, reddit.HORIZON))
    cells = [(show(seconds), f"{peak / 1e6:,.0f} MB") for seconds, peak in (fitting, forecasting)]
    row(f"{len(posted):,}", *cells[0], *cells[1])
    return [*fitting, *forecasting]


def main(_):
    if not reddit.is_there():
        return
    header("threads", "count and fit", "its memory", "forecast", "its memory")
    small, large = measure(1), measure(10)
    row("growth", *(f"{b / a:.1f}x" for a, b in zip(small, large, strict=True)))
