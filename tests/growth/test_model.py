"""The numerics, against independent calculations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.special import expit

from skherd import BassRegressor, count_arrivals
from skherd._base.arrays import running_sums
from skherd.datasets import make_arrivals
from skherd.growth.curves import Classic, Prepared, Scales
from skherd.growth.cycle import averaging_matrix, daily_cycle
from skherd.growth.draws import temper
from skherd.growth.forecasting import draw_counts
from skherd.growth.model import GrowthLayout, GrowthModel, log_chance
from skherd.growth.solver import GrowthPosterior
from skherd.growth.steps import Observed, Steps
from tests.studies.growth import TWO_WAVES, steps_of


@pytest.mark.parametrize("law", ["classic", "fading"])
def test_the_gradient_matches_finite_differences(law):
    rng = np.random.default_rng(0)
    age, width, clock, seen, recent = rng.random((5, 60)) * [[40], [3], [24], [80], [20]]
    steps = Steps(age, width, clock, seen, recent, rng.normal(size=(60, 2)))
    observed = Observed(steps, rng.poisson(2, 60) * 1.0, rng.random(60))
    model = GrowthModel(GrowthLayout(law, Scales(0.1, 43, 100, 50), 2, 2))
    posterior = GrowthPosterior(model, observed)
    coef = model.prior.mean + 0.2 * rng.random(len(model.prior.mean))
    slopes = [
        (posterior(coef + step, False).value - posterior(coef - step, False).value) / 2e-6
        for step in 1e-6 * np.eye(len(coef))
    ]
    assert_allclose(posterior(coef, False).gradient, slopes, rtol=1e-5, atol=1e-5)


def test_the_chances_become_poissons():
    found = log_chance(np.array([0, 7.0]), np.full((2, 1), 3.0), np.full((2, 1), 1e-20))
    assert_allclose(found[:, 0], stats.poisson.logpmf([0, 7], 3))


def test_the_chances_are_scipys():
    y, mean, alpha = np.array([0, 1, 7, 5000.0]), [0.1, 3, 2, 4000], np.array([2, 1e-5, 0.5, 0.01])
    expected = stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean))
    assert_allclose(log_chance(y, np.c_[mean], alpha[:, None])[:, 0], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("mean", "alpha"), [(0.05, 8), (2, 1e-7), (2, 1), (30, 20), (500, 0.1), (900, 9)]
)
def test_drawn_counts_are_negative_binomial(mean, alpha):
    both = np.full((2, 400, 100), [[[mean]], [[alpha]]], dtype=np.float32)
    counts = draw_counts(*both, np.random.default_rng(0))
    truth = stats.nbinom(1 / alpha, 1 / (1 + alpha * mean))
    for cut in truth.ppf([0.1, 0.5, 0.8, 0.95, 0.995]):
        assert (
            stats.binomtest(int((counts <= cut).sum()), counts.size, truth.cdf(cut)).pvalue > 1e-3
        )


@pytest.mark.parametrize(("clock", "width"), [(23.2, 3), (5.1, 0.5), (13, 24), (7.7, 100)])
def test_the_cycles_mean_over_a_step_is_its_integral(clock, width):
    def cycle(hour):
        return np.exp(-0.8 * np.cos(hour * np.pi / 12) + 0.3 * np.sin(hour * np.pi / 6))

    expected = (
        quad(cycle, clock, clock + width, limit=200)[0] / width / (quad(cycle, 0, 24)[0] / 24)
    )
    sums = running_sums(daily_cycle(np.c_[[-0.8, 0, 0, 0.3]]))
    assert averaging_matrix(np.r_[clock], np.r_[width]) @ sums == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("seen", [0, 5, 15, 29, 30])
def test_the_classic_mean_is_that_of_the_exact_chain(seen):
    p, q, m, width = 0.02, 0.1, 30, 3
    rates = (m - np.arange(m + 1)) * (p + q * np.arange(m + 1) / m)
    chances = expm(width * (np.diag(rates[:-1], 1) - np.diag(rates)))[seen]
    law, coef = Classic(Scales(1, 1, 1, 1)), np.c_[[np.log(p * m), q, 1 / m]]
    mean = law.mean(coef, Prepared(np.c_[[width]], None, None, None, np.c_[[seen]], None), pace=1)
    assert mean == pytest.approx(chances @ np.arange(m + 1) - seen, rel=2e-3, abs=1e-9)


def test_the_errors_are_those_of_refits_without_each_thread():
    steps = steps_of(make_arrivals(12, market=2000, cycle=TWO_WAVES, random_state=0))

    def summary(rows):
        return BassRegressor("classic").fit(rows, rows["arrivals"]).summary()

    refits = np.array([summary(steps[steps["thread"] != k])["coef"] for k in range(12)])
    assert_allclose(summary(steps)["std_err"], np.sqrt(11 * refits.var(axis=0)), rtol=0.15)


def test_the_contest_agrees_with_a_fit_in_continuous_time(real):
    seconds = real("facebook_contest").frame["time"]
    steps = count_arrivals(pd.Timestamp("2018-07-09") + pd.to_timedelta(seconds, unit="s"))
    model = BassRegressor("classic").fit(steps, steps["arrivals"])
    assert model.imitation_ == pytest.approx(0, abs=1e-9)
    assert model.market_ == pytest.approx(558, abs=1)
    assert 8 < model.cycle_["rate"].idxmax() < 11
    assert 0 < model.cycle_["rate"].idxmin() < 3

    hours, grid = seconds.to_numpy() / 3600, np.arange(0, 168, 0.02)
    waves = np.array([f(k * grid * np.pi / 12) for k in (1, 2) for f in (np.cos, np.sin)])

    def loss(x):
        cycle = np.exp(x[1:] @ waves) / np.exp(x[1:] @ waves).mean()
        rates = np.exp(x[0]) * np.arange(557, 0, -1)
        waits = np.diff(np.interp(hours, grid, cycle.cumsum() * 0.02))
        return rates @ waits - np.log(rates * np.interp(hours[1:], grid, cycle)).sum()

    exact, summary = (
        minimize(loss, [-3, 0, 0, 0, 0]).x,
        model.summary().drop(["imitation", "market"]),
    )
    assert (abs(summary["coef"] - [np.exp(exact[0]), *exact[1:]]) < 1.5 * summary["std_err"]).all()


def test_tempering_finds_a_narrow_normal_posterior():
    draws = temper(lambda z: -50 * np.sum((z - 1) ** 2, axis=0), 30, np.random.default_rng(0))
    assert draws.mean() == pytest.approx(100 / 101, abs=0.01)
    assert draws.std(axis=1).mean() == pytest.approx(101**-0.5, rel=0.1)


def test_tempering_weighs_two_explanations():
    def log_likelihood(z):
        return np.logaddexp(stats.norm.logpdf(z[0], 0, 0.3), stats.norm.logpdf(z[0], 2, 0.05))

    odds = stats.norm.pdf(2, 0, np.hypot(1, 0.05)) / stats.norm.pdf(0, 0, np.hypot(1, 0.3))
    draws = temper(log_likelihood, 5, np.random.default_rng(0))
    assert np.mean(draws[0] > 1.5) == pytest.approx(odds / (1 + odds), abs=0.04)


def test_a_forecast_of_yearly_sales_is_that_of_a_plain_metropolis_sampler():
    """The reference takes the model and its priors from the methods page."""
    rng, fade = np.random.default_rng(0), np.exp(-0.42 * np.arange(10))
    sales = np.rint(np.diff(5e7 * (1 - fade) / (1 + 20 * fade)) * rng.gamma(100, 0.01, 9))
    steps = count_arrivals(range(1, 10), counts=sales, posted=0)
    model = BassRegressor("classic", cycle=0).fit(steps, steps["arrivals"])
    centre = np.array([np.log(sales.mean()), -1, -2, -1, 0, -0.5, 0])
    spread = np.array([3, 2, 2.5, 2, 0.2, 0.3, 1])

    def next_year(x, age, seen, recent):
        m, q = sales.sum() / expit(x[2]), np.exp(x[1]) / 9
        p = np.exp(x[0]) / m
        left = (1 - seen / m) / (1 + q / p * seen / m) * np.exp(-p - q)
        mean = np.maximum(m * (1 - left) / (1 + q / p * left) - seen, 1e-9)
        terms = x[4] * np.log1p(age) + x[5] * np.log1p(recent) + x[6] * recent / (recent + 5)
        return mean, np.exp(-x[3] - terms)

    def log_posterior(x):
        mean, size = next_year(x.T, *steps[["age", "seen", "recent"]].to_numpy().T[:, :, None])
        chances = stats.nbinom.logpmf(sales[:, None], size, size / (size + mean))
        return chances.sum(axis=0) + stats.norm.logpdf(x, centre, spread).sum(axis=1)

    # Each chain steps along the difference of two others (ter Braak, 2006).
    x = rng.normal([13.8, 1.3, 0.8, -1, 0, -0.25, 0], 0.03, (500, 7))
    value, kept = log_posterior(x), []
    for turn in range(1200):
        moved = x + rng.uniform(0, 0.6) * (rng.permutation(x) - rng.permutation(x))
        new = log_posterior(moved)
        is_taken = new - value > -rng.exponential(size=len(x))
        x, value = np.where(is_taken[:, None], moved, x), np.where(is_taken, new, value)
        kept += [x] * (turn > 600 and turn % 20 == 0)
    x, totals, ages = np.vstack(kept).T, sales.sum(), sales @ np.arange(0.5, 9)
    for age in range(9, 15):
        mean, size = next_year(x, age, totals, ages / age)
        room = np.maximum(sales.sum() / expit(x[2]) - totals, 0)
        added = np.minimum(rng.gamma(size, mean / size), room)
        totals, ages = totals + added, ages + added * (age + 0.5)

    found = model.forecast(steps, 15, random_state=0).iloc[0]
    shares = np.array([0.5, 0.05, 0.95])
    gaps = np.mean(totals[:, None] < found[1:].to_numpy(), axis=0) - shares
    # Three standard errors of a share among 500 draws, as tempering keeps half of 1,000 in play.
    assert (np.abs(gaps) < 3 * np.sqrt(shares * (1 - shares) / 500)).all()
