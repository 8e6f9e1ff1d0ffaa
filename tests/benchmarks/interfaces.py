"""Everything else that users call, small and large, on shapes unlike those of the ratios."""

import subprocess
import sys

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, GroupKFold

from skherd import (
    BassRegressor,
    HerdingClassifier,
    SelectionCorrectedEngagement,
    bootstrap,
    compare_herding_models,
    herding_test,
    measure_herding,
    pivot_bins,
    rank_content,
    tidy_export,
)
from skherd.datasets import make_arrivals, make_feed, make_threads
from skherd.reach.model import FAMILIES
from tests.benchmarks.timing import CORES, once, show, timed
from tests.studies.growth import steps_of
from tests.support import PUBLISHED, counted, engagement_model, header, reach_model, row


def herding_calls(n_rows):
    def threads(**params):
        log = make_threads(
            n_rows // 250, 250, tie_size=2, n_questions=2, random_state=1, **params
        ).frame
        return log.sample(frac=1, random_state=0)

    log, songs = threads(base_rates=[3, 2, 1]), threads(base_rates=np.arange(1, 49))
    seen, many, kept = counted(log), counted(songs), counted(log, keep=["question", "time"])
    choice, in_polars = log["choice"], pl.from_pandas(log)
    model = HerdingClassifier().fit(seen, choice)
    roles = {"group": log["thread"], "time": log["time"], "n_resamples": 99}
    grid = {"epsilon": [0.1, 1.0, "per_class"]}
    return {
        "`EarlierChoices`, shuffled and tied": lambda: counted(log),
        "with a window": lambda: counted(log, window=10),
        "from polars": lambda: counted(in_polars),
        "with 48 classes": lambda: counted(songs),
        "`HerdingClassifier.fit`": lambda: HerdingClassifier().fit(seen, choice),
        "48 classes": lambda: HerdingClassifier().fit(many, songs["choice"]),
        "covariates": lambda: HerdingClassifier(covariates=["question", "time"]).fit(kept, choice),
        "`HerdingClassifier.predict_proba`": lambda: model.predict_proba(seen),
        "`HerdingClassifier.score`": lambda: model.score(seen, choice),
        "`GridSearchCV` over epsilon, 15 fits": lambda: GridSearchCV(model, grid).fit(seen, choice),
        "`measure_herding`": lambda: measure_herding(choice, group=log["thread"], time=log["time"]),
        "`herding_test`, 99 permutations": lambda: herding_test(choice, **roles),
        "`compare_herding_models`, a baseline per thread": lambda: compare_herding_models(
            choice, **roles
        ),
    }


