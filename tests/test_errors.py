"""Bad input gets a message that names the column, an offending value and the cure."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.optimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.validation import check_is_fitted

from skherd import (
    EarlierChoices,
    EdgeRankRegressor,
    HerdingClassifier,
    bootstrap,
    herding_test,
    pivot_bins,
)
from skherd.datasets import make_feed
from tests.support import counted, engagement_model, reach_model


def one_cell(name, value):
    def spoil(frame):
        values = frame[name].tolist()
        values[7] = value
        return frame.assign(**{name: values})

    return spoil


def assign(**columns):
    return lambda frame: frame.assign(**columns)


def with_commas(name):
    return lambda f: f.assign(**{name: (f["day"] + 1234).map("{:,}".format)})


BAD_FEEDS = {
    r"content names column 'humor', which is not in the table. Did you mean 'Humor '": lambda f: (
        f.rename(columns={"humor": "Humor "})
    ),
    r"page names column 'page', which is not in the table": lambda f: f.drop(columns="page"),
    r"'shown_1' has a blank \(NaN\): nan in row 7.*fillna\(0\)": one_cell("shown_1", np.nan),
    r"'fans_0' has an infinite value: inf in row 7.*Correct": one_cell("fans_0", np.inf),
    r"'likes' has a negative count: -3 in row 7.*clip": one_cell("likes", -3),
    r"'age' has a negative count: -1 in row 7": one_cell("age", -1),
    r"'page' has a blank.*row 7.*Give the blanks a label": one_cell("page", None),
    r"'shown_0' has text where numbers are needed: '1,\d+'.*thousands=": with_commas("shown_0"),
    r"'shown_0' has text where numbers are needed: '-' in row 7": one_cell("shown_0", "-"),
    r"'price' has numbers stored as text: '1,\d+'.*thousands=.*astype\('category'\)": with_commas(
        "price"
    ),
    r"'price' has numbers stored as text: '\d'": lambda f: one_cell("price", "n/a")(
        f.astype({"price": str})
    ),
    r"'price' has a mix of text and other values: 'n/a' in row 7": one_cell("price", "n/a"),
    r"'deal' has times stored as text: '0\d/01/2026'.*Make a number": lambda f: f.assign(
        deal=f["age"].map("0{}/01/2026".format)
    ),
    r"'deal' has times: Timestamp.*Make a number": lambda f: f.assign(
        deal=pd.to_datetime(f["day"], unit="D")
    ),
    r"'likes' has rates where counts are needed: 0\.\d+.*multiply": lambda f: f.assign(
        likes=f["likes"] / 1e5
    ),
    r"'likes' is 0 in every row.*Drop it": assign(likes=0),
    r"'deal' is constant.*Drop it": assign(deal=1),
    r"'deal' is constant, no.*Drop it": assign(deal="no"),
    r"'deal' is collinear with \['humor', 'price'\].*Drop it": lambda f: f.assign(
        deal=f["humor"] - 0.3 * f["price"]
    ),
    r"'deal' is constant within each 'type'": lambda f: f.assign(deal=f["type"] == "photo"),
    r"'deal' equals the outcome 'likes'. Drop it": lambda f: f.assign(deal=f["likes"]),
    r"'deal' has [\d,]+ different values, such as 'row0'.*If it is an id": lambda f: f.assign(
        deal="row" + f.index.astype(str)
    ),
    r"'deal' has what looks like an id: 10000000000000000.*Leave it out": lambda f: f.assign(
        deal=10**16 + f["post"]
    ),
    r"'page' has ids too long for floating point.*dtype=str": lambda f: f.assign(
        page=1e16 + f["page"]
    ),
    r"'age' has [\d,]+ different values.*whole days": lambda f: f.assign(age=f.index / 100),
    r"'age' has \d+ different values.*limit is 50.*dt.days": lambda f: f.assign(
        age=pd.to_timedelta(24 * f["age"] + f["post"] % 24, unit="h")
    ),
    r"'type' has a blank.*' ' in row 7": one_cell("type", " "),
    r"Two columns are called 'day'. Rename": lambda f: f.rename(columns={"comments": "day"}),
}


@pytest.mark.parametrize("message", BAD_FEEDS)
def test_bad_feeds(feed, message):
    frame = BAD_FEEDS[message](feed.frame)
    with pytest.raises(ValueError, match=message):
        engagement_model(feed).fit(frame, frame["likes"])


SUSPECT_FEEDS = {
    r"'type' has labels that differ only in case, spaces, dots or encoding, such as 'Photo ' and 'photo'.*str\.strip": one_cell(
        "type", "Photo "
    ),
    r"'photo' and 'photo\\xa0'.*NFKC": one_cell("type", "photo\xa0"),
    r"'photo' and 'photo\.'": one_cell("type", "photo."),
    r"'shown_0' has fractions, such as 1\.234.*thousands='\.'": one_cell("shown_0", 1.234),
    r"'likes' exceeds the impressions in \d+\.\d% of rows, such as.*running total": lambda f: (
        f.assign(likes=f["likes"] * np.where(f["post"] % 20, 1, 500))
    ),
    r"'type\[b\]' is constant within each 'page'.*Drop it": lambda f: f.assign(
        type=np.where(f["page"] % 2, "a", "b")
    ),
}


@pytest.mark.parametrize("message", SUSPECT_FEEDS)
def test_suspect_feeds(feed, message):
    frame = SUSPECT_FEEDS[message](feed.frame)
    with pytest.warns(UserWarning, match=message):
        engagement_model(feed).fit(frame, frame["likes"])


BAD_PARAMETERS = {
    r"audience names 2 columns, but there are 3 columns of impressions.*one for each bin": {
        "first_stage__audience": ["fans_0", "fans_1"]
    },
    r"needs a first_stage with named roles.*exposure='observed'": {
        "first_stage": EdgeRankRegressor()
    },
    r"Predicted exposure needs a first_stage": {"first_stage": None, "exposure": "predicted"},
    r"'humor' is in the first stage, so it cannot also be content": {
        "first_stage__covariates": "humor"
    },
    r"'shown_0' is in the first stage, so it cannot also be impressions": {
        "first_stage__audience": "shown_0"
    },
    r"'likes' equals the outcome 'likes'": {"content": None},
    r"impressions must name the columns": {"impressions": None},
    r"impressions names column 'shown_0' twice": {"impressions": ["shown_0", "shown_0", "shown_1"]},
    r"interactions must name two or more content columns.*not 'humor'": {
        "interactions": ["humor", "price"]
    },
    r"reference gives 1 for 'humor', which has no such category": {"reference": {"humor": 1}},
    r"exposure must be one of \['auto', 'observed', 'predicted', 'pooled'\], not 'seen'": {
        "exposure": "seen"
    },
    r"bin_alpha must be a number of at least 0 or 'auto', not 'fit'": {"bin_alpha": "fit"},
    r"cluster must name one column or two": {"cluster": ["page", "post", "day"]},
    r"dispersion must be a number of at least 0 or 'auto', not -1": {"dispersion": -1},
    r"family must be one of .*not 'gamma'": {"first_stage__family": "gamma"},
    r"n_knots must be an integer of at least 2, not 2.5": {"first_stage__n_knots": 2.5},
}


@pytest.mark.parametrize("message", BAD_PARAMETERS)
def test_bad_parameters(feed, message):
    with pytest.raises(ValueError, match=message):
        engagement_model(feed).set_params(**BAD_PARAMETERS[message]).fit(
            feed.frame, feed.frame["likes"]
        )


def test_numbers_as_text_are_never_categories_in_polars_or_as_covariates(feed):
    frame = with_commas("price")(feed.frame)
    with pytest.raises(ValueError, match="'price' has numbers stored as text"):
        engagement_model(feed).fit(pl.DataFrame(frame.to_dict("list")), frame["likes"])
    with pytest.raises(ValueError, match="'price' has numbers stored as text"):
        reach_model(feed, covariates="price").fit(frame, frame[feed.impressions])


def test_content_that_is_constant_within_controlled_pages():
    feed = make_feed(50, 300, max_age=1, random_state=0)
    frame = feed.frame.assign(deal=feed.frame["page"] % 2)
    with pytest.raises(ValueError, match="'deal' is constant within each 'page'"):
        engagement_model(feed, controls="page").fit(frame, frame["likes"])


def test_an_id_that_slips_into_default_content(feed):
    frame = feed.frame.drop(columns=["likes", "comments"]).rename(columns={"post": "post_id"})
    frame = frame.drop(columns="day")
    with pytest.warns(
        UserWarning, match="'post_id', with values such as .0, 1, 2., looks like an id.*post="
    ):
        engagement_model(feed, content=None, post=None).fit(frame, feed.frame["likes"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            one_cell("type", "reel"),
            r"'type' has a value that fit never saw: 'reel' in row 7.*Use one of \['app'",
        ),
        (
            lambda f: f.astype({"page": str}),
            r"'page' holds '0', but in fit it held values such as 0. Store both",
        ),
    ],
)
@pytest.mark.parametrize("exposure", ["predicted", "observed"])
def test_bad_tables_to_predict(feed, spoil, message, exposure):
    fitted = engagement_model(feed, exposure=exposure, controls="page").fit(
        feed.frame, feed.frame["likes"]
    )
    with pytest.raises(ValueError, match=message):
        fitted.predict(spoil(feed.frame))


def test_y_in_another_order_than_x(feed):
    frame = feed.frame[1:]
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        engagement_model(feed).fit(frame.sort_values("day"), frame["likes"])


def test_one_side_sorted_and_the_other_as_read(log):
    by_thread = log.sort_values("thread")
    with pytest.warns(UserWarning, match="y has the index of X in another order"):
        HerdingClassifier().fit(counted(by_thread), log["choice"])
    with pytest.warns(UserWarning, match="group has the index of choices in another order"):
        herding_test(by_thread["choice"], group=log["thread"], n_resamples=1)


def test_drafts_are_told_what_they_lack(feed):
    frame = feed.frame
    fitted = engagement_model(feed, exposure="observed").fit(frame, frame["likes"])
    with pytest.raises(ValueError, match=r"a prediction needs only \['shown_0',"):
        fitted.predict(frame.drop(columns=feed.impressions))
    with pytest.raises(
        ValueError, match="'shown_0' is blank.*To predict drafts, fit with a first_stage"
    ):
        fitted.predict(frame.assign(**dict.fromkeys(feed.impressions, np.nan)))
    with pytest.raises(ValueError, match=r"y is \['comments'\], but fit saw \['likes'\]"):
        fitted.effects(frame, frame["comments"])


def test_a_classifier_given_blanks_or_labels(log):
    with pytest.raises(ValueError, match=r"'choice' has a blank.*row 7.*y.notna\(\)"):
        HerdingClassifier().fit(counted(log), one_cell("choice", "")(log)["choice"])
    with pytest.raises(
        ValueError, match="'question' has labels where counts are needed: 'q0'.*covariates"
    ):
        HerdingClassifier().fit(counted(log, keep="question"), log["choice"])


def test_an_export_row_with_more_clicks_than_impressions():
    export = pd.read_csv(io.StringIO(EXPORT.replace("1234", "")))
    with pytest.warns(
        UserWarning, match="'Clicks' exceeds the impressions, most in row 0: 3 against 0"
    ):
        pivot_bins(export, post="Ad", bins="Age", impressions="Impressions", outcomes="Clicks")


def test_daily_rows_without_clusters_ask_for_post(feed):
    frame = feed.frame[feed.frame["page"] < 5]
    for model, y in [
        (engagement_model(feed, post=None), frame["likes"]),
        (reach_model(feed), frame[feed.impressions]),
        (reach_model(feed, post_age=None, covariates="age"), frame[feed.impressions]),
        (engagement_model(feed, first_stage=None, post=None, exposure="observed"), frame["likes"]),
    ]:
        with pytest.raises(ValueError, match="too narrow. Name the column of post ids as post="):
            model.fit(frame, y).summary()
        with pytest.raises(ValueError, match="as post=. Or pass it as groups="):
            bootstrap(model, frame, y)


def test_what_cannot_be_bootstrapped(feed):
    frame, model = feed.frame, engagement_model(feed)
    with pytest.raises(
        ValueError, match="at least 5 clusters, and there are 4. Pass finer ones as groups="
    ):
        bootstrap(model, frame, frame["likes"], groups=frame["age"])
    with pytest.raises(TypeError, match="pass its best_estimator_"):
        bootstrap(GridSearchCV(model, {}), frame, frame["likes"])
    with pytest.raises(TypeError, match="LinearRegression cannot be bootstrapped"):
        bootstrap(LinearRegression(), frame, frame["likes"])


def test_a_fit_that_did_not_converge(case, shake, monkeypatch):
    model, X, y = case
    if isinstance(model, HerdingClassifier):
        minimize, one_step = scipy.optimize.minimize, {"options": {"maxiter": 1}}
        monkeypatch.setattr("scipy.optimize.minimize", lambda *a, **k: minimize(*a, **k | one_step))
    else:
        is_first_stage = isinstance(model, EdgeRankRegressor)
        model.set_params(**{"family": "poisson"} if is_first_stage else {"exposure": "observed"})
        shake()
    with pytest.warns(ConvergenceWarning, match=r"fit of \['\w+'.* did not converge\. \w+"):
        model.fit(X, y)


BAD_LOGS = {
    r"'time' has times stored as text: '0/1/2026' in row 0.*pd.to_datetime": lambda f: f.assign(
        time=f["time"].map("{}/1/2026".format)
    ),
    r"'time' has a blank time.*row 7": one_cell("time", None),
    r"'thread' has a blank.*row 7": one_cell("thread", None),
    r"'choice' has 600 different values.*free text": lambda f: f.assign(
        choice="I say " + f.index.astype(str)
    ),
}


@pytest.mark.parametrize("message", BAD_LOGS)
def test_bad_logs(log, message):
    log = BAD_LOGS[message](log)
    with pytest.raises(ValueError, match=message):
        counted(log)
    with pytest.raises(ValueError, match=message):
        herding_test(log["choice"], group=log["thread"], time=log["time"])


def test_unsorted_classes_with_an_array_log(log):
    with pytest.warns(UserWarning, match="not sorted.*Give HerdingClassifier the same classes"):
        EarlierChoices(3, classes=["option_2", "option_0", "option_1"]).fit(log.to_numpy())


def test_choices_that_differ_only_in_case(log):
    with pytest.warns(
        UserWarning, match="'choice' has labels that differ only in case.*'Option_0' and 'option_0'"
    ):
        counted(one_cell("choice", "Option_0")(log))


def test_times_on_another_clock_than_in_fit(log):
    naive = log.assign(time=pd.to_datetime(log["time"], unit="h"))
    fitted = EarlierChoices("choice", time="time").fit(naive)
    with pytest.raises(
        ValueError, match="'time' holds datetimes with a zone, but in fit it held datetimes without"
    ):
        fitted.transform(naive.assign(time=naive["time"].dt.tz_localize("UTC")))


def test_counts_that_do_not_match_the_classes(log):
    seen, choice = counted(log), log["choice"]
    with pytest.raises(
        ValueError,
        match=r"2 count columns, which do not match the 3 classes \['option_0'.*classes=",
    ):
        HerdingClassifier().fit(seen.to_numpy()[:, :2], choice)
    with pytest.raises(
        ValueError,
        match=r"count columns \['A', 'option_1', 'option_2'\], which do not match.*name them so",
    ):
        HerdingClassifier().fit(seen.rename(columns={"option_0": "A"}), choice)
    with pytest.warns(
        UserWarning, match="'time' is read as the counts of a class that nobody chose.*covariates"
    ):
        HerdingClassifier().fit(counted(log, keep="time"), choice)
    with pytest.raises(ValueError, match="'option_1' has a negative count: -1"):
        HerdingClassifier().fit(one_cell("option_1", -1)(seen), choice)
    with pytest.raises(ValueError, match=r"one for each of the 3 classes, not \[1, 2\]"):
        HerdingClassifier(epsilon=[1, 2]).fit(seen, choice)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda f: 2 * f["time"], r"'extra' is collinear with \['time'\]"),
        (5, "'extra' is constant, 5"),
    ],
)
def test_covariates_that_add_nothing(log, values, message):
    seen = counted(log, keep="time").assign(extra=values)
    with pytest.raises(ValueError, match=message):
        HerdingClassifier(covariates=["time", "extra"]).fit(seen, log["choice"])


EXPORT = "Ad,Age,Impressions,Clicks\na,18-24,1234,3\na,25-34,2200,\nb,18-24,560,1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            EXPORT.replace(",", ";"),
            r"Its first column is 'Ad;Age;Impressions;Clicks': read the file with the right sep=",
        ),
        ("Report of January,,,\n" + EXPORT, "skip the file's title rows with skiprows="),
        ("Report of January\n" + EXPORT, "skip the file's title rows with skiprows="),
        (EXPORT.replace("Ad,", "AD,"), "Did you mean 'AD'"),
        (
            EXPORT.replace("1234", '"1,234"'),
            "'Impressions' has text where numbers are needed: '1,234'",
        ),
        (EXPORT.replace("25-34", ""), "'Age' has a blank.*row 1"),
    ],
)
def test_exports_as_spreadsheets_save_them(text, message):
    with pytest.raises(ValueError, match=message):
        pivot_bins(
            pd.read_csv(io.StringIO(text)),
            post="Ad",
            bins="Age",
            impressions="Impressions",
            outcomes="Clicks",
        )


def test_a_failed_fit_leaves_nothing_fitted(case):
    model, X, y = case
    params = clone(model).fit(X, y).get_params().keys()
    with pytest.raises(ValueError, match="blank"):
        model.fit(X, y).fit(X.mask(np.broadcast_to(X.index.to_numpy()[:, None] == 7, X.shape)), y)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    assert set(vars(model)) <= set(params)


def test_a_warning_from_deep_in_a_fit_names_the_callers_line(feed):
    frame = feed.frame.assign(even=feed.frame["page"] % 2)
    model = engagement_model(feed).set_params(first_stage__covariates="even")
    with pytest.warns(UserWarning, match="'even' is constant within each 'page'") as caught:
        model.fit(frame, frame["likes"])
    assert [warning.filename for warning in caught] == [__file__]
