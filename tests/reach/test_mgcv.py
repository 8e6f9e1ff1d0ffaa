import json

import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_predict

from skherd import EdgeRankRegressor
from tests.reach.mgcv.cases import CALLS, EVERY, PANELS, STORED, panel

ANSWERS = json.loads(STORED.read_text())


def fit(name, family, **params):
    frame = panel(name)
    roles = {
        "audience": "fans",
        "page": "page",
        "post_type": "type",
        "post_age": "age",
        "covariates": "paid",
    }
    model = EdgeRankRegressor(family=family, **roles, **params).fit(frame, frame["shown"])
    return model, model.predict_link(frame)[::EVERY], ANSWERS[f"{name} {family}"]


@pytest.mark.parametrize("name", PANELS)
@pytest.mark.parametrize("family", CALLS)
def test_gcv_and_fitted_values_equal_mgcv(name, family):
    model, link, mgcv = fit(name, family)
    assert mgcv["call"] == CALLS[family]
    # mgcv picks the negative binomial's smoothing by UBRE, which moves theta and so the deviance.
    assert model.gcv_[0] == pytest.approx(
        mgcv["gcv"], rel=1e-4 if family == "negative_binomial" else 1e-5
    )
    assert model.gcv_[0] <= mgcv["plain_gcv"] * (1 + 1e-5)
    assert_allclose(link, mgcv["link"], atol=2e-3 * (link.std() if family == "gaussian" else 1))


@pytest.mark.parametrize("name", PANELS)
@pytest.mark.parametrize("family", CALLS)
def test_at_mgcvs_own_smoothing_everything_equals_mgcv(name, family):
    model, link, mgcv = fit(name, family, smoothing=ANSWERS[f"{name} {family}"]["smoothing"])
    assert_allclose(
        [model.gcv_[0], model.edf_[0], model.r2_[0]],
        [mgcv["gcv"], mgcv["edf"], mgcv["r2"]],
        rtol=1e-6,
    )
    assert_allclose(link, mgcv["link"], atol=1e-5)
    assert model.smoothing_[0] == mgcv["smoothing"]
    if family == "negative_binomial":
        assert model.theta_[0] == pytest.approx(mgcv["theta"], rel=1e-5)


@pytest.fixture
def posts(real):
    frame = real("facebook_metrics").frame
    model = EdgeRankRegressor(audience="Page total likes", post_type="Type")
    return model, frame, frame["Lifetime Post Total Impressions"]


def test_facebook_metrics_equal_mgcv(posts):
    # mgcv 1.9-4: gam(log1p(impressions) ~ Type + s(page_total_likes, bs="cr", k=10), method="GCV.Cp")
    model, frame, shown = posts
    model.fit(frame, shown)
    assert model.gcv_[0] == pytest.approx(1.252289, rel=1e-5)
    assert model.edf_[0] == pytest.approx(12.355, abs=2e-3)
    assert_allclose(model.predict_link(frame)[:2], [9.31218, 10.14679], atol=2e-3)


@pytest.mark.parametrize(
    "cv", [KFold(5), *(KFold(5, shuffle=True, random_state=seed) for seed in range(5))]
)
def test_held_out_impressions_of_facebook_metrics_add_up(posts, cv):
    model, frame, shown = posts
    assert cross_val_predict(model, frame, shown, cv=cv).sum() == pytest.approx(
        shown.sum(), rel=0.05
    )
