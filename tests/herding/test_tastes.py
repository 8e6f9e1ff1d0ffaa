"""The likelihood with tastes, against brute force and finite differences."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import logsumexp, poch

from skherd import HerdingClassifier
from skherd._tables.terms import read_term
from skherd.datasets import make_threads
from skherd.herding.covariates import build_design
from skherd.herding.model import HerdingLikelihood, Parameters, collapse
from skherd.herding.search import Guess, Search
from tests.studies.thread_worlds import simulate
from tests.support import counted


def encode(log, model, covariates, weight=1.0):
    counts, choice = counted(log).to_numpy(), pd.factorize(log["choice"], sort=True)[0]
    terms = [read_term(log[name], None) for name in covariates]
    own, totals = counts[np.arange(len(log)), choice], counts.sum(axis=1)
    design, pattern = build_design(terms, choice, own, totals, None, counts.shape[1])
    states, rows = collapse(model, choice, own, totals, pattern)
    pulls = (own, totals) if model == "global" else (own / totals.clip(1), totals.clip(max=1))
    return states._replace(weight=weight * np.bincount(rows)), design, choice, *pulls


def threads(*shape, **params):
    log = make_threads(*shape, **{"random_state": 0} | params).frame
    return log.astype({"thread": "category", "time": float})


@pytest.mark.parametrize("model", ["local", "global"])
@pytest.mark.parametrize(("t", "concentration"), [(0, 2), (0.4, 0.05), (3, 5), (1e4, 1e3)])
def test_the_integral_is_the_sum_over_who_copied(model, t, concentration):
    log = threads(6, 7, base_rates=(4, 3, 2, 1), taste_spread=1, tie_size=2)
    states, design, choice, own, everyone = encode(log, model, ["thread"])
    rates, expected = np.array([0.1, 0.2, 0.3, 0.4]), -np.log1p(t * everyone).sum()
    for rows in log.groupby("thread", observed=True).indices.values():
        total = 0
        for copied in map(np.array, product([False, True], repeat=len(rows))):
            fresh = np.bincount(choice[rows][~copied], minlength=4)
            chance = poch(concentration * rates, fresh).prod() / poch(concentration, fresh.sum())
            total += chance * np.prod(t * own[rows][copied])
        expected += np.log(total)
    at = Parameters(np.log([rates]), t, concentration)
    assert HerdingLikelihood(states, design).slopes(at).value == pytest.approx(expected, abs=1e-8)


# The sum is exact up to 128 events, and Laplace's method takes over from there.
@pytest.mark.parametrize(
    ("model", "n_events", "t", "tolerance"),
    [
        *product(["local", "global"], [128], [0.01, 1, 100], [1e-6]),
        *product(["local"], [129, 2000], [0.1, 1], [0.01]),
    ],
)
def test_two_classes_against_quadrature(model, n_events, t, tolerance):
    log = threads(3, n_events, base_rates=(1, 1), taste_spread=0.3, copying=0.3)
    states, design, choice, own, everyone = encode(log, model, ["thread"])
    expected = -np.log1p(t * everyone).sum()
    for rows in log.groupby("thread", observed=True).indices.values():

        def log_density(q, rows=rows):
            base = np.where(choice[rows] == 0, q, 1 - q)
            return np.log(base + t * own[rows]).sum() + stats.beta.logpdf(q, 3, 2)

        top = max(map(log_density, np.linspace(0.02, 0.98, 49)))
        expected += top + np.log(quad(lambda q, top=top: np.exp(log_density(q) - top), 0, 1)[0])
    value = HerdingLikelihood(states, design).slopes(Parameters(np.log([[3, 2]]), t, 5.0)).value
    assert value == pytest.approx(expected, abs=3 * tolerance)


@pytest.mark.parametrize(("model", "t"), [("local", 1.0), ("local", 30), ("global", 0.05)])
def test_many_classes_against_a_sum_in_logarithms(model, t):
    log = threads(2, 128, base_rates=1 / np.arange(1, 41), taste_spread=1)
    states, design, choice, own, everyone = encode(log, model, ["thread"])
    alpha, expected = 4 / design.n_classes, -np.log1p(t * everyone).sum()

    def convolve(a, b):
        sums = np.full(len(a) + len(b) - 1, -np.inf)
        for i, term in enumerate(b):
            sums[i : i + len(a)] = np.logaddexp(sums[i : i + len(a)], a + term)
        return sums

    def rising(x, n):
        return np.append(0, np.log(x + np.arange(n - 1)).cumsum())

    for rows in log.groupby("thread", observed=True).indices.values():
        level = np.zeros(1)
        for k in set(choice[rows]):
            cell = np.zeros(1)
            for pull in t * own[rows][choice[rows] == k]:
                cell = convolve(cell, [np.log(pull) if pull else -np.inf, 0])
            level = convolve(level, cell + rising(alpha, len(cell)))
        expected += logsumexp(level - rising(4, len(level)))
    at = Parameters(np.zeros((1, design.n_classes)), t, 4.0)
    assert HerdingLikelihood(states, design).slopes(at).value == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("model", ["local", "global"])
@pytest.mark.parametrize("weight", [2.0, 0.7], ids=["exact", "Laplace"])
@pytest.mark.parametrize(
    "covariates", [[], ["time"], ["thread"], ["thread", "time"], ["question", "time", "thread"]]
)
def test_gradients_against_finite_differences(model, weight, covariates):
    log = threads(8, 12, base_rates=(3, 2, 1), n_questions=2, taste_spread=1)
    search = Search(*encode(log, model, covariates, weight)[:2], None, None)
    shape = search.start.coef.shape
    x = np.append(np.random.default_rng(0).normal(0, 0.4, shape), [0.4, 1.2])

    def objective(x):
        value, by_coef, *others = search.objective(Guess(x[:-2].reshape(shape), *x[-2:]))
        return value, np.append(by_coef, others)

    slopes = [(objective(x + h)[0] - objective(x - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(x))]
    assert_allclose(objective(x)[1], slopes, atol=1e-5)


def test_tastes_that_did_not_converge_give_no_likelihood():
    states, design, *_ = encode(threads(3, 200), "local", ["thread"])
    with pytest.raises(ValueError, match="tastes did not converge"):
        HerdingLikelihood(states, design).slopes(Parameters(np.zeros((1, 2)), 1.0, np.nan))


def test_the_random_model_is_the_best_dirichlet_multinomial():
    log = threads(60, 15, base_rates=(3, 2, 1), taste_spread=1, copying=0)
    table = pd.crosstab(log["thread"], log["choice"]).to_numpy()
    orders = stats.multinomial.logpmf(table, 15, [1 / 3] * 3).sum() + table.sum() * np.log(3)
    best = minimize(
        lambda x: -stats.dirichlet_multinomial.logpmf(table, np.exp(x), 15).sum(), np.zeros(3)
    )
    seen = counted(log, keep="thread")
    fitted = HerdingClassifier("random", covariates="thread").fit(seen, log["choice"])
    assert fitted.log_likelihood_ == pytest.approx(-best.fun - orders, abs=1e-6)
    alpha = np.exp(best.x)
    expected = (table + alpha) / (15 + alpha.sum())
    assert_allclose(fitted.predict_proba(seen), expected[log["thread"]], rtol=1e-4)
    new = seen[:1].assign(thread=pd.Categorical([999]))
    assert_allclose(fitted.predict_proba(new)[0], alpha / alpha.sum(), rtol=1e-4)


def weight_beside(other, log):
    seen = counted(log.astype({"thread": "category"}), keep=["thread", other])
    return HerdingClassifier(covariates=["thread", other]).fit(seen, log["choice"]).history_weight_


@pytest.mark.parametrize(
    ("other", "length", "world"),
    [
        ("question", 10, {"per_question": 2, "n_threads": 2000}),
        ("person", 30, {"people": "passers-by", "n_threads": 300, "tastes": "none"}),
    ],
)
def test_a_second_category_of_many_levels_does_not_bias_the_weight(other, length, world):
    logs = (simulate(seed, 0.3, length=length, **world) for seed in range(6))
    weights = [weight_beside(other, log.astype({other: "category"})) for log in logs]
    assert np.mean(weights) == pytest.approx(0.3 * (1 - 1 / length), abs=0.04)


def test_days_as_a_category_do_as_well_as_the_true_calendar():
    log = simulate(0, 0.3, calendar=2.0, n_threads=2000)
    log = log.assign(day=(log["time"] // 5).astype("category"), swing=np.sin(log["time"] / 14))
    assert weight_beside("day", log) == pytest.approx(weight_beside("swing", log), abs=0.025)


@pytest.mark.parametrize("covariates", [["thread"], ["question", "thread"]])
@pytest.mark.parametrize("owner", ["question", "thread"])
def test_it_does_not_matter_whose_the_options_are(owner, covariates):
    log = simulate(0, 0.3, n_threads=40, per_question=2, n_classes=3)

    def weight(owner, covariates):
        own = log.assign(choice=log["choice"] + 10 * log[owner])
        seen = counted(own.astype(dict.fromkeys(covariates, "category")), keep=covariates)
        return HerdingClassifier(covariates=covariates).fit(seen, own["choice"]).history_weight_

    assert weight(owner, covariates) == pytest.approx(weight("thread", ["thread"]), abs=0.02)
