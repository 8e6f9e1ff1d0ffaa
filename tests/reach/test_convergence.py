"""Each iteration of the first stage converges on hard data, or says that it did not."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import nbinom
from sklearn.exceptions import ConvergenceWarning

from skherd import bootstrap
from skherd._tables.table import Table
from skherd.datasets import make_feed
from skherd.reach import counts
from skherd.reach.inputs import find_roles, read_columns
from skherd.reach.panel import build_panel
from skherd.reach.solver import solve
from skherd.reach.spline import natural_spline
from skherd.reach.within_pages import UnitBasis, WithinPages
from tests.support import reach_model, stop_pygam_early

pytestmark = pytest.mark.filterwarnings("ignore:.*rests on one cluster")


def viral_feed(seed):
    feed = make_feed([3, 8, 24][seed % 3], 150, max_age=3, n_bins=1, random_state=seed)
    rng, post = np.random.default_rng(seed), feed.frame["post"]
    boost = 1 + rng.pareto(0.8, post.max() + 1)
    return feed, np.rint(feed.frame["shown_0"] * boost[post])


def test_the_negative_binomial_converges_with_viral_posts():
    for seed in range(80):
        feed, shown = viral_feed(seed)
        model = reach_model(feed, post="post", family="negative_binomial")
        assert np.isfinite(model.fit(feed.frame, shown).summary()["coef"]).all()  # and no warning


@pytest.mark.parametrize("seed", [0, 1])
def test_with_viral_posts_it_finds_the_most_likely_fit(seed):
    feed, shown = viral_feed(seed)
    model = reach_model(feed, audience=None, post="post", family="negative_binomial")
    link = model.fit(feed.frame, shown).predict_link(feed.frame)
    X = pd.get_dummies(feed.frame[["page", "type", "age"]].astype(str)).to_numpy(float)

    def loss(values):
        theta, mean = np.exp(values[0]), np.exp(X @ values[1:])
        return -nbinom.logpmf(shown, theta, theta / (theta + mean)).mean()

    start = np.append(0, np.linalg.lstsq(X, np.log1p(shown))[0])
    best = minimize(loss, start, jac="3-point", options={"gtol": 1e-7}).x
    assert_allclose(link, X @ best[1:], atol=1e-3)
    assert model.theta_[0] == pytest.approx(np.exp(best[0]), rel=1e-4)


@pytest.mark.parametrize("theta", [0.7, np.inf])
def test_gradients_agree_with_finite_differences(theta):
    feed, rng = make_feed(3, 40, max_age=2, n_bins=1, random_state=0), np.random.default_rng(0)
    table, y = Table(feed.frame), feed.frame["shown_0"].to_numpy(float)
    columns = read_columns(table, find_roles(table, reach_model(feed).get_params()), None)
    panel = build_panel(columns, columns.page, None)
    curve, root = natural_spline(panel.audience(0), 5)
    data = counts.BinCounts(y, WithinPages(panel, rng.uniform(1, 2, len(y))))
    basis = UnitBasis(curve(panel.audience(0)), root, np.zeros(1))
    for objective, at in (
        (
            counts.CountLikelihood(data, solve, basis, theta, smoothing=0.01),
            np.append(np.log1p(y), np.zeros(4)) + rng.normal(0, 0.3, len(y) + 4),
        ),
        (partial(data.in_theta, 1 + y * rng.uniform(0.5, 2, len(y))), np.array([0.3])),
    ):
        step = rng.normal(0, 1e-5, len(at))
        rise = objective(at + step, True).value - objective(at - step, True).value
        assert rise / 2 == pytest.approx(objective(at, True).gradient @ step, rel=1e-4)


@pytest.mark.parametrize("params", [{}, {"family": "negative_binomial"}, {"monotonic": True}])
def test_a_fit_that_does_not_settle_warns_and_its_replicates_fail(params, shake, monkeypatch):
    feed, shown = viral_feed(1)
    if "monotonic" in params:
        stop_pygam_early(monkeypatch)
    else:
        shake()
    with (
        pytest.warns(ConvergenceWarning, match="did not converge"),
        pytest.raises(ValueError, match=r"3 of 3 replicates failed.*did not converge"),
    ):
        bootstrap(reach_model(feed, post="post", **params), feed.frame, shown, n_resamples=3)
