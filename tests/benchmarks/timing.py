import os
import time

CORES = min(2, os.cpu_count())


def timed(function, repeats=5):
    """Return the best time of some calls after a first one, and the result."""
    result, times = function(), []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times), result


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def show(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
