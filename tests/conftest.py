import os
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from skherd import HerdingClassifier, datasets
from tests.support import counted, engagement_model, reach_model

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """Load a public data set by name. Where SKHERD_DATA is set, a missing file is a failure."""
    unreachable = {}

    def load(name, **params):
        if name not in unreachable:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Retry downloading")
                    return getattr(datasets, f"fetch_{name}")(**params)
            except OSError as error:
                if os.environ.get("SKHERD_DATA"):
                    raise
                unreachable[name] = error
        pytest.skip(
            f"{name} could not be downloaded, and SKHERD_DATA is not set: {unreachable[name]}"
        )

    return load


@pytest.fixture(scope="session")
def feed():
    """A small feed with enough pages to cluster by. Tests must not change it."""
    return datasets.make_feed(24, 500, max_age=4, n_bins=3, post_shock=0.2, random_state=0)


@pytest.fixture(scope="session")
def log():
    """Threads with three options, three questions and tied times. Tests must not change it."""
    return datasets.make_threads(
        30, 20, base_rates=(0.5, 0.3, 0.2), copying=0.5, n_questions=3, tie_size=2, random_state=0
    ).frame


@pytest.fixture(params=["herding", "reach", "engagement"])
def case(request, feed, log):
    """Each estimator, unfitted, with its X and y."""
    if request.param == "herding":
        return (
            HerdingClassifier(covariates="question"),
            counted(log, keep="question"),
            log["choice"],
        )
    if request.param == "reach":
        return reach_model(feed), feed.frame, feed.frame[feed.impressions]
    return engagement_model(feed), feed.frame, feed.frame[["likes", "comments"]]


@pytest.fixture
def shake(monkeypatch):
    """Give a function that makes NumPy's exponential err by some percent, so no search can settle."""
    exp, rng = np.exp, np.random.default_rng(0)

    def shaky(x, **options):
        return exp(x + rng.normal(0, 0.03, np.shape(x)), **options)

    return lambda: monkeypatch.setattr(np, "exp", shaky)
