"""The size and power of the test for herding, and the coverage of the classifier's intervals."""

import numpy as np

from skherd import HerdingClassifier, herding_test
from skherd.datasets import make_threads
from tests.studies.copying import FRESH_SEED
from tests.studies.repeat import percent, repeat
from tests.studies.thread_worlds import simulate
from tests.support import counted, covers, header, row

# Each has the simulator's settings, and the column that is the baseline.
NOBODY_COPIES = {
    "unequal appeal": ({"base_rates": (0.7, 0.2, 0.1)}, "question"),
    "threads differ in taste": ({"taste_spread": 1.0}, "thread"),
    "tied times, five at once": ({"tie_size": 5}, "question"),
    "all three": ({"base_rates": (0.7, 0.2, 0.1), "taste_spread": 1.0, "tie_size": 5}, "thread"),
}
POWER_LOGS = {
    (*cell, "question"): 1000 for cell in [("local", 0.1), ("global", 0.02), ("global", 0.05)]
}
SHAPE = {"n_threads": 40, "n_events": 30}


def rejects(seed, settings, baseline):
    log = make_threads(random_state=seed, **SHAPE, **settings).frame
    roles = {"group": log["thread"], "time": log["time"], "baseline": log[baseline]}
    return herding_test(log["choice"], n_resamples=199, random_state=seed, **roles).pvalue <= 0.05


def rejected(settings, baseline, n_trials, n_jobs, first_seed):
    return repeat(rejects, n_trials, n_jobs, settings, baseline, first_seed=first_seed).mean()


def size(name, n_trials, n_jobs=None, first_seed=0):
    settings, baseline = NOBODY_COPIES[name]
    return rejected(settings | {"copying": 0}, baseline, n_trials, n_jobs, first_seed)


def power(model, copying, baseline, n_trials, n_jobs=None, first_seed=0):
    return rejected({"model": model, "copying": copying}, baseline, n_trials, n_jobs, first_seed)


def covered(seed, model, copying):
    threads = make_threads(model=model, copying=copying, random_state=seed, **SHAPE)
    summary = (
        HerdingClassifier(model).fit(counted(threads.frame), threads.frame["choice"]).summary()
    )
    return covers(summary[:2], [threads.history_weight, threads.base_rates[0]])


def coverage(model, copying, n_trials, n_jobs=None):
    return repeat(covered, n_trials, n_jobs, model, copying).mean(axis=0)


# Each has the covariates, and how the world differs from 200 threads of 30 with two classes.
TASTES = {
    "Dirichlet tastes": ("thread", {"tastes": "Dirichlet"}),
    "logit-normal tastes": ("thread", {}),
    "two-humped tastes": ("thread", {"tastes": "two-humped"}),
    "5 classes, logit-normal": ("thread", {"n_classes": 5, "n_threads": 100}),
    "100 questions of two threads": ("question", {"per_question": 2}),
    "the same, with the thread too": (["question", "thread"], {"per_question": 2}),
    "300 people, and the thread": (["person", "thread"], {"people": "passers-by"}),
    "50 threads with 3 options of their own": (
        "thread",
        {"n_threads": 50, "n_classes": 3, "own_options": True},
    ),
    "the same, with 2 to 8 options each": (
        "thread",
        {"n_threads": 50, "n_classes": 8, "fewest_options": 2, "own_options": True},
    ),
    "one thread of 1,000, 10 classes": (None, {"n_threads": 1, "length": 1000, "n_classes": 10}),
}


def weigh(seed, copying, covariates, world):
    world = {"n_threads": 200} | world
    log = simulate(seed, copying, **world)
    log = log.astype(dict.fromkeys(["thread", "question", "person"], "category"))
    model = HerdingClassifier(covariates=covariates)
    summary = model.fit(counted(log, keep=covariates), log["choice"]).summary()[:1]
    truth = copying * np.mean(log["time"] > 0)
    return summary["coef"].iloc[0] - truth, covers(summary, truth)[0]


def bias_and_coverage(name, copying, n_trials, n_jobs=None):
    return repeat(weigh, n_trials, n_jobs, copying, *TASTES[name]).mean(axis=0)


LEVELS = {"local": [0, 0.1, 0.2, 0.4], "global": [0, 0.02, 0.05, 0.1]}


def classifier(n_jobs=-1):
    header("world", *(f"copying {copying}" for copying in (0, 0.3, 0.6)))
    for name in TASTES:
        results = (bias_and_coverage(name, copying, 50, n_jobs) for copying in (0, 0.3, 0.6))
        row(name, *(f"{bias:+.3f}, {share:.0%}" for bias, share in results))
    header("model", "copying", "covers history weight", "covers base rate")
    for model, levels in LEVELS.items():
        for copying in levels:
            row(model, copying, *map(percent, coverage(model, copying, 200, n_jobs)))


def main():
    header("nobody copies", "rejected at 5%")
    for name in NOBODY_COPIES:
        row(name, percent(size(name, 1000, -1, FRESH_SEED)))
    header("model", "copying", "power, shared baseline", "power, each thread alone")
    for model, levels in LEVELS.items():
        for copying in levels:
            powers = [
                power(
                    model,
                    copying,
                    baseline,
                    POWER_LOGS.get((model, copying, baseline), 200),
                    -1,
                    FRESH_SEED,
                )
                for baseline in ("question", "thread")
            ]
            row(model, copying, *map(percent, powers))
    classifier()
