"""The classifier under meta-estimators, some of which recode y, and between libraries."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from skherd import EarlierChoices, HerdingClassifier
from tests.studies.thread_worlds import simulate
from tests.support import counted

LABELS = {
    "words": np.array(list("fedcba")),
    "numbers as text": np.arange(12).astype(str),
    "from one": np.arange(1, 6),
    "from zero": np.arange(12),
    "gaps": np.array([-1, 2, 10, 33]),
    "booleans": np.array([False, True]),
}


def labelled(labels, copying=0.5):
    log = simulate(0, copying, n_threads=60, n_classes=len(labels), tastes="none")
    return log.assign(choice=labels[log["choice"] - 1]).astype({"question": "category"})


def in_voting(X, y, **params):
    return VotingClassifier([("herding", HerdingClassifier(**params))], voting="soft").fit(X, y)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("labels", LABELS)
def test_recoded_labels_keep_their_counts(labels, library):
    log = library(labelled(LABELS[labels]))
    X, y, folds = counted(log), log["choice"], KFold(2)
    alone = HerdingClassifier().fit(X, y).predict_proba(X)
    assert_allclose(in_voting(X, y).predict_proba(X), alone)
    stack = StackingClassifier([("herding", HerdingClassifier())], cv=folds).fit(X, y)
    assert_allclose(stack.estimators_[0].predict_proba(X), alone)
    held_out = cross_val_predict(HerdingClassifier(), X, y, cv=folds, method="predict_proba")
    assert_allclose(
        held_out[900:], HerdingClassifier().fit(X[:900], y[:900]).predict_proba(X[900:])
    )


# scikit-learn itself turns a polars frame into an array to permute it.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_calibration_and_importance(log, library):
    X, y = counted(library(log), keep="question"), library(log)["choice"]
    fitted = HerdingClassifier(covariates="question").fit(X, y)
    calibrated = CalibratedClassifierCV(fitted, cv=2).fit(X, y)
    assert np.mean(calibrated.predict(X) == fitted.predict(X)) > 0.9
    importance = permutation_importance(fitted, X, y, n_repeats=2, random_state=0)
    assert (importance.importances_mean > 0).all()


def test_labels_that_nothing_tells_apart_are_refused_until_they_are_given():
    log = labelled(LABELS["numbers as text"], copying=0)
    X, y = counted(log), log["choice"]
    with pytest.raises(ValueError, match="not clear which.*pass classes="):
        in_voting(X, y)
    alone = HerdingClassifier().fit(X, y).predict_proba(X)
    assert_allclose(in_voting(X, y, classes=LABELS["numbers as text"]).predict_proba(X), alone)
    plain = labelled(LABELS["from zero"], copying=0)
    assert_array_equal(HerdingClassifier().fit(counted(plain), plain["choice"]).classes_, range(12))


def test_codes_in_another_order_are_refused():
    log = labelled(LABELS["words"])
    for y in (
        log["choice"].map(dict(zip("bacdef", range(6), strict=True))),
        log["choice"].factorize()[0],
    ):
        with pytest.raises(ValueError, match="not clear which"):
            HerdingClassifier().fit(counted(log), y)


def test_a_class_that_nobody_chose_does_not_shift_the_others():
    log = labelled(np.array([0, 2, 3]))
    X = counted(log, classes=range(4))
    inner = in_voting(X, log["choice"]).estimators_[0]
    alone = HerdingClassifier().fit(X, log["choice"])
    assert inner.history_weight_ == pytest.approx(alone.history_weight_)
    words = labelled(np.array(list("acd")))
    with pytest.raises(ValueError, match="do not match"):
        in_voting(counted(words, classes=list("abcd")), words["choice"])


@pytest.mark.parametrize("dtype", [float, "category"])
def test_half_stars_are_classes(dtype):
    log = labelled(np.array([3.5, 4.0, 4.5, 5.0])).astype({"choice": dtype})
    X, y = counted(log), log["choice"]
    as_text = HerdingClassifier().fit(X, y.astype(str))
    fitted = HerdingClassifier().fit(X, y)
    assert fitted.classes_.tolist() == [3.5, 4, 4.5, 5]
    assert fitted.score(X, y) == as_text.score(X, y.astype(str))
    whole = y.isin([4, 5]) & (log["time"] < 1)
    assert_array_equal(HerdingClassifier().fit(X[whole], y[whole]).classes_, fitted.classes_)


@pytest.mark.parametrize("given", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("wanted", ["pandas", "polars"])
@pytest.mark.parametrize("globally", [False, True])
def test_kept_columns_survive_a_change_of_library(given, wanted, globally):
    ids, texts = [10150000000000001 + i for i in range(4)], ["x", None, "y", "x"]
    log, counter = (
        given({"choice": list("abab"), "id": ids, "text": texts}),
        EarlierChoices("choice", keep=["id", "text"]),
    )
    with sklearn.config_context(transform_output=wanted if globally else "default"):
        counter = counter if globally else clone(counter.set_output(transform=wanted))
        seen = counter.fit_transform(log)
    assert type(seen).__module__.startswith(wanted)
    assert list(seen["id"]) == ids
    assert [None if pd.isna(text) else text for text in seen["text"]] == texts


def test_a_category_of_integers_stays_one_in_polars():
    log = labelled(LABELS["words"])
    pipeline = make_pipeline(
        EarlierChoices("choice", group="thread", time="time", keep="question"),
        HerdingClassifier(covariates="question"),
    )
    expected = clone(pipeline).fit(log, log["choice"]).predict_proba(log)
    pipeline.set_output(transform="polars").fit(log, log["choice"])
    assert_allclose(pipeline.predict_proba(log), expected, rtol=1e-4)
