import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pygam
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from skherd import EdgeRankRegressor, bootstrap
from skherd.datasets import make_feed
from tests.support import reach_model, rms, stop_pygam_early


@pytest.fixture(scope="module")
def dip():
    """Reach that rises with the audience, but for a dip in the middle."""
    rng = np.random.default_rng(0)
    fans = np.exp(rng.uniform(5, 9, 400)).round()
    link = np.log(fans) - 1.5 * np.exp(-4 * (np.log(fans) - 7) ** 2)
    frame = pd.DataFrame({"fans": fans, "type": rng.choice(["link", "photo"], 400)})
    return frame, rng.poisson(np.exp(link + rng.normal(0, 0.2, 400)))


@pytest.mark.parametrize("family", ["lognormal", "poisson", "negative_binomial"])
def test_pygam_and_the_own_solver_predict_alike(family):
    feed = make_feed(8, 2000, max_age=1, n_bins=1, size_spread=0.3, growth=3, random_state=0)
    # The two use different bases, and with little noise both must find the same curve.
    frame, shown = feed.frame, np.random.default_rng(0).poisson(feed.expected_impressions[:, 0])
    own, theirs = (
        reach_model(feed, family=family, solver=s).fit(frame, shown).predict_link(frame)
        for s in ("auto", "pygam")
    )
    assert rms(own - theirs) < 0.005


@pytest.mark.parametrize("constraint", [None, "monotonic_inc"])
def test_the_stored_curve_is_the_one_that_pygam_fits(dip, constraint):
    frame, shown = dip
    model = EdgeRankRegressor(
        audience="fans", post_type="type", solver="pygam", monotonic=bool(constraint), smoothing=0.5
    )
    X = np.column_stack([np.log1p(frame["fans"]), frame["type"] == "photo"])
    terms = pygam.s(0, n_splines=10, lam=0.5, constraints=constraint) + pygam.l(1, penalties=None)
    peer = pygam.LinearGAM(terms).fit(X, np.log1p(shown))
    assert_allclose(model.fit(frame, shown).predict_link(frame), peer.predict(X), atol=1e-4)


@pytest.mark.parametrize("family", ["lognormal", "gaussian", "poisson"])
def test_monotonic_predictions_never_fall(dip, family):
    grid = pd.DataFrame({"fans": np.geomspace(10, 1e5, 500), "type": "photo"})
    free, rising = (
        EdgeRankRegressor(audience="fans", post_type="type", family=family, monotonic=m)
        .fit(*dip)
        .predict(grid)
        for m in (False, True)
    )
    assert np.diff(np.log(free)).min() < -1e-3
    assert np.diff(np.log(rising)).min() > -1e-12


def test_it_clones_pickles_weights_searches_and_resamples(dip):
    frame, shown = dip
    model = EdgeRankRegressor(audience="fans", post_type="type", monotonic=True)
    weights = np.arange(400) % 3
    weighted = pickle.loads(pickle.dumps(clone(model).fit(frame, shown, weights)))
    repeated = clone(model).fit(frame.loc[frame.index.repeat(weights)], shown.repeat(weights))
    assert_allclose(weighted.predict(frame), repeated.predict(frame), rtol=1e-4)
    assert_allclose(weighted.summary(), repeated.summary(), rtol=1e-3)
    assert GridSearchCV(model, {"monotonic": [True, False]}, cv=2).fit(
        frame, shown
    ).best_params_ == {"monotonic": False}
    assert (
        bootstrap(model, frame, shown, n_resamples=4, random_state=0).samples.notna().all(axis=None)
    )


def test_it_warns_when_it_has_not_converged_and_prints_nothing(dip, monkeypatch, capsys):
    stop_pygam_early(monkeypatch)
    with pytest.warns(ConvergenceWarning, match="did not converge.*fewer knots"):
        EdgeRankRegressor(audience="fans", monotonic=True).fit(*dip)
    assert capsys.readouterr().out == ""


def test_import_leaves_the_optional_libraries_alone():
    code = "import sys, skherd, skherd.datasets, skherd.plots; print({'pygam', 'matplotlib', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
