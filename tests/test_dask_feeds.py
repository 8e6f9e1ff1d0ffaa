"""Both stages on Dask frames give what they give in memory."""

import os
import signal
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skherd import bootstrap
from skherd.datasets import make_feed
from tests.support import PUBLISHED, engagement_model, reach_model


@pytest.fixture(scope="module")
def feed():
    feed = make_feed(45, 400, max_age=3, n_bins=2, post_shock=0.2, random_state=0)
    frame = feed.frame
    frame["tone"] = np.where(frame["post"] == 0, "arch", np.where(frame["price"], "dry", "warm"))
    frame["week"], frame["spend"] = frame["day"] // 7, np.log(frame["day"] + 1.5)
    frame["copies"] = frame["post"] % 3
    frame.loc[5, [*feed.impressions, "likes", "comments"]] = 0
    return feed


def compare(model, frame, lazy, y, weights=None):
    in_memory = clone(model).fit(frame, frame[y], weights and frame[weights])
    model.fit(lazy, lazy[y], weights and lazy[weights])
    assert (model.clustered_by_, model.n_clusters_) == (
        in_memory.clustered_by_,
        in_memory.n_clusters_,
    )
    assert model.reference_ == in_memory.reference_
    for name in {"summary", "effects", "bin_rates", "covariance"} & {*dir(model)}:
        expected = getattr(in_memory, name)()
        pd.testing.assert_frame_equal(getattr(model, name)(), expected, rtol=1e-5, atol=1e-8)
    for name in {"predict", "predict_interval"} & {*dir(model)}:
        predicted = getattr(model, name)(lazy)
        assert isinstance(predicted, dd.DataFrame | dd.Series)
        assert_allclose(predicted.compute(), getattr(in_memory, name)(frame), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The error of .*arch.* is infinite")
@pytest.mark.parametrize(
    ("rows", "params"),
    [
        ("sorted", {"content": ["humor", "tone", "spend"]}),
        ("shuffled", {"controls": ["week", "spend"], "dispersion": "auto"}),
        ("few pages", {"alpha": "auto", "interactions": [("humor", "type")]}),
        ("one row a post", {"post": None, "first_stage__post_age": None}),
        ("shuffled", PUBLISHED | {"cluster": "post"}),
    ],
)
def test_engagement(feed, rows, params):
    frame = {
        "sorted": feed.frame,
        "shuffled": feed.frame.sample(frac=1, random_state=0),
        "few pages": feed.frame.query("page < 9"),
        "one row a post": feed.frame.query("page < 15 and age == 0"),
    }[rows]
    model = engagement_model(feed).set_params(**params)
    y = ["likes", "comments"] if rows == "sorted" else "likes"
    weights = "copies" if rows == "shuffled" else None
    compare(model, frame, dd.from_pandas(frame, 3, sort=False), y, weights)


@pytest.mark.parametrize("params", [{}, {"family": "gaussian", "page": None, "post": "post"}])
def test_reach_from_parquet_with_an_empty_partition(feed, params, tmp_path):
    dd.from_pandas(feed.frame.astype({"type": "category"}), 4).to_parquet(tmp_path)
    lazy, frame = dd.read_parquet(tmp_path), feed.frame
    model = reach_model(feed, covariates="spend", **params)
    compare(model, frame[frame["post"] > 120], lazy[lazy["post"] > 120], feed.impressions)


def test_predictions_line_up_with_a_frame_whose_index_repeats(feed, tmp_path):
    dd.from_pandas(feed.frame, 4).to_parquet(tmp_path, write_index=False)
    lazy, model = (
        dd.read_parquet(tmp_path),
        engagement_model(feed).fit(feed.frame, feed.frame["likes"]),
    )
    both = lazy.assign(guess=model.predict(lazy)).compute()
    assert_allclose(both["guess"], model.predict(both[feed.frame.columns]))


def test_a_fit_survives_the_death_of_a_worker(feed):
    frame, model = feed.frame, engagement_model(feed)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
        get_task_stream() as stream,
    ):
        victim, killed, done = (
            next(iter(client.run(os.getpid).values())),
            threading.Event(),
            threading.Event(),
        )

        def kill_in_mid_fit():
            while not done.wait(0.05):
                if len(client.get_task_stream()) > 200:
                    os.kill(victim, signal.SIGKILL)
                    return killed.set()

        killer, lazy = threading.Thread(target=kill_in_mid_fit), dd.from_pandas(frame, 3)
        killer.start()
        try:
            effects = model.fit(lazy, lazy["likes"]).effects()
        finally:
            done.set()
            killer.join()
    assert killed.is_set()
    assert len(stream.data) > 400
    pd.testing.assert_frame_equal(effects, model.fit(frame, frame["likes"]).effects(), rtol=1e-5)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"text": "tone"}, "text= cannot run on Dask"),
        (
            {"cluster": ["page", "week"]},
            "two columns cannot run on Dask. Name the second as a control",
        ),
        ({"first_stage__family": "poisson"}, "A count family.*cannot run on Dask"),
    ],
)
def test_what_needs_memory_says_so(feed, params, message):
    lazy = dd.from_pandas(feed.frame, 2)
    with pytest.raises(ValueError, match=message):
        engagement_model(feed).set_params(**params).fit(lazy, lazy["likes"])


def test_a_frozen_first_stage_of_any_family_serves_but_the_bootstrap_does_not(feed):
    frame, lazy = feed.frame, dd.from_pandas(feed.frame, 2)
    stage = reach_model(feed, family="poisson").fit(frame, frame[feed.impressions])
    model = engagement_model(feed, first_stage=FrozenEstimator(stage))
    compare(model, frame, lazy, "likes")
    with pytest.raises(TypeError, match=r"X is on Dask.*\.compute\(\)"):
        bootstrap(model, lazy, lazy["likes"])
