"""The shared Newton iteration and linear system, and each model's derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import hilbert
from scipy.optimize import approx_fprime, minimize

from skherd._base.parts import Parts
from skherd._core.design import Columns, build_design
from skherd._core.newton import Point, maximise
from skherd._core.objective import Objective, Part
from skherd._core.sparse_solvers import conjugate_gradients
from skherd._core.system import Inverse, Penalty
from skherd._tables.terms import Term
from skherd.engagement.model import Engagement
from skherd.engagement.reach_effect import LogRatio


class Identity:
    def solve(self, gradient):
        return gradient


@pytest.mark.parametrize(
    ("objective", "converges"),
    [
        (lambda x, _: Point(-np.cosh(x - 2).sum(), -np.sinh(x - 2), Identity()), True),
        (lambda x, _: Point(x.sum(), np.ones(2), Identity()), False),  # no maximum
        (lambda x, _: Point(-x.sum(), np.ones(2), Identity()), False),  # no step helps
        (lambda x, _: Point(np.nan, np.ones(2), Identity()), False),
    ],
)
def test_newton_says_whether_it_converged(objective, converges):
    optimum = maximise(objective, np.zeros(2), 1e-9)
    assert optimum.converged == converges
    assert np.allclose(optimum.coef, 2) == converges


def problem(kind, widths, n_rows=300):
    rng, n_bins = np.random.default_rng(0), 1 if kind == "reach" else 3
    controls = [Term("c", rng.permutation(n_rows) % n, np.arange(n)) for n in widths]
    words = sparse.random_array((n_rows, 4), density=0.2, format="csr", rng=rng)
    design = build_design(n_bins, Columns.of(rng.random((2, n_rows)), n_rows), words, controls)
    counts, trials = rng.poisson(8, (2, n_rows)) * [[1.0], [30.0]] + [[0], [50]]
    shares = rng.dirichlet([1] * n_bins, n_rows).T
    model = (
        LogRatio(counts, trials / 30, [])
        if kind == "reach"
        else Engagement(shares, trials, counts, kind)
    )
    objective = Objective(
        Parts([Part(model, design, rng.random(n_rows))]), design, Penalty.of(design, 2.0, 3.0)
    )
    return objective, rng.normal(0, 0.3, design.n_coefficients)


@pytest.mark.parametrize("kind", [0.0, 0.2, "reach"])
@pytest.mark.parametrize("widths", [[], [5], [5, 45, 50]])
def test_gradients_equal_finite_differences(kind, widths):
    objective, coef = problem(kind, widths)
    forward, back = (approx_fprime(coef, lambda x: objective(x).value, h) for h in (1e-5, -1e-5))
    assert_allclose(objective(coef).gradient, (forward + back) / 2, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("widths", [[5], [50], [5, 45, 50], [1100, 1200], [1100, 3000]])
def test_one_step_solves_least_squares(widths):
    objective, coef = problem("reach", widths, n_rows=3500)
    gradient, information, _ = objective.linearise(coef)
    assert (
        np.abs(objective(coef + information.solve(gradient)).gradient).max()
        < 1e-8 * np.abs(gradient).max()
    )


def test_conjugate_gradients_that_do_not_converge_are_a_failure():
    hilbert_matrix = sparse.csr_array(hilbert(30))
    with pytest.raises(ValueError, match="did not converge. Drop a control"):
        conjugate_gradients(hilbert_matrix, (-1.0) ** np.arange(30), 1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_a_bounded_maximum_is_scipys(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(40, 4)) + rng.normal(size=(40, 1)), rng.poisson(2, 40)
    low, high = np.array([0, 0.1, -np.inf, -np.inf]), np.array([np.inf, 0.2, -0.1, np.inf])

    def poisson(coef, with_information=False):
        mean = np.exp(X @ coef)
        system = Inverse.of(X.T * mean @ X, np.ones(4)) if with_information else None
        return Point(y @ X @ coef - mean.sum(), (y - mean) @ X, system)

    start = np.zeros(4).clip(low, high)
    found = maximise(poisson, start, 1e-8, bounds=(low, high))
    expected = minimize(lambda x: -poisson(x).value, start, bounds=np.c_[low, high], tol=1e-13)
    assert found.converged
    assert_allclose(found.coef, expected.x, atol=1e-5)
