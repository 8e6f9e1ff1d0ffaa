"""The model's algebra, against dense matrices, finite differences and a brute-force posterior."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.optimize import approx_fprime
from scipy.special import expit, logit, softmax

from skherd import rank_content
from skherd.ranking.cells import lay_out
from skherd.ranking.model import MixedLogit, effects_of
from skherd.ranking.rates import linearise_rates


@pytest.fixture(params=[1, 3], ids=["one post", "shared posts"])
def case(request):
    """Two groups of three levels, which each miss some of four bins."""
    rng = np.random.default_rng(0)
    level, label, bins = np.indices((6, request.param, 4)).reshape(3, -1)
    shown = rng.integers(50, 900, len(level)) * (rng.random(len(level)) < 0.7) * 1.0
    cells = lay_out(level // 3, level, label, bins, shown, rng.binomial(shown.astype(int), 0.1))
    model = MixedLogit(effects_of(cells), cells.impressions, cells.outcomes)
    sizes = model.effects.sizes
    return cells, model, rng.normal(0, 0.2, sizes.sum()), rng.uniform(0.1, 1, len(sizes))


def test_the_gradient(case):
    _, model, coef, spreads = case
    numeric = approx_fprime(coef, lambda at: model.height(spreads, at).value, 1e-7)
    assert_allclose(model.height(spreads, coef).gradient, numeric, atol=1e-3)


def test_the_slopes_of_the_rates(case):
    cells, model, coef, _ = case
    numeric = approx_fprime(coef, lambda at: linearise_rates(cells, model, at, coef**2)[0])
    assert_allclose(linearise_rates(cells, model, coef, coef**2)[1].toarray(), numeric, atol=1e-6)


def test_the_sparse_algebra_is_the_dense_one(case):
    cells, model, coef, spreads = case
    likelihood, Z = model.quadratic(coef), model.effects.matrix.toarray()
    variances = spreads.repeat(model.effects.sizes) ** 2
    dense = Z.T * likelihood.weights @ Z + np.diag(1 / variances)
    mean, information, evidence = likelihood.given(spreads)
    assert_allclose(mean, np.linalg.solve(dense, likelihood.pull), atol=1e-10)
    volume = np.linalg.slogdet(dense * variances)[1]
    assert evidence == pytest.approx((likelihood.pull @ mean - volume) / 2)

    targets = linearise_rates(cells, model, coef, coef**2)[1]
    errors = information.errors(sparse.csr_array(targets), 100_000, np.random.default_rng(0))
    expected = targets @ np.linalg.inv(dense) @ targets.T
    assert_allclose(np.cov(errors), expected, atol=0.02 * expected.max())


@pytest.mark.parametrize("clicks", [(180, 225), (200, 201), (20, 45), (100, 400)])
def test_two_versions_have_the_exact_posterior(clicks):
    test = pd.DataFrame({"version": ["A", "B"], "seen": 9000, "taps": clicks})
    found = rank_content(test, "version", impressions="seen", outcome="taps", random_state=0)

    # The log odds of both on a grid, with the spread's prior summed out.
    grid = np.linspace(-7, -2.5, 901)
    spreads = 0.2 * np.exp(stats.norm.ppf(np.arange(0.5, 400) / 400))
    gaps = stats.norm.pdf(grid[:, None] - grid[0], 0, np.sqrt(2) * spreads).mean(axis=1)
    a, b = np.indices((901, 901))
    likelihoods = [stats.binom.logpmf(count, 9000, expit(grid)) for count in clicks]
    posterior = softmax(likelihoods[0][a] + likelihoods[1][b] + np.log(gaps[abs(a - b)]))

    for version, chances in zip("AB", [posterior.sum(axis=1), posterior.sum(axis=0)], strict=True):
        mean, ends = chances @ grid, np.interp([0.025, 0.975], chances.cumsum(), grid + 0.0025)
        deviation = np.sqrt(chances @ (grid - mean) ** 2)
        # A 2.5% quantile of 8,192 independent draws has a standard error of 0.03 deviations. The
        # expansion stops at the skew, which leaves out terms of the order of the deviation cubed.
        assert_allclose(
            logit(found.loc[version, ["rate", "ci_low", "ci_high"]].astype(float)),
            [mean, *ends],
            atol=3 * 0.03 * deviation + deviation**3,
        )
    assert found.loc["B", "p_best"] == pytest.approx(
        (posterior * (np.sign(b - a) + 1)).sum() / 2, abs=0.01
    )
