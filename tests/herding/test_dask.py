"""Herding on Dask gives what it gives in memory."""

import os
import pickle
from contextlib import suppress
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skherd import (
    EarlierChoices,
    HerdingClassifier,
    bootstrap,
    compare_herding_models,
    herding_test,
    measure_herding,
)
from skherd._tables.source import open_source
from skherd.datasets import make_threads
from tests.studies.thread_worlds import simulate


@pytest.fixture(scope="module")
def log():
    """Threads at different dates, with ties, blanks and strangers. The last 30 have one event."""
    settings = {"base_rates": (3, 2, 1), "taste_spread": 0.5, "n_questions": 4, "tie_size": 2}
    log = make_threads(130, 12, copying=0.3, random_state=0, **settings).frame
    log = log[(log["thread"] < 100) | ~log["thread"].duplicated()]
    log = log.sort_values("thread", kind="stable", ignore_index=True)
    rng, n = np.random.default_rng(0), len(log)
    log["time"] += rng.integers(200, size=130)[log["thread"]]
    log["person"] = np.where(rng.random(n) < 0.1, np.nan, rng.integers(40, size=n))
    log["arm"] = np.where(log["thread"] < 10, "b", rng.choice(["a", "b"], n))
    # The first threads share a mood, and never choose the first class.
    log.loc[log["thread"] < 10, "choice"] = log["choice"].replace("option_0", "option_1")
    log["stars"] = pd.factorize(log["choice"])[0] + rng.random(n) + log["time"] / 100
    log["weight"] = rng.integers(3, size=n)
    log["answer"] = log["choice"].where((rng.random(n) > 0.05) & (log["thread"] != 50))
    return log


def split(table, layout):
    """Return the rows in some order, and the same on Dask."""
    if layout == "shuffled":
        table = table.sample(frac=1, random_state=0, ignore_index=True)
        return table, dd.from_pandas(table, 3)
    # Uneven: a class is missing, then no rows, only blanks, a split thread, and only lone events.
    cuts = {"one": [], "whole": [600], "uneven": [100, 100, 600, 612, 905, 1200]}[layout]
    pieces = [table.iloc[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    return table, dd.from_delayed(list(map(dask.delayed, pieces)), meta=table.iloc[:0])


def measure(table, options):
    fixed = {name: options[name] for name in options.keys() & {"window", "numeric"}}
    columns = {role: table[name] for role, name in options.items() if role not in fixed}
    return measure_herding(group=table["thread"], **columns, **fixed)


def assert_same(lazy, expected):
    assert_frame_equal(lazy.compute(), expected, check_dtype=False, check_column_type=False)


EVERYTHING = {"time": "time", "person": "person", "window": 3}


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("one", {"choices": "choice"}),
        ("whole", {"choices": "arm", "time": "time"}),
        ("uneven", {"choices": "answer", "person": "person", "window": 2}),
        ("uneven", {"choices": "answer", "baseline": "question", "by": "arm"} | EVERYTHING),
        ("uneven", {"choices": "stars", "numeric": True, "time": "time"}),
        ("shuffled", {"choices": "choice"}),
        ("shuffled", {"choices": "answer", "baseline": ["question", "arm"]} | EVERYTHING),
    ],
)
def test_the_measure_is_as_in_memory(log, layout, options):
    table, frame = split(log, layout)
    expected = measure(table, options)
    assert expected["coef"].notna().all()
    assert_frame_equal(measure(frame, options), expected, rtol=1e-8)


@pytest.mark.parametrize("n_classes", [2, 6])
def test_the_measure_is_as_in_memory_under_a_clear_trend(n_classes):
    table = simulate(0, 0.3, n_threads=100, trend=2, n_classes=n_classes, people="crowd")
    options = {"choices": "choice", "time": "time", "person": "person"}
    lazy = measure(dd.from_pandas(table, 2), options)
    assert_frame_equal(lazy, measure(table, options), rtol=1e-8)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("one", {}),
        ("whole", {"time": "time"}),
        ("uneven", EVERYTHING | {"keep": ["arm", "thread"]}),
        ("shuffled", {"window": 2}),
        ("shuffled", EVERYTHING | {"keep": "arm"}),
    ],
)
def test_the_counts_are_as_in_memory_and_line_up(log, layout, options):
    table, frame = split(log, layout)
    counter = EarlierChoices("answer", group="thread", **options)
    seen = clone(counter).fit_transform(frame)
    assert_same(seen, counter.fit_transform(table))
    assert seen.divisions == frame.divisions
    assert_same(seen.partitions[0], counter.transform(table)[: len(frame.partitions[0])])


