"""How well `measure_herding` and `herding_test` do on threads with a known chance of copying."""

import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from skherd import herding_test, measure_herding
from skherd.datasets import fetch_musiclab
from tests.studies.repeat import percent, repeat
from tests.studies.thread_worlds import simulate
from tests.support import header, row

CHANCES = [0, 0.3, 0.6]
# The test's constants were chosen on lower seeds, so it is judged on these.
FRESH_SEED = 100_000
# Unless a world says otherwise: 400 threads of 30 events, two classes, logit-normal tastes.
OWN_TASTES = {
    "Dirichlet tastes": {"tastes": "Dirichlet"},
    "logit-normal tastes": {},
    "two-humped tastes": {"tastes": "two-humped"},
    "5 classes, Dirichlet tastes": {"n_classes": 5, "tastes": "Dirichlet"},
    "48 classes, 100 threads": {"n_classes": 48, "n_threads": 100},
    "three options of each thread's own": {"n_classes": 3, "n_threads": 200, "own_options": True},
    "one to five stars": {"n_classes": 5, "stars": True},
    "4,000 threads of 3": {"n_threads": 4000, "length": 3},
    "200 threads of 3 to 1,000": {"n_threads": 200, "length": (3, 1000)},
    "ties of three": {"tie": 3},
    "a window of five": {"window": 5},
    "a trend along the thread": {"trend": 0.5},
    "twice as steep, then flat, 150 threads of 100": {
        "trend": 1.0,
        "n_threads": 150,
        "length": 100,
    },
    "four times as steep": {"trend": 2.0},
    "a trend in the calendar": {"calendar": 0.7},
    "the same people in the same order": {"people": "panel"},
    "300 people who come back": {"people": "crowd"},
    "8 threads of 100": {"n_threads": 8, "length": 100},
    "1 thread of 500": {"n_threads": 1, "length": 500},
}
SHARED_TASTES = {
    "100 questions of 2 threads": {"n_threads": 200, "per_question": 2},
    "20 questions of 10 threads": {"n_threads": 200, "per_question": 10},
    "5 questions of 40 threads": {"n_threads": 200, "per_question": 40},
    "the same, 5 classes": {"n_threads": 200, "per_question": 40, "n_classes": 5},
    "the same, stars": {"n_threads": 200, "per_question": 40, "n_classes": 5, "stars": True},
    "the same, with a trend": {"n_threads": 200, "per_question": 40, "trend": 0.5},
    "the same, with a calendar trend": {"n_threads": 200, "per_question": 40, "calendar": 0.7},
    "the same, people who come back": {"n_threads": 200, "per_question": 40, "people": "crowd"},
    "1 question, 8 threads of 100": {"n_threads": 8, "length": 100, "per_question": 8},
}
# Unless they say otherwise, these have 100 threads.
TEST_WORLDS = {
    "a trend along the thread": {"trend": 0.5},
    "the same, 5 classes": {"trend": 1.0, "n_classes": 5},
    "the same, stars": {"trend": 0.5, "n_classes": 5, "stars": True},
    "the same, threads of 3 to 100": {"trend": 0.5, "length": (3, 100)},
    "the same, ties of three": {"trend": 0.5, "tie": 3},
    "the opposite trend, twice as steep": {"trend": -1.0},
    "a trend in the calendar": {"calendar": 0.7},
    "the same, with a window of five": {"calendar": 0.7, "window": 5},
    "the same, 10 threads to a baseline": {"calendar": 0.7, "per_question": 10},
    "the same people in the same order": {"people": "panel"},
    "300 people who come back": {"people": "crowd"},
    "a trend along 8 threads": {"trend": 0.5, "n_threads": 8},
    "a trend along 500 threads": {"trend": 0.5, "n_threads": 500},
    "a trend four times as steep, 3,000 threads": {"trend": 2.0, "n_threads": 3000},
    "the same, 300 threads of 100, 3 classes": {
        "trend": 2.0,
        "n_threads": 300,
        "length": 100,
        "n_classes": 3,
    },
}
MAJORITY_WORLDS = {
    "even classes": {"tastes": "none"},
    "threads with tastes": {},
    "5 classes": {"n_classes": 5},
    "10 threads to a baseline": {"per_question": 10},
}
LMER = """
suppressMessages(library(lme4))
logs <- read.csv("logs.csv")
fits <- lapply(split(logs, ~ seed + copying), function(d) lmer(y ~ share + (1 | thread), d))
cat(sapply(fits, function(fit) fixef(fit)[["share"]]))
"""


def roles(log, world):
    return {
        "group": log["thread"],
        "time": log["time"],
        "baseline": log["question"],
        "window": world.get("window"),
        "person": log["person"] if "people" in world else None,
        "numeric": world.get("stars", False),
    }


def measured(seed, world, copying):
    log = simulate(seed, copying, **world)
    return measure_herding(log["choice"], **roles(log, world))[["coef", "ci_low", "ci_high"]]