def feed_calls(n_rows):
    n_posts = round(n_rows / 4.1)
    feed = make_feed(
        max(n_posts // 100, 5),
        n_posts,
        max_age=5,
        n_bins=4,
        n_content=6,
        post_shock=0.3,
        random_state=1,
    )
    X = feed.frame.sample(frac=1, random_state=0)
    X["page"] = "page" + X["page"].astype(str)
    shown, likes, in_polars = X[feed.impressions], X["likes"], pl.from_pandas(X)
    reach, model = (
        reach_model(feed, post="post").fit(X, shown),
        engagement_model(feed).fit(X, likes),
    )
    words = sparse.random_array((len(X), 50_000), density=10 / 50_000, rng=0)
    wide = sparse.hstack([sparse.csr_array(shown.to_numpy()), words], format="csr")
    by_words = SelectionCorrectedEngagement(
        impressions=slice(4), exposure="observed", alpha=100.0, dispersion=0.1, n_jobs=CORES
    )
    rng = np.random.default_rng(0)
    export = X.melt(["post", "age"], feed.impressions).sort_values("post")[:n_rows]
    export = export.assign(text=export["post"] % 20, ad=export["post"] % 1000)
    export = export.rename(columns={"post": "id"})
    export["clicks"] = rng.binomial(export["value"], 0.01)
    by_bin = {"bins": "variable", "impressions": "value"}
    written = [" ".join(f"w{i}" for i in own) for own in rng.integers(300, size=(n_posts, 8))]
    texts = X.assign(text=np.take(written, X["post"]))
    with_text = engagement_model(feed, text="text", vectorizer=CountVectorizer(), n_jobs=CORES)
    search = GridSearchCV(model, {"first_stage__n_knots": [4, 10]}, cv=GroupKFold(3))

    def fit(**params):
        return lambda: engagement_model(feed, n_jobs=CORES, **params).fit(X, likes)

    def fit_reach(family):
        return lambda: reach_model(feed, family=family, n_jobs=CORES).fit(X, shown)

    return {
        **{f"`EdgeRankRegressor.fit`, {family}": fit_reach(family) for family in FAMILIES},
        "`EdgeRankRegressor.predict`": lambda: reach.predict(X),
        "`EdgeRankRegressor.score`": lambda: reach.score(X, shown),
        "`SelectionCorrectedEngagement.fit`": fit(),
        "polars input": lambda: engagement_model(feed, n_jobs=CORES).fit(in_polars, likes),
        "observed exposure": fit(exposure="observed"),
        '`dispersion="auto"`': fit(dispersion="auto"),
        "the published estimator": fit(**PUBLISHED),
        "`text`, 300 words": lambda: with_text.fit(texts, likes),
        "50,000 sparse features": lambda: by_words.fit(wide, likes),
        "`SelectionCorrectedEngagement.predict`": lambda: model.predict(X),
        "`SelectionCorrectedEngagement.score`": lambda: model.score(X, likes),
        "`predict_interval`": lambda: model.predict_interval(X),
        "`effects`": model.effects,
        "`GridSearchCV` over knots, 6 fits": lambda: search.fit(X, likes, groups=X["post"]),
        "`pivot_bins`": lambda: pivot_bins(export, post=["id", "age"], **by_bin),
        "`tidy_export`": lambda: tidy_export(
            export, post=["id", "age"], outcomes="clicks", **by_bin
        ),
        "`rank_content`, 20 texts": lambda: rank_content(
            export, "text", outcome="clicks", post="ad", **by_bin
        ),
    }


def growth_calls(n_rows):
    """Rows are steps, of which a thread has 29."""
    world = {"model": "fading", "innovation": 0.03, "imitation": 1.0, "appeal_spread": 0.5}
    data = make_arrivals(n_rows // 29, random_state=1, **world)
    steps, early = steps_of(data), steps_of(data, data.until / 16)
    y = steps["arrivals"]
    model = BassRegressor().fit(steps, y)
    alone = BassRegressor().fit(steps[:29], y[:29])
    return {
        "`count_arrivals`": lambda: steps_of(data),
        "`BassRegressor.fit`": lambda: BassRegressor().fit(steps, y),
        "the classic model": lambda: BassRegressor("classic").fit(steps, y),
        "`BassRegressor.predict`": lambda: model.predict(steps),
        "`BassRegressor.score`": lambda: model.score(steps, y),
        "`BassRegressor.summary`": model.summary,
        "`forecast`, from 3 hours to 48": lambda: model.forecast(early, data.until),
        "after a fit to one thread": lambda: alone.forecast(early, data.until),
        "`simulate`, 100 draws": lambda: model.simulate(early, data.until, n_draws=100),
        "`bootstrap` of `BassRegressor`, 10 replicates": lambda: bootstrap(
            model, steps, y, n_resamples=10, random_state=0, progress=False
        ),
    }


def main(words):
    header("call", "500 rows", "500,000 rows")
    for calls in (herding_calls, feed_calls, growth_calls):
        small, large = calls(500), calls(500_000)
        for name in small:
            if not words or any(word in name for word in words):
                row(name, show(timed(small[name], 3)[0]), show(once(large[name])))
    print()
    for module in ("skherd", "sklearn.linear_model"):
        seconds, _ = timed(
            lambda m=module: subprocess.run([sys.executable, "-c", f"import {m}"], check=True)
        )
        print(f"import {module}: {show(seconds)}")
