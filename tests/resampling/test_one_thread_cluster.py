"""A Dask cluster so small that joblib runs the tasks without it."""

import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from numpy.testing import assert_array_equal

from skherd import bootstrap, herding_test
from tests.support import engagement_model


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("n_jobs", [-1, None, 2])
def test_it_gives_the_samples_of_a_local_run(client, feed, log, n_jobs):
    def run(**params):
        params |= {"n_resamples": 5, "random_state": 0}
        return (
            bootstrap(engagement_model(feed), feed.frame, feed.frame["likes"], **params).samples,
            herding_test(log["choice"], group=log["thread"], time=log["time"], **params).pvalue,
        )

    with parallel_config(backend="dask"):
        on_dask = run(n_jobs=n_jobs)
    for ours, local in zip(on_dask, run(), strict=True):
        assert_array_equal(ours, local)
