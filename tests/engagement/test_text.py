"""Raw text as content, the choice of the ridge, and the intervals of shrunken terms."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skherd import SelectionCorrectedEngagement, bootstrap
from tests.support import covers, engagement_model


def model(**params):
    return SelectionCorrectedEngagement(**{"impressions": "n", "text": "text"} | params)


def posts_of_words(seed, n_posts=600, n_words=150, spread=0.1, days=1):
    """Return posts with luck of their own, and their words' effects."""
    rng = np.random.default_rng(seed)
    effects = pd.Series(rng.normal(0, spread, n_words)).rename(index="w{}".format)
    words = (n_words * rng.random((n_posts, 6)) ** 2).astype(int)
    log_odds = -4 + effects.to_numpy()[words].sum(axis=1) + rng.normal(0, 0.2, n_posts)
    posts = pd.DataFrame({"text": [" ".join(effects.index[row]) for row in words], "n": 3000})
    posts = posts.loc[posts.index.repeat(days)]
    return posts.assign(y=rng.binomial(3000, expit(log_odds).repeat(days))), effects


@pytest.mark.parametrize(
    ("n_words", "days", "n_trials"), [(150, 1, 10), (150, 5, 10), (9000, 1, 2)]
)
def test_intervals_of_words_cover(n_words, days, n_trials):
    covered = []
    for seed in range(n_trials):
        posts, effects = posts_of_words(seed, 600 if n_words < 1000 else 2000, n_words, days=days)
        summary = model(vectorizer=CountVectorizer()).fit(posts, posts["y"]).summary()
        covered += list(covers(summary, effects.rename("text[{}]".format)[summary.index]))
    assert 0.92 < np.mean(covered) < 0.98


def test_the_chosen_ridge_is_the_noise_over_the_effects_variance():
    posts, _ = posts_of_words(0, 4000, 400, spread=0.15)
    fitted = model(vectorizer=CountVectorizer()).fit(posts, posts["y"])
    noise = 1 + 0.2**2 * posts["y"].mean()
    assert fitted.alpha_ == pytest.approx(noise / 0.15**2, rel=0.25)


def test_under_a_fixed_ridge_more_clicks_give_a_narrower_interval():
    table = pd.DataFrame({"ad": list("abcdefgh"), "n": [9e4, 2e4, 900, 3e4, 1e4, 5e3, 8e3, 6e4]})
    fitted = model(text=None, content="ad", alpha=1).fit(
        table, [950, 227, 10, 240, 130, 41, 70, 700]
    )
    errors = fitted.summary()["std_err"]
    assert errors["ad[b]"] == pytest.approx(np.sqrt(1 / 227 + 1 / 950), rel=0.03)
    assert errors["ad[c]"] == pytest.approx(np.sqrt(1 / (10 + 1)), rel=0.03)


def test_probes_find_the_errors_that_inverting_would():
    rng = np.random.default_rng(0)
    words = sparse.random_array((1500, 1000), density=0.01, format="csr", rng=rng).ceil()
    y, shown = rng.poisson(30, 1500), np.full((1500, 1), 1000)
    formed, probed = (
        model(impressions=0, text=None, alpha=100.0)
        .fit(sparse.hstack([shown, words, sparse.csr_array((1500, n_unused))], format="csr"), y)
        .summary()[:1000]
        for n_unused in (0, 1500)
    )
    assert_allclose(probed["coef"], formed["coef"], atol=1e-7)
    assert (probed["std_err"] / formed["std_err"]).std() < 0.1  # as the manual says
    assert (probed["std_err"] / formed["std_err"]).mean() == pytest.approx(1, abs=0.01)


def test_an_attribute_of_a_few_texts_is_only_as_sure_as_they_allow():
    covered = {"text": [], None: []}
    for seed in range(60):
        rng, text = np.random.default_rng(seed), np.arange(160) % 8
        y = rng.binomial(5000, expit(-4 + rng.normal(0, 0.3, 8)[text] + 0.2 * (text % 2)))
        ads = pd.DataFrame({"text": np.take([*"abcdefgh"], text), "asks": text % 2, "n": 5000})
        for role, found in covered.items():
            fitted = model(text=role, content="asks", post="ad").fit(ads.assign(ad=ads.index), y)
            found.append(covers(fitted.summary()[:1], 0.2))
    assert np.mean(covered["text"]) >= 0.9
    assert np.mean(covered[None]) < 0.6