def accuracy(term, world, copying, n_trials, n_jobs=None):
    """Return the bias, the standard deviation and the coverage of one row."""
    tables = repeat(measured, n_trials, n_jobs, world, copying)
    coef, low, high = tables[:, ["at_least", "at_most"].index(term)].T
    return coef.mean() - copying, coef.std(), np.mean((low <= copying) & (copying <= high))


def lmer(world, n_trials):
    """Return lme4's slope of the stars, or of one class, on its mean so far, for each chance."""
    logs = []
    for copying, seed in product(CHANCES, range(n_trials)):
        log, tie = simulate(seed, copying, **world), world.get("tie", 1)
        y = (
            log["choice"]
            if "stars" in world
            else 1 * (log["choice"] % 100 == world.get("n_classes", 2))
        )
        position = log.groupby("thread").cumcount().to_numpy()
        n_earlier, before = position // tie * tie, np.r_[0, y.cumsum()]
        end = np.arange(len(log)) - position + n_earlier
        n_seen = np.minimum(n_earlier, world.get("window", len(log)))
        share = (before[end] - before[end - n_seen]) / np.maximum(n_seen, 1)
        logs.append(
            log[["thread"]].assign(seed=seed, copying=copying, y=y, share=share)[n_seen > 0]
        )
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(logs).to_csv(Path(folder, "logs.csv"), index=False)
        run = subprocess.run(["Rscript", "-e", LMER], cwd=folder, capture_output=True, check=True)
    return np.array(run.stdout.split(), dtype=float).reshape(-1, n_trials).mean(axis=1)


def bracket(copying, n_trials, n_jobs=None):
    """Return the global model's history weight, the rows' means, and how often they bracket it."""
    n_seen = np.arange(30)
    weight = np.mean(copying * n_seen / (copying * n_seen + 1 - copying))
    world = {"n_threads": 200, "per_question": 10, "rule": "global"}
    least, most = repeat(measured, n_trials, n_jobs, world, copying).transpose(1, 2, 0)
    between = (least[0] <= weight) & (weight <= most[0])
    covered = (least[1] <= weight) & (weight <= most[2])
    return weight, least[0].mean(), most[0].mean(), between.mean(), covered.mean()


def rejects(seed, world, copying):
    log = simulate(seed, copying, **{"n_threads": 100} | world)
    test = herding_test(log["choice"], n_resamples=99, random_state=seed, **roles(log, world))
    return test.pvalue <= 0.05


def rejected(world, copying, n_trials, n_jobs=None):
    return repeat(rejects, n_trials, n_jobs, world, copying, first_seed=FRESH_SEED).mean()


def musiclab(experiment):
    log = fetch_musiclab(experiment=experiment).frame
    saw = (log["world"] < 9).map({False: "independent", True: "social"})
    return measure_herding(
        log["song"], group=log["world"], time=log["time"], person=log["user"], by=saw
    )


def accuracy_cells(term, world, n_trials, n_jobs):
    bias, spread, covered = np.transpose(
        [accuracy(term, world, w, n_trials, n_jobs) for w in CHANCES]
    )
    return (
        ", ".join(f"{value:+.3f}" for value in bias),
        f"{spread.max():.2f}",
        ", ".join(map(percent, covered)),
    )


def measure_tables(n_trials, n_jobs):
    header("world", "bias of `at_least`", "spread", "coverage", "lmer's estimate")
    for name, world in OWN_TASTES.items():
        slopes = [] if world.get("n_threads") == 1 else lmer(world, 3)
        cells = accuracy_cells("at_least", world, n_trials, n_jobs)
        row(name, *cells, ", ".join(f"{slope:.2f}" for slope in slopes))
    header("world", "bias of `at_most`", "spread", "coverage")
    for name, world in SHARED_TASTES.items():
        row(name, *accuracy_cells("at_most", world, n_trials, n_jobs))
    header("history weight", "`at_least`", "`at_most`", "between the estimates", "the intervals")
    for copying in (0.02, 0.1, 0.3):
        *means, between, covered = bracket(copying, n_trials, n_jobs)
        row(*(f"{mean:.2f}" for mean in means), percent(between), percent(covered))


def rejection_tables(n_jobs):
    header("world", "rejected, nobody copies", "rejected, 30% copy")
    for name, world in TEST_WORLDS.items():
        n_logs = 200 if world.get("n_threads", 100) > 100 else 600
        size, power = rejected(world, 0, n_logs, n_jobs), rejected(world, 0.3, 50, n_jobs)
        row(name, percent(size), percent(power))
    header("world", "rejected, 70% follow the majority")
    for name, world in MAJORITY_WORLDS.items():
        world = world | {"rule": "majority", "n_threads": 200, "length": 50}
        row(name, percent(rejected(world, 0.7, 100, n_jobs)))


def main(n_jobs=-1):
    rejection_tables(n_jobs)
    measure_tables(300, n_jobs)
    header("MusicLab", "independent, `at_least`", "social, `at_least`", "social, `at_most`")
    for experiment in (1, 2):
        rows = musiclab(experiment).iloc[[0, 2, 3]].itertuples()
        cells = (f"{r.coef:.2f} ({r.ci_low:.2f} to {r.ci_high:.2f})" for r in rows)
        row(f"experiment {experiment}", *cells)
