"""Forecasts of real Reddit threads, beside three baselines."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from skherd import BassRegressor, count_arrivals
from tests.studies.repeat import percent
from tests.support import header, row

FOLDER = Path(os.environ.get("SKHERD_DATA", ""), "reddit_college")
HORIZON = pd.Timedelta(hours=48)
LEADS = [1, 3, 6]
BUSY = 5
N_SEEDS = 5  # one seed moves the error by 0.001, since small medians jump between whole numbers


def load():
    """Return the comments, with their thread, age in hours and time, and the threads' starts."""
    threads = pd.read_csv(FOLDER / "threads.csv", index_col="thread")
    posted = pd.to_datetime(threads["posted"]).dt.tz_convert("America/New_York")
    log = pd.read_csv(FOLDER / "comments.csv")
    time = log["thread"].map(posted) + pd.to_timedelta(log["seconds"], unit="s")
    return log.assign(hours=log["seconds"] / 3600, time=time), posted


def count(log, posted, until):
    log = log[log["thread"].isin(posted.index)]
    return count_arrivals(log["time"], group=log["thread"], posted=posted, until=until)


def totals(log, posted, hours):
    return log["thread"][log["hours"] <= hours].value_counts().reindex(posted.index, fill_value=0)


def baselines(log, posted, lead, n_train):
    """Predict log(1 + total) for the later threads, from the log itself."""
    target = np.log1p(totals(log, posted, 48).to_numpy())[:n_train]
    so_far = np.log1p([totals(log, posted, lead * k / 6) for k in range(1, 7)]).T
    features = np.c_[so_far, posted.dt.hour + posted.dt.minute / 60]
    growth = target - so_far[:n_train, -1]
    boosting = HistGradientBoostingRegressor(loss="absolute_error", random_state=0)
    boosting.fit(features[:n_train], growth)
    return {
        "Szabo-Huberman": so_far[n_train:, -1] + growth.mean(),
        "Pinto": LinearRegression().fit(so_far[:n_train], target).predict(so_far[n_train:]),
        "gradient boosting": so_far[n_train:, -1] + boosting.predict(features[n_train:]),
    }


def measure(leads=LEADS):
    """Yield each lead, the errors on all threads and busy ones, and the coverage of each."""
    log, posted = load()
    n_train = int(0.7 * len(posted))
    steps, later = count(log, posted.iloc[:n_train], HORIZON), posted.iloc[n_train:]
    model, truth = BassRegressor().fit(steps, steps["arrivals"]), totals(log, later, 48)
    for lead in leads:
        early = count(log, later, pd.Timedelta(hours=lead))
        guesses, tables = baselines(log, posted, lead, n_train), []
        for seed in range(N_SEEDS):
            forecast = model.forecast(early, HORIZON, random_state=seed)
            table = pd.DataFrame(guesses | {"skherd": np.log1p(forecast["median"])})
            table = table.sub(np.log1p(truth), axis=0).abs()
            table["covered"] = truth.between(forecast["ci_low"], forecast["ci_high"])
            tables.append(table)
        table = pd.concat(tables)
        yield lead, table.mean(), table.loc[forecast.index[forecast["seen"] >= BUSY]].mean()


def is_there():
    if not FOLDER.exists():
        print(f"\nSkipped the Reddit threads: SKHERD_DATA holds no folder {FOLDER.name}.")
    return FOLDER.exists()


def main():
    if not is_there():
        return
    names = ["Szabo-Huberman", "Pinto", "gradient boosting", "skherd"]
    header("seen", "threads", *names, "90% intervals cover")
    for lead, *results in measure():
        for label, found in zip(["all", "busy"], results, strict=True):
            row(f"{lead} h", label, *(f"{found[n]:.3f}" for n in names), percent(found["covered"]))
