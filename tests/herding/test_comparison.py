import tracemalloc

import numpy as np
import pytest

from skherd import HerdingClassifier, compare_herding_models, herding_test
from skherd.datasets import make_threads
from tests.studies.thread_worlds import simulate
from tests.support import counted


def arguments(log, **more):
    roles = {"choices": log["choice"], "group": log["thread"], "time": log["time"]}
    return roles | {"n_resamples": 99, "random_state": 0} | more


@pytest.mark.parametrize(("window", "person"), [(None, None), (4, "person")])
def test_comparison_agrees_with_the_classifier_and_the_test(log, window, person):
    log = log.assign(person=np.random.default_rng(0).integers(6, size=len(log)))
    roles = arguments(log, baseline=log["question"], window=window, person=log.get(person))
    table = compare_herding_models(**roles)
    seen = counted(log, keep="question", window=window, person=person)
    for model, n_parameters in {"random": 3, "global": 4, "local": 4}.items():
        fitted = HerdingClassifier(model, covariates="question").fit(seen, log["choice"])
        row, late = table.loc[model], log["time"] >= 8
        assert row["history_weight"] == pytest.approx(fitted.history_weight_, abs=1e-5)
        assert row["aic"] == pytest.approx(2 * n_parameters - 2 * fitted.log_likelihood_)
        assert row["bic"] == pytest.approx(np.log(600) * n_parameters - 2 * fitted.log_likelihood_)
        # Unlike score, the comparison goes on learning each taste from the held-out events.
        score = fitted.fit(seen[~late], log["choice"][~late]).score(seen[late], log["choice"][late])
        assert row["held_out_score"] == pytest.approx(score, abs=0.02)
    assert (table["p_value"] == herding_test(**roles).pvalue).all()


def test_the_held_out_score_is_that_of_each_threads_last_fifth(log):
    table = compare_herding_models(**arguments(log, baseline=0))
    seen, choice, late = counted(log), log["choice"], log["time"] >= 8
    for model, score in table["held_out_score"].items():
        fitted = HerdingClassifier(model).fit(seen[~late], choice[~late])
        assert score == pytest.approx(fitted.score(seen[late], choice[late]), abs=1e-6)


@pytest.mark.parametrize("model", ["global", "local"])
def test_comparison_ranks_the_true_model_first(model):
    log = make_threads(300, 40, model=model, n_questions=2, random_state=0).frame
    table = compare_herding_models(**arguments(log, baseline=log["question"]))
    assert table.index[0] == model
    assert table.loc[model, "held_out_score"] > table.loc["random", "held_out_score"]
    assert table["p_value"].iloc[0] == 0.01


@pytest.mark.parametrize("copying", [0, 0.3])
def test_tastes_neither_hide_copying_nor_pass_for_it(copying):
    log = simulate(0, copying, n_threads=1000, n_classes=5)
    table = compare_herding_models(**arguments(log, n_resamples=1))
    assert table["bic"].idxmin() == ("local" if copying else "random")
    assert table.loc["local", "history_weight"] == pytest.approx(copying * 29 / 30, abs=0.05)
    assert table.loc["global", "history_weight"] == 0


def test_memory_follows_the_events_where_threads_have_options_of_their_own():
    log = simulate(0, 0.3, n_threads=2000, length=5, n_classes=3, own_options=True)
    tracemalloc.start()
    try:
        table = compare_herding_models(**arguments(log, n_resamples=1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert table.notna().all(axis=None)
    assert peak < 8 * 2000 * log["choice"].nunique() / 3
