"""skherd against its peers, on the same data and cores, with the answers compared."""

import time
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import ks_2samp

from skherd import (
    BassRegressor,
    HerdingClassifier,
    SelectionCorrectedEngagement,
    bootstrap,
    count_arrivals,
    herding_test,
    measure_herding,
    rank_content,
)
from skherd.datasets import fetch_upworthy, make_arrivals, make_feed, make_threads
from tests.benchmarks.peers import (
    fixest,
    glmer,
    glmer_tastes,
    glum,
    joblib_loop,
    lme4,
    mgcv,
    pandas_bass,
    pandas_cumcount,
    pyfixest,
    pygam,
)
from tests.benchmarks.timing import CORES, show, timed
from tests.support import PUBLISHED, counted, engagement_model, header, reach_model, rms, row


@cache
def paper():
    return make_feed(paper_size=True, post_shock=0.3, random_state=0)


def first_stage(feed, peer):
    frame, shown = feed.frame, feed.frame[feed.impressions]
    ours, model = timed(lambda: reach_model(feed, n_jobs=CORES).fit(frame, shown))
    panel = frame[["page", "type", "age"]].assign(fans=frame["fans_0"], shown=frame["shown_0"])
    theirs, fitted = peer.fit_bin(panel)
    return (
        theirs,
        ours / len(feed.impressions),
        rms(fitted - model.predict_link(frame)[:, 0]),
        peer.TOLERANCE,
    )


def default_fit():
    feed = paper()
    frame, model = feed.frame, engagement_model(feed, n_jobs=CORES)
    ours, _ = timed(lambda: model.fit(frame, frame["likes"]).effects(), repeats=3)
    rows = frame.assign(y=frame["likes"], n=frame[feed.impressions].sum(axis=1))
    theirs, coef = fixest.pooled_logit(rows, feed.content, ["page", "type", "age"], "page")
    pooled = model.set_params(exposure="pooled").fit(frame, frame["likes"])
    return theirs, ours, np.abs(coef - pooled.coef_).max(), 1e-4


def published_fit():
    feed = paper()
    frame, model = feed.frame, engagement_model(feed, n_jobs=CORES, **PUBLISHED)
    ours, _ = timed(lambda: model.fit(frame, frame["likes"]).summary())
    theirs, coef = glum.pooled_logit(feed)
    pooled = model.set_params(exposure="pooled").fit(frame, frame["likes"])
    return theirs, ours, np.abs(coef - pooled.coef_).max(), 1e-3


def chained_controls():
    rng, first = np.random.default_rng(0), np.arange(100_000) // 10
    rows = pd.DataFrame(
        {name: (first + rng.integers(3, size=len(first))) % 10_000 for name in "bc"}
    )
    rows = rows.assign(a=first, x=rng.integers(2, size=len(first)), n=1000)
    levels = sum(rng.normal(0, 0.3, 10_000)[rows[name]] for name in "abc")
    rows["y"] = rng.binomial(1000, expit(-4 + 0.3 * rows["x"] + levels))
    model = SelectionCorrectedEngagement(
        impressions="n", content="x", controls=[*"abc"], cluster="a", n_jobs=CORES
    )
    ours, summary = timed(lambda: model.fit(rows, rows["y"]).summary(), repeats=1)
    theirs, coef = fixest.pooled_logit(rows, ["x"], "abc", "a")
    return theirs, ours, np.abs(coef - summary["coef"]).max(), 1e-4


def replicate():
    feed = paper()
    frame, model = feed.frame, engagement_model(feed)

    def per_replicate(run, n_resamples):
        run(CORES)  # starts the workers
        start = time.perf_counter()
        samples = run(n_resamples)
        return (time.perf_counter() - start) / n_resamples, np.std(samples, axis=0, ddof=1)

    options = {"n_jobs": CORES, "random_state": 0, "progress": False}
    ours, spread = per_replicate(
        lambda n: bootstrap(model, frame, frame["likes"], n_resamples=n, **options).samples, 100
    )
    theirs, their_spread = per_replicate(lambda n: joblib_loop.resample_pages(model, frame, n), 16)
    return theirs, ours, abs(np.mean(spread / their_spread) - 1), 0.15


def count_and_fit():
    log = make_threads(50_000, 100, random_state=0).frame
    ours, model = timed(
        lambda: HerdingClassifier(epsilon="shared").fit(counted(log), log["choice"])
    )
    theirs, epsilon = pandas_cumcount.count_and_fit(log)
    return theirs, ours, abs(model.epsilon_[0] / epsilon - 1), 1e-4


def tastes():
    log = make_threads(5000, 20, taste_spread=0.5, random_state=0).frame
    seen, y = counted(log.astype({"thread": "category"}), keep="thread"), log["choice"]
    ours, model = timed(lambda: HerdingClassifier(covariates="thread").fit(seen, y))
    theirs, chances = glmer_tastes.fit(seen, y == model.classes_[0])
    # The two models differ in form, so their chances agree only roughly.
    return theirs, ours, rms(model.predict_proba(seen)[:, 0] - chances), 0.03


