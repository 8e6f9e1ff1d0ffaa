"""Print the studies as Markdown: python -m tests.studies [part ...]."""

import sys
from importlib import import_module

if __name__ == "__main__":
    for part in sys.argv[1:] or [
        "feeds",
        "exports",
        "drafts",
        "coverage",
        "precision",
        "ranking",
        "herding",
        "copying",
        "growth",
    ]:
        import_module(f"tests.studies.{part}").main()