@pytest.mark.parametrize(("old", "new"), [("dask", "dask"), ("dask", "memory"), ("memory", "dask")])
def test_new_events_see_those_of_the_fit(log, old, new):
    counter = EarlierChoices("answer", group=["thread", "question"], **EVERYTHING)
    past, future = log[log.index % 3 > 0], log[log.index % 3 == 0][:300]
    expected = clone(counter).fit(past).transform(future)
    counter.fit(dd.from_pandas(past, 3) if old == "dask" else past)
    seen = pickle.loads(pickle.dumps(counter)).transform(
        dd.from_pandas(future, 2) if new == "dask" else future
    )
    assert_same(seen if new == "dask" else dd.from_pandas(seen, 1), expected)


@pytest.mark.parametrize(
    ("layout", "model", "covariates"),
    [
        ("uneven", "local", None),
        ("uneven", "global", ["question", "stars"]),
        ("shuffled", "local", ["thread", "arm"]),
    ],
)
def test_the_classifier_is_as_in_memory(log, layout, model, covariates):
    seen = EarlierChoices("choice", group="thread", keep=covariates).fit_transform(log)
    table, frame = split(seen.join(log[["choice", "weight"]]), layout)
    if "thread" in table:
        table, frame = (part.astype({"thread": "category"}) for part in (table, frame))
    lazy, expected = (
        HerdingClassifier(model, covariates=covariates).fit(
            part[list(seen)], part["choice"], part["weight"]
        )
        for part in (frame, table)
    )
    assert lazy.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-5)
    chances = expected.predict_proba(table[list(seen)])
    assert_allclose(lazy.predict_proba(frame[list(seen)]).compute(), chances, atol=1e-5)
    if covariates is None:
        assert_frame_equal(lazy.summary(), expected.summary(), rtol=1e-4)


def test_weights_leave_out_the_blank_choices(log):
    table, frame = split(log, "uneven")
    lazy, expected = (
        HerdingClassifier().fit(
            EarlierChoices("answer", group="thread").fit_transform(part),
            part["answer"],
            sample_weight=part["answer"].notnull(),
        )
        for part in (frame, table)
    )
    assert_allclose(lazy.epsilon_, expected.epsilon_, rtol=1e-6)


def pipeline():
    counter = EarlierChoices("choice", group="thread", time="time", keep="question")
    return make_pipeline(counter, HerdingClassifier(covariates="question"))


def test_a_pipeline_reads_parquet_and_predicts_lazily(log, tmp_path):
    split(log, "shuffled")[1].to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    table = frame.compute()
    lazy, expected = (pipeline().fit(part, part["choice"]) for part in (frame, table))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("This should be lazy.")):
        labels, logs = lazy.predict(frame), lazy.predict_log_proba(frame)
    assert_allclose(logs.compute(), expected.predict_log_proba(table), atol=1e-5)
    assert labels.compute().tolist() == expected.predict(table).tolist()
    assert labels.index.compute().equals(table.index)


@pytest.mark.filterwarnings("ignore:Boolean Series key will be reindexed")
@pytest.mark.parametrize("write_index", [True, False])
def test_a_join_by_index_is_right_or_refused(log, tmp_path, write_index):
    table, frame = split(log, "shuffled")
    frame.to_parquet(tmp_path, write_index=write_index)
    frame, model = dd.read_parquet(tmp_path), pipeline().fit(table, table["choice"])
    seen, chance = model[0].transform(frame), model.predict_proba(frame)["option_0"]
    joins = [frame.assign(chance=chance)[["chance", "time"]], frame[seen["option_0"] > 0]]
    if not write_index:
        for joined in joins:
            with pytest.raises(ValueError, match="index of the Dask frame repeats.*keep="):
                joined.compute()
        return
    assigned, filtered = (joined.compute().sort_index() for joined in joins)
    assert_allclose(assigned["chance"], model.predict_proba(table)[:, 0])
    assert filtered.index.equals(table.index[model[0].transform(table)["option_0"] > 0])


