"""Print the benchmarks as Markdown: python -m tests.benchmarks [part [job ...]]."""

import sys
from importlib import import_module

PARTS = ["ratios", "scaling", "threads", "interfaces", "large_feed"]

if __name__ == "__main__":
    for part in sys.argv[1:2] or PARTS:
        import_module(f"tests.benchmarks.{part}").main(sys.argv[2:])
