"""The bootstrap and a search on a real cluster of worker processes on this machine."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

from skherd import bootstrap
from tests.support import engagement_model


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.amm.stop()  # or it drops an idle worker's copy, which is then sent again
        yield client


class Recorder:
    """Notes each time that it reaches another process. As a statistic, it travels with the data."""

    def __init__(self, folder):
        self.folder = folder

    def __getstate__(self):
        return self.folder, os.getpid()

    def __setstate__(self, state):
        self.folder, sender = state
        if sender != os.getpid():  # Dask also unpickles what it sends, as a check
            with Path(self.folder, str(os.getpid())).open("a") as record:
                record.write(".")

    def __call__(self, model):
        return model.coef_

    def arrivals(self, client):
        return [Path(self.folder, str(pid)).read_text() for pid in client.run(os.getpid).values()]


def run(feed, **params):
    model, frame = engagement_model(feed), feed.frame
    return bootstrap(
        model, frame, frame["likes"], n_resamples=60, random_state=0, progress=False, **params
    ).samples


def test_the_bootstrap_sends_its_data_to_each_worker_once(client, feed, tmp_path):
    recorder = Recorder(tmp_path)
    with parallel_config(backend="dask"):
        samples = run(feed, statistic=recorder, n_jobs=-1)
    assert recorder.arrivals(client) == [".", "."]
    assert_array_equal(samples, run(feed))


def test_a_search_sends_its_data_to_each_worker_once(client, feed, tmp_path):
    recorder = Recorder(tmp_path)
    frame = feed.frame.assign(marker=pd.Series([recorder], dtype=object))
    search = GridSearchCV(engagement_model(feed), {"first_stage__n_knots": [3, 5, 8]}, cv=3)
    expected = search.fit(feed.frame, frame["likes"]).cv_results_["mean_test_score"]
    with parallel_config(backend="dask", scatter=[frame]):
        search.set_params(n_jobs=-1).fit(frame, frame["likes"])
    assert recorder.arrivals(client) == [".", "."]
    assert_array_equal(search.cv_results_["mean_test_score"], expected)


def kill_once(folder, parent, victims, model):
    """After twenty replicates, kill the given workers."""
    calls = Path(folder, "calls")
    with calls.open("a") as record:
        record.write(".")
    if os.getpid() != parent and calls.stat().st_size > 20:
        with suppress(FileExistsError):
            Path(folder, "killed").touch(exist_ok=False)
            for pid in sorted(victims, key=os.getpid().__eq__):
                psutil.Process(pid).kill()
    return model.coef_


@pytest.mark.parametrize("n_killed", [1, 2])
def test_workers_killed_in_mid_run_change_no_sample(client, feed, tmp_path, n_killed):
    client.wait_for_workers(2)
    victims = list(client.run(os.getpid).values())[:n_killed]
    with parallel_config(backend="dask"):
        samples = run(feed, statistic=partial(kill_once, tmp_path, os.getpid(), victims), n_jobs=-1)
    assert not set(victims) & set(client.run(os.getpid).values())
    assert_array_equal(samples, run(feed))
