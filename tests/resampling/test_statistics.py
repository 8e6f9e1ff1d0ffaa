"""A caller's statistic is known as well as the terms that it is made of, and no better."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skherd import EdgeRankRegressor, SelectionCorrectedEngagement, bootstrap

# Samples without a rare term's clusters may fail, and the fit warns of such terms too.
pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning"),
    pytest.mark.filterwarnings("ignore:.*(one|single) (cluster|shop|post)"),
]


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(1)
    shop = np.arange(15).repeat(8)
    table = pd.DataFrame({"shop": shop, "n": 3000, "common": rng.integers(2, size=len(shop))})
    rate = 0.03 * np.exp(rng.normal(0, 0.3, 15)[shop] + 0.4 * table["common"])
    return table.assign(y=rng.binomial(3000, rate), lone=1 * (shop == 4), rare=1 * (shop < 3))


def model_of(stage, terms):
    if stage == "reach":
        return EdgeRankRegressor(covariates=terms, post="shop", family="poisson")
    return SelectionCorrectedEngagement(
        impressions="n", content=terms, cluster="shop", exposure="observed"
    )


def summarise(model, table, statistic=None, **params):
    params = {"n_resamples": 40, "random_state": 0, "progress": False} | params
    return bootstrap(model, table, table["y"], statistic=statistic, **params).summary()


@pytest.mark.parametrize("stage", ["reach", "engagement"])
@pytest.mark.parametrize("lone_value", [0, 1])
def test_only_what_depends_on_a_lone_cluster_has_an_infinite_error(shops, stage, lone_value):
    table = shops.assign(lone=1 * (shops["lone"] == lone_value))
    inside, outside = (table[(table["shop"] == 4) == side].head(1) for side in (True, False))

    def statistic(fitted):
        lone, common = fitted.summary()["coef"]
        return {
            "itself": lone,
            "ratio": np.exp(lone),
            "difference": lone - common,
            "is larger": lone > common,
            "largest": max(lone, common),
            "prediction inside": fitted.predict(inside)[0],
            "other": common,
            "other ratio": np.exp(common),
            "prediction outside": fitted.predict(outside)[0],
        }

    with pytest.warns(UserWarning, match=r"'itself'.*'prediction inside'\] is infinite.*one clus"):
        summary = summarise(model_of(stage, ["lone", "common"]), table, statistic)
    assert np.isinf(summary["std_err"]).tolist() == [True] * 6 + [False] * 3
    assert (summary["ci_low"][:6] == -np.inf).all()


@pytest.mark.parametrize("stage", ["reach", "engagement"])
def test_a_term_on_few_clusters_keeps_its_wide_interval(shops, stage):
    model = model_of(stage, ["rare", "common"])
    default = summarise(model, shops)
    rescaled = summarise(model, shops, lambda fitted: 100 * fitted.summary()["coef"])
    columns = ["coef", "std_err", "ci_low", "ci_high"]
    assert_allclose(rescaled[columns], 100 * default[columns], rtol=1e-6)


def test_infinite_samples_make_an_infinite_error_unless_they_are_rare(shops):
    model = model_of("engagement", ["common"])
    plain = bootstrap(model, shops, shops["y"], n_resamples=100, random_state=0)
    ordered = np.sort(plain.samples["common"])

    def capped_at(limit):
        return lambda fitted: np.inf if fitted.coef_[0] > limit else fitted.coef_[0]

    rare = summarise(model, shops, capped_at(ordered[-2]), n_resamples=100)
    assert_allclose(rare["std_err"], plain.summary()["std_err"], rtol=0.1)
    with pytest.warns(UserWarning, match="too many replicates have no finite value"):
        often = summarise(model, shops, capped_at(ordered[-10]), n_resamples=100)
    assert often.iloc[0, 1:4].tolist() == [np.inf, -np.inf, np.inf]


def test_an_estimate_that_is_not_finite_has_no_p_value(shops):
    with pytest.warns(UserWarning, match="no finite estimate"):
        summary = summarise(model_of("reach", ["common"]), shops, lambda _: [-np.inf, np.nan])
    assert_allclose(summary, [[x, np.inf, -np.inf, np.inf, np.nan] for x in (-np.inf, np.nan)])


def scaled_pipeline(scaler):
    scale = make_column_transformer(
        (scaler, ["common"]), remainder="passthrough", verbose_feature_names_out=False
    )
    last = model_of("engagement", ["common"]).set_fit_request(sample_weight=True)
    return make_pipeline(scale.set_output(transform="pandas"), last)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("requested", [False, True])
def test_earlier_steps_get_the_weights_that_fit_gives_them(shops, requested, nested):
    weights = 1 + 6 * shops["common"].to_numpy()
    with sklearn.config_context(enable_metadata_routing=True):
        inner = scaled_pipeline(StandardScaler().set_fit_request(sample_weight=requested))
        pipeline = make_pipeline("passthrough", inner) if nested else inner
        summary = summarise(pipeline, shops, sample_weight=weights, n_resamples=3)
        pipeline.fit(shops, shops["y"], sample_weight=weights)
    assert_allclose(summary["coef"], inner[-1].coef_)


def test_a_step_must_say_whether_it_wants_weights_as_in_fit(shops):
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.raises(UnsetMetadataPassedError, match="StandardScaler"),
    ):
        summarise(scaled_pipeline(StandardScaler()), shops, sample_weight=np.ones(len(shops)))