def test_an_outline_shows_the_columns_that_it_is_asked_for(log):
    frame = dd.from_pandas(log[["arm", "thread", "stars"]], 2)
    with open_source(frame, frame["stars"]) as source:
        source.outline([0], [], [1])
        assert set(source.outline([1]).table.column(1)) == set(log["thread"])
        assert source.outline([], [2]).table.column(2).max() == log["stars"].max()


def test_what_needs_all_rows_is_refused_at_once(log):
    frame = dd.from_pandas(log, 2)
    choices, thread = frame["choice"], frame["thread"]
    seen = EarlierChoices("choice", group="thread").fit_transform(log)
    model, lazy = HerdingClassifier().fit(seen, log["choice"]), dd.from_pandas(seen, 2)
    converting = EarlierChoices("choice", group="thread").set_output(transform="pandas").fit(log)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("This should not compute.")):
        for call, message in [
            (lambda: measure_herding(choices), "Pass the thread as group"),
            (lambda: measure_herding(choices, group=log["thread"]), "group must be too"),
            (lambda: measure_herding(log["choice"], group=thread), "group is on Dask"),
            (lambda: EarlierChoices("choice").fit(frame), "Pass the thread as group"),
            (lambda: converting.transform(frame), "set_output would load"),
            (lambda: clone(model).fit(lazy, log["choice"]), "y must be too"),
            (lambda: model.score(lazy, choices), r"Call .compute\(\)"),
            (lambda: model.simulate(lazy, 3), r"Call .compute\(\)"),
            (lambda: bootstrap(model, lazy, choices), r"Call .compute\(\)"),
            (lambda: herding_test(choices, group=thread), r"Call .compute\(\)"),
            (lambda: compare_herding_models(choices, group=thread), r"Call .compute\(\)"),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                call()


def test_bad_logs_get_the_messages_that_they_get_in_memory(log):
    frame = dd.from_pandas(log.assign(event=log.index), 2)
    with pytest.raises(ValueError, match="Column 'person' has a blank time"):
        measure_herding(frame["choice"], group=frame["thread"], time=frame["person"])
    with pytest.raises(ValueError, match="Column 'stars' has 1,230 different values"):
        measure_herding(frame["stars"], group=frame["thread"])
    with pytest.warns(UserWarning, match="No event has an earlier one"):
        measure_herding(frame["choice"], group=frame["event"])
    with pytest.warns(UserWarning, match="a class that nobody chose"):
        HerdingClassifier().fit(frame[["time", "weight"]].assign(a=1, b=1), frame["arm"])


class KillOnce(WorkerPlugin):
    """While a folder holds the file "armed", the first worker to finish ten tasks dies."""

    def __init__(self, folder):
        self.armed, self.n_done = Path(folder, "armed"), 0

    def transition(self, key, start, finish, **_):
        if start == "executing" and self.armed.exists():
            self.n_done += 1
            if self.n_done >= 10:
                with suppress(FileNotFoundError):
                    self.armed.unlink()
                    psutil.Process().kill()


def test_a_cluster_that_loses_a_worker_in_mid_fit_gives_the_same_results(log, tmp_path):
    table, frame = split(log, "shuffled")
    options = {"choices": "answer", "time": "time"}
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        client.register_plugin(KillOnce(tmp_path))
        (tmp_path / "armed").touch()
        model = pipeline().fit(frame, frame["choice"])
        assert len(workers - set(client.run(os.getpid).values())) == 1
        measured, chances = measure(frame, options), model.predict_proba(frame).compute()
    assert_frame_equal(measured, measure(table, options), rtol=1e-8)
    expected = pipeline().fit(table, table["choice"]).predict_proba(table)
    assert_allclose(chances, expected, atol=1e-5)