@pytest.mark.parametrize("good", ["😂", "好笑", "смешно", "हँसी", "ตลก"])
def test_blanks_emoji_and_other_scripts_are_ordinary(good):
    rng = np.random.default_rng(0)
    fillers = rng.choice(["今天天气", "hello there", "привет", "🙂", "नमस्ते"], (2, 120))
    is_good = rng.random(120) < 0.5
    texts = [
        a + good * int(has) + b for a, has, b in zip(fillers[0], is_good, fillers[1], strict=True)
    ]
    posts = pd.DataFrame({"text": [None, "", " ", *texts[3:]], "n": 5000})
    y = rng.binomial(5000, expit(-4 + 0.5 * is_good * (np.arange(120) > 2)))
    fitted = model(vectorizer=None).fit(posts, y)
    with_it, without, blank = fitted.predict_rate(
        pd.DataFrame({"text": [f"🙂{good}🙂", "🙂🙂", None]})
    )
    assert with_it > 1.15 * without
    assert 0.015 < blank < 0.03
    assert_allclose(model().fit(pl.from_pandas(posts), y).coef_, fitted.coef_)


@pytest.mark.parametrize(
    "vectorizer",
    [HashingVectorizer(n_features=64), make_pipeline(CountVectorizer(), TruncatedSVD(20))],
    ids=["no names", "dense"],
)
def test_any_text_transformer_serves(vectorizer):
    posts, _ = posts_of_words(0, n_words=20, spread=0.3)
    fitted = model(vectorizer=vectorizer).fit(posts, posts["y"])
    assert fitted.terms_[0] in ("text[0]", "text[truncatedsvd0]")
    assert fitted.score(posts, posts["y"]) > 0.6


def test_text_works_with_a_first_stage_weights_a_search_and_the_bootstrap(feed):
    frame = feed.frame.assign(
        text=np.where(feed.frame["humor"], "haha no", "no") + (feed.frame["post"] % 40).astype(str)
    )
    words = engagement_model(feed, content="price", text="text", vectorizer=CountVectorizer())
    effects = words.fit(frame, frame["likes"]).effects()
    assert words.clustered_by_ == "page and text"
    assert effects.index[effects["odds_ratio"].argmax()] == "text[haha]"
    assert np.isfinite(effects).all(axis=None)
    weights, observed = frame["post"] % 2 + 1, words.set_params(exposure="observed")
    repeated = frame.loc[frame.index.repeat(weights)]
    assert_allclose(
        observed.fit(frame, frame["likes"], weights).summary(),
        observed.fit(repeated, repeated["likes"]).summary(),
        atol=1e-5,
    )
    search = GridSearchCV(words, {"vectorizer__min_df": [1, 5]}, cv=2).fit(frame, frame["likes"])
    assert search.best_score_ > 0.5
    result = bootstrap(words, frame, frame["likes"], n_resamples=5, random_state=0)
    assert result.samples.notna().all(axis=None)


def test_named_content_beside_many_words_is_free_and_checked_for_collinearity():
    posts, _ = posts_of_words(0, 1500, 9000)
    posts = posts.assign(test=np.arange(1500) // 5, asks=np.arange(1500) % 2)
    fitted = model(content="asks", controls="test", vectorizer=CountVectorizer(), alpha=1e12)
    plain = model(content="asks", controls="test", text=None, cluster="test").fit(posts, posts["y"])
    assert fitted.fit(posts, posts["y"]).coef_[0] == pytest.approx(plain.coef_[0], abs=1e-6)
    assert fitted.covariance().index.tolist() == ["asks"]
    with pytest.raises(ValueError, match="'asks' is constant within each 'test'"):
        fitted.fit(posts.assign(asks=posts["test"] % 2), posts["y"])


@pytest.mark.parametrize(
    ("texts", "message"), [([None, " "], "blank in every row"), (["a", 3], "not text: 3 in row 1")]
)
def test_bad_texts(texts, message):
    with pytest.raises(ValueError, match=message):
        model().fit(pd.DataFrame({"text": texts, "n": 9}), [1, 2])


def test_the_four_attributes_of_upworthys_headlines(real):
    arms = real("upworthy").arms
    headline = arms["headline"].str
    attributes = {mark: headline.contains(f"[{mark}]") for mark in ("?", r"\d", "!")}
    attributes["words"] = headline.split().str.len()
    fitted = SelectionCorrectedEngagement(
        impressions="impressions", content=list(attributes), controls="test", cluster="test"
    ).fit(arms.assign(**attributes), arms["clicks"])
    assert_allclose(fitted.coef_, [-0.101, 0.050, -0.126, 0.0127], rtol=5e-3)


def test_texts_that_are_already_split_into_words_are_refused_by_name():
    rows = pd.DataFrame({"words": [["buy", "now"], ["later"]], "shown": 100})
    with pytest.raises(ValueError, match="'words' has values that are not text"):
        SelectionCorrectedEngagement(impressions="shown", text="words").fit(rows, [3, 4])
