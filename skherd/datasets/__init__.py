"""Simulators that return their true parameters, and loaders for five public data sets."""

from skherd.datasets.arrivals import make_arrivals
from skherd.datasets.feed import make_feed
from skherd.datasets.loaders import (
    fetch_ad_campaign,
    fetch_facebook_contest,
    fetch_facebook_metrics,
    fetch_musiclab,
    fetch_upworthy,
)
from skherd.datasets.threads import make_threads

__all__ = [
    "fetch_ad_campaign",
    "fetch_facebook_contest",
    "fetch_facebook_metrics",
    "fetch_musiclab",
    "fetch_upworthy",
    "make_arrivals",
    "make_feed",
    "make_threads",
]
