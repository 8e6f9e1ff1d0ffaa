"""Tables as people bring them give the result of the clean one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skherd import EarlierChoices, EdgeRankRegressor, HerdingClassifier, bootstrap, herding_test
from skherd.datasets import make_feed
from skherd.reach.model import FAMILIES
from tests.support import counted, engagement_model, reach_model

LONG_ID = 10_150_000_000_000_001  # odd, and beyond what a float can hold
IDS, LABELS = ["page", "post", "thread"], ["type", "choice", "question"]


def change(frame, names, function):
    return frame.assign(**{name: function(frame[name]) for name in names if name in frame})


def with_odd_categories(column):
    return pd.Categorical(column, categories=[*sorted(set(column), reverse=True), column.max() * 2])


def read_only(frame):
    arrays = {name: column.to_numpy(copy=True) for name, column in frame.items()}
    for array in arrays.values():
        array.flags.writeable = False
    return pd.DataFrame(arrays, copy=False)


def polars(frame):
    return pl.DataFrame({name: column.tolist() for name, column in frame.items()})


STORAGE = {
    "polars": polars,
    "polars categorical": lambda f: polars(f).with_columns(pl.col(pl.String).cast(pl.Categorical)),
    "polars long ids": lambda f: polars(change(f, IDS, lambda c: c + LONG_ID)),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "float32": lambda f: change(f, f.select_dtypes("number"), lambda c: c.astype(np.float32)),
    "unsigned": lambda f: change(
        f, f.select_dtypes("number"), lambda c: pd.to_numeric(c, downcast="unsigned")
    ),
    "boolean": lambda f: change(f, ["humor", "price"], lambda c: c.astype(bool)),
    "nullable boolean": lambda f: change(f, ["humor", "price"], lambda c: c.astype("boolean")),
    "unused and reordered categories": lambda f: change(
        f, [*IDS, *LABELS, "age"], with_odd_categories
    ),
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "repeated index": lambda f: f.set_axis(f.index // 3),
    "read-only": read_only,
    "blanks without a role": lambda f: f.assign(note=None, spend=np.nan),
    "string ids": lambda f: change(f, IDS, lambda c: "id" + c.astype(str)),
    "long ids": lambda f: change(f, IDS, lambda c: c + LONG_ID),
    "long ids as text": lambda f: change(f, IDS, lambda c: (c + LONG_ID).astype(str)),
}
TIMES = {
    "seconds": lambda t: t * 0.5 + 1.7e9,
    "durations": lambda t: pd.to_timedelta(t, unit="h"),
    "datetimes": lambda t: pd.to_datetime(t, unit="h"),
    "dates": lambda t: pd.to_datetime(t, unit="D").dt.date,
    # The clocks go back within these hours, so local time alone would give a false tie.
    "zoned": lambda t: (
        pd.Timestamp("2026-10-24 21:00", tz="UTC") + pd.to_timedelta(t, unit="h")
    ).dt.tz_convert("Europe/Vilnius"),
}


def snapshot(table):
    return table.clone() if isinstance(table, pl.DataFrame) else table.copy()


@pytest.mark.parametrize("storage", STORAGE)
def test_feed_tables(feed, storage):
    model, table = engagement_model(feed, controls="page"), STORAGE[storage](feed.frame)
    clean, before = clone(model).fit(feed.frame, feed.frame["likes"]), snapshot(table)
    model.fit(table, table["likes"])
    pd.testing.assert_frame_equal(model.summary(), clean.summary(), rtol=1e-5)
    pd.testing.assert_frame_equal(
        model.first_stage_.summary(), clean.first_stage_.summary(), rtol=1e-5
    )
    assert model.score(table, table["likes"]) == pytest.approx(
        clean.score(feed.frame, feed.frame["likes"])
    )
    assert table.equals(before)


def herding_results(table):
    seen = counted(table, keep="question", window=3)
    fitted = HerdingClassifier(covariates="question").fit(seen, table["choice"])
    test = herding_test(table["choice"], group=table["thread"], time=table["time"], n_resamples=1)
    return fitted.summary().assign(
        score=fitted.score(seen, table["choice"]), statistic=test.statistic
    )


@pytest.mark.parametrize("storage", STORAGE)
def test_event_logs(log, storage):
    table = STORAGE[storage](log)
    before = snapshot(table)
    pd.testing.assert_frame_equal(herding_results(table), herding_results(log), rtol=1e-4)
    assert table.equals(before)


@pytest.mark.parametrize("library", [pd.DataFrame, polars, STORAGE["arrow"]])
@pytest.mark.parametrize("clock", TIMES)
def test_times(log, clock, library):
    table = library(log.assign(time=TIMES[clock](log["time"])))
    pd.testing.assert_frame_equal(herding_results(table), herding_results(log), rtol=1e-4)


@pytest.mark.parametrize("dtype", [object, float, np.int64])
def test_arrays_with_roles_by_position_and_types_as_codes(feed, dtype):
    frame = feed.frame
    coded = frame.assign(type=frame["type"].astype("category").cat.codes + 2)
    coded = coded if dtype is float else change(coded, IDS, lambda c: c + LONG_ID)
    array, at = coded.to_numpy(dtype), frame.columns.get_indexer
    stage = EdgeRankRegressor(audience=at(feed.audience), page=0, post_type=2, post_age=3)
    model = engagement_model(
        feed, first_stage=stage, impressions=at(feed.impressions), content=at(feed.content), post=1
    )
    clean = engagement_model(feed).fit(frame, frame["likes"])
    assert_allclose(model.fit(array, frame["likes"].tolist()).summary(), clean.summary(), rtol=1e-5)
    assert_allclose(model.predict(array), clean.predict(frame), rtol=1e-6)


def test_an_array_log_keeps_long_ids_apart(log):
    array = log.assign(thread=log["thread"] + LONG_ID).to_numpy()
    seen = EarlierChoices(3, group=0, time=2, keep=0).fit_transform(array)
    assert_allclose(seen[:, :3].astype(float), counted(log))
    assert len(set(seen[:, 3])) == 30


def test_ages_as_durations(feed):
    frame, shown = feed.frame, feed.frame[feed.impressions]
    table = frame.assign(age=pd.to_timedelta(frame["age"], unit="D"))
    assert_allclose(
        reach_model(feed).fit(table, shown).predict(table),
        reach_model(feed).fit(frame, shown).predict(frame),
    )


def test_one_row_alone_equals_the_same_row_in_a_batch(case):
    model, X, y = case
    model.fit(X, y)
    X = change(X.iloc[::97], ["page"], lambda page: page + 12)  # half of them new
    predict = getattr(model, "predict_proba", model.predict)
    assert_allclose(
        np.vstack([predict(X.iloc[[i]]) for i in range(len(X))]), predict(X), rtol=1e-10
    )


ORDINARY = {
    "one page": lambda f: f.assign(page=1),
    "one post type": lambda f: f.assign(type="photo"),
    "post types coded 2 and 3": lambda f: f.assign(type=2 + (f["type"] == "photo")),
    "two audience values": lambda f: f.assign(fans_0=100 + f["day"] // 200),
    "four audience values": lambda f: f.assign(fans_0=100 + f["day"] // 100),
    "no fans": lambda f: f.assign(fans_0=0),
    "a page with one post": lambda f: f.assign(page=f["page"].mask(f["post"] == 5, 99)),
    "a page with one row": lambda f: f.assign(page=f["page"].mask(f.index == 5, 99)),
    "a bin with no impressions": lambda f: f.assign(shown_0=0),
    "rows with no impressions": lambda f: change(
        f, ["shown_0", "shown_1", "shown_2", "likes"], lambda c: c * (f.index % 19 > 0)
    ),
    "a post with no impressions": lambda f: change(
        f, ["shown_0", "shown_1", "shown_2", "likes"], lambda c: c * (f["post"] != 5)
    ),
    "a page with no impressions": lambda f: change(
        f, ["shown_0", "shown_1", "shown_2", "likes"], lambda c: c * (f["page"] > 0)
    ),
}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("family", [*FAMILIES, "observed"])
@pytest.mark.filterwarnings(
    "ignore:Column 'likes' exceeds"
)  # the Gaussian predicts next to none for small posts
def test_ordinary_feeds_just_work(feed, kind, family):
    frame = ORDINARY[kind](feed.frame)
    params = {"exposure": "observed"} if family == "observed" else {"first_stage__family": family}
    model = engagement_model(feed).set_params(**params).fit(frame, frame["likes"])
    assert np.isfinite(model.summary()).all(axis=None)
    assert model.predict(frame).sum() == pytest.approx(frame["likes"].sum(), rel=0.05)
    assert model.score(frame, frame["likes"]) > 0.25
    assert bootstrap(model, frame, frame["likes"], n_resamples=2, random_state=0).n_failed == 0


def test_one_bin_just_works():
    feed = make_feed(n_bins=1, random_state=0)
    model = engagement_model(feed).fit(feed.frame, feed.frame["likes"])
    assert_allclose(model.coef_, feed.coef["likes"], atol=0.1)


@pytest.mark.parametrize("family", ["lognormal", "poisson", "negative_binomial"])
@pytest.mark.parametrize("page", ["page", None])
def test_audiences_from_one_to_a_billion(family, page):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"page": np.arange(6000) % 60})
    frame["fans"] = np.round(np.geomspace(1, 5e8, 60)[frame["page"]] * rng.uniform(1, 2, 6000))
    truth = 5 * frame["fans"] ** 0.8
    model = EdgeRankRegressor(audience="fans", page=page, family=family, n_knots=10 if page else 40)
    predicted = model.fit(frame, rng.poisson(truth * rng.gamma(100, 0.01, 6000))).predict(frame)
    assert np.median(np.abs(np.log(predicted / truth))) < 0.1
    assert predicted.sum() == pytest.approx(truth.sum(), rel=0.03)


@pytest.mark.parametrize("model", ["random", "global", "local"])
def test_threads_with_one_event_just_work(log, model):
    alone = log.assign(thread=log.index)
    fitted = HerdingClassifier(model).fit(counted(alone), log["choice"])
    assert fitted.history_weight_ == 0
    assert_allclose(fitted.base_rates_, log["choice"].value_counts(normalize=True).sort_index())
    with pytest.warns(UserWarning, match="nothing to test"):
        assert herding_test(log["choice"], group=alone["thread"], n_resamples=9).pvalue == 1


@pytest.mark.parametrize("library", [pd.DataFrame, polars])
@pytest.mark.parametrize("blank", ["", " "])
def test_empty_text_is_a_blank_choice(log, library, blank):
    empty, missing = (
        log.assign(choice=log["choice"].mask(log.index % 7 == 0, value)) for value in (blank, None)
    )
    assert_allclose(counted(library(empty)), counted(missing))


BASELINES = {
    "intervals": lambda f: pd.cut(f["time"], [-1, 4, 9]),
    "periods": lambda f: pd.to_datetime(27 + 4 * (f["time"] // 5), unit="D").dt.to_period("M"),
    "a table": lambda f: pd.DataFrame({"same": "x", "late": f["time"] > 4}),
    "tuples": lambda f: pd.Series([("x", time > 4) for time in f["time"]]),
}


@pytest.mark.parametrize("kind", BASELINES)
def test_baselines_of_any_kind(log, kind):
    results = [
        herding_test(
            log["choice"], group=log["thread"], baseline=baseline, random_state=0, n_resamples=9
        )
        for baseline in (BASELINES[kind](log), log["time"] // 5)
    ]
    assert_allclose(results[0].null_distribution, results[1].null_distribution)


def test_intervals_as_content_keep_their_order(feed):
    frame = feed.frame.assign(season=pd.cut(feed.frame["day"], [-1, 90, 200, 400]))
    model = engagement_model(feed, content="season").fit(frame, frame["likes"])
    assert model.terms_.tolist() == ["season[(90, 200]]", "season[(200, 400]]"]
    assert_allclose(model.predict(frame[-3:]), model.predict(frame)[-3:])
