"""The growth models on simulated threads: what they recover, and what their forecasts cover.

`make_arrivals` draws events one by one in continuous time, and shares no code with the estimator.
"""

import numpy as np
import pandas as pd

from skherd import BassRegressor, count_arrivals
from skherd.datasets import make_arrivals
from tests.studies import reddit
from tests.studies.repeat import percent, repeat
from tests.support import covers, header, row

TERMS = ["innovation", "imitation", "market"]
ANGLES = np.linspace(0, 2 * np.pi, 240, endpoint=False)
TWO_WAVES = np.exp(-0.8 * np.cos(ANGLES - 0.8) - 0.4 * np.cos(2 * ANGLES - 1.2))
MARKETS = {
    "one thread, market of 2,000": {"n_threads": 1, "market": 2000, "cycle": TWO_WAVES},
    "5 threads, market of 500": {"n_threads": 5, "market": 500, "cycle": TWO_WAVES},
    "100 threads, market of 200": {"n_threads": 100, "market": 200, "cycle": TWO_WAVES},
    "300 threads, market of 30": {"n_threads": 300, "market": 30, "cycle": TWO_WAVES},
    "100 threads, people who sleep": {"n_threads": 100, "market": 200},
}
# Each has the simulator's settings, and the models that are fitted to it.
LONG_THREADS = {
    "fading, with replies": (
        {"model": "fading", "market": 1000, "innovation": 0.08, "imitation": 1.0},
        ["fading"],
    ),
    "a market without imitation": (
        {"market": 600, "innovation": 0.06, "imitation": 0.0},
        ["fading", "classic"],
    ),
    "a market with imitation": (
        {"market": 1000, "innovation": 0.02, "imitation": 0.2},
        ["fading", "classic"],
    ),
    "a market that peaks after a day": (
        {"market": 1000, "innovation": 0.01, "imitation": 0.08},
        ["fading"],
    ),
}
LEADS = [3, 12]


def steps_of(data, until=None):
    log, until = data.frame, data.until if until is None else until
    return count_arrivals(log["time"], group=log["thread"], posted=data.posted, until=until)


def recover(seed, settings):
    """Return the estimates over the truth, their coverage, and the cycle's error and coverage."""
    data = make_arrivals(random_state=seed, **settings)
    steps = steps_of(data)
    model = BassRegressor("classic").fit(steps, steps["arrivals"])
    summary, truth = model.summary().loc[TERMS], np.array([data[term] for term in TERMS])
    cycle = np.interp(model.cycle_.index, data.cycle.index, data.cycle)
    error = np.sqrt(np.mean((model.cycle_["rate"] - cycle) ** 2))
    return np.r_[
        summary["coef"] / truth, error, covers(summary, truth), covers(model.cycle_, cycle).mean()
    ]


def recovery(name, n_trials, n_jobs=None):
    found = repeat(recover, n_trials, n_jobs, MARKETS[name])
    return np.median(found[:, :4], axis=0), found[:, 4:].mean(axis=0)


def forecast_beyond(seed, settings, model, lead, n_threads):
    """Return whether the interval holds the total, its ends' ratio, and the median over the total."""
    data = make_arrivals(n_threads, random_state=seed, **settings)
    early = steps_of(data, pd.Timedelta(hours=lead))
    fitted = BassRegressor(model).fit(early, early["arrivals"])
    found = fitted.forecast(early[early["thread"] == 0], data.until, random_state=seed)
    total = np.sum(data.frame["thread"] == 0)
    return np.r_[covers(found, total), found["ci_high"] / found["ci_low"], found["median"] / total]


def beyond(name, model, lead, n_trials, n_jobs=None, n_threads=1):
    settings = LONG_THREADS[name][0]
    found = repeat(forecast_beyond, n_trials, n_jobs, settings, model, lead, n_threads)
    return found[:, 0].mean(), *np.median(found[:, 1:], axis=0)


def forecast_table():
    leads = [f"first {lead} hours" for lead in LEADS]
    for title, n_threads, n_trials in [("one thread", 1, 100), ("twelve threads", 12, 50)]:
        header(title, "model", *leads)
        for name, (_, models) in LONG_THREADS.items():
            for model in models if n_threads == 1 else ["fading"]:
                found = [beyond(name, model, lead, n_trials, -1, n_threads) for lead in LEADS]
                row(name, model, *(f"{percent(share)} ({width:.1f}x)" for share, width, _ in found))


def main():
    header("threads", "p, q, m over the truth", "cycle's error", "covers p", "q", "m", "the cycle")
    for name in MARKETS:
        centres, covered = recovery(name, 400, -1)
        ratios = ", ".join(f"{ratio:.3f}" for ratio in centres[:3])
        row(name, ratios, f"{centres[3]:.3f}", *map(percent, covered))
    forecast_table()
    reddit.main()