def permutations():
    log = make_threads(1000, 100, base_rates=(0.5, 0.3, 0.2), n_questions=10, random_state=0).frame
    options = {"group": log["thread"], "time": log["time"], "baseline": log["question"]}
    ours, result = timed(
        lambda: herding_test(log["choice"], n_jobs=CORES, random_state=0, **options)
    )
    theirs, (_, null) = pandas_cumcount.permutation_test(log, 999)
    assert ks_2samp(null, result.null_distribution).pvalue > 0.001
    # The peer removes no trend that threads share. As one thread, the same events can share none.
    statistic = pandas_cumcount.permutation_test(log.assign(thread=0), 1)[1][0]
    alone = herding_test(log["choice"], baseline=log["question"], n_resamples=1)
    return theirs, ours, abs(alone.statistic / statistic - 1), 1e-9


def copying():
    log = make_threads(5000, 20, copying=0.3, taste_spread=0.5, random_state=0).frame
    ours, table = timed(
        lambda: measure_herding(log["choice"], group=log["thread"], time=log["time"])
    )
    # glmer's slope is biased and in other units, so the answer is checked against the truth.
    return glmer.seconds_to_fit(log), ours, abs(table.loc["at_least", "coef"] - 0.3), 0.05


def ranking():
    arms = fetch_upworthy().arms.rename_axis("arm").reset_index()
    roles = {"impressions": "impressions", "outcome": "clicks", "within": "test"}
    ours, ranked = timed(lambda: rank_content(arms, "arm", random_state=0, **roles))
    theirs, log_odds = lme4.fit_arms(arms)
    # lme4 gives modes and skherd means, which shifts all the arms of a test with few clicks.
    gaps = logit(ranked["rate"].sort_index(level="arm")) - log_odds
    return theirs, ours, rms(gaps - gaps.groupby("test").transform("mean")), 0.01


def arrivals():
    world = {"model": "fading", "innovation": 0.18, "imitation": 1.0, "appeal_spread": 0.5}
    data = make_arrivals(18_000, random_state=0, **world)
    log = data.frame

    def count_and_fit():
        steps = count_arrivals(
            log["time"], group=log["thread"], posted=data.posted, until=data.until
        )
        return steps, BassRegressor().fit(steps, steps["arrivals"])

    ours, (steps, model) = timed(count_and_fit)
    theirs, means = pandas_bass.count_and_fit(log, data.posted)
    return theirs, ours, np.abs(model.predict(steps) - means).sum() / means.sum(), 0.03


JOBS = {
    "mgcv": (
        "first stage, paper size, per bin",
        "mgcv `bam(discrete=TRUE)`",
        lambda: first_stage(paper(), mgcv),
    ),
    "pyfixest": (
        "the same",
        "pyfixest, unpenalised spline",
        lambda: first_stage(paper(), pyfixest),
    ),
    "pygam": (
        "first stage, 50,000 rows, 100 pages, per bin",
        "pyGAM, one smoothing value",
        lambda: first_stage(make_feed(100, 4000, max_age=16, n_bins=14, random_state=0), pygam),
    ),
    "fixest": (
        "the default fit and `effects()`, paper size",
        "fixest `feglm`, uncorrected",
        default_fit,
    ),
    "glum": (
        "the published estimator and its errors, paper size",
        "glum, uncorrected, no errors",
        published_fit,
    ),
    "chained": (
        "three chained controls of 10,000 levels, 100,000 rows",
        "fixest `feglm`",
        chained_controls,
    ),
    "bootstrap": ("one bootstrap replicate, paper size", "a joblib loop over `fit`", replicate),
    "counts": ("count and fit 5 million events", "pandas `cumcount` and SciPy", count_and_fit),
    "tastes": ("a taste per thread, 100,000 events in 5,000 threads", "lme4 `glmer`", tastes),
    "test": ("`herding_test`, 100,000 events", "pandas `cumcount` and joblib", permutations),
    "glmer": ("`measure_herding`, 100,000 events in 5,000 threads", "lme4 `glmer`", copying),
    "lme4": ("`rank_content`, 8,844 Upworthy arms", "lme4 `glmer`, the fit alone", ranking),
    "arrivals": (
        "`BassRegressor`: count and fit 5 million events",
        "pandas `groupby` and SciPy's L-BFGS",
        arrivals,
    ),
}


def main(names):
    header("job", "peer", "peer's time", "skherd's time", "ratio")
    for name in names or JOBS:
        job, peer, run = JOBS[name]
        theirs, ours, gap, tolerance = run()
        assert gap < tolerance, f"{peer} disagrees by {gap:.3g}, and the tolerance is {tolerance}"
        row(job, peer, show(theirs), show(ours), f"{theirs / ours:.3g}x")
