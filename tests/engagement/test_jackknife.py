import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from skherd import SelectionCorrectedEngagement, bootstrap
from skherd.datasets import make_feed
from tests.support import engagement_model, reach_model


def one_step_jackknife(frame, content, controls, clusters):
    """Leave out each cluster of a plain logit with dummies, by one scoring step."""
    dummies = [pd.get_dummies(frame[name], drop_first=True) for name in controls]
    X = np.column_stack([frame[content], np.ones(len(frame)), *dummies]).astype(float)
    likes, shown = frame["likes"].to_numpy(), frame["shown_0"].to_numpy()
    rate = (
        sm.GLM(np.column_stack([likes, shown - likes]), X, family=sm.families.Binomial())
        .fit(tol=1e-12)
        .predict()
    )
    root, shifts = np.sqrt(shown * rate * (1 - rate)), []
    for cluster in np.unique(clusters):
        rest = clusters != cluster
        shifts.append(
            np.linalg.lstsq((X * root[:, None])[rest], ((likes - shown * rate) / root)[rest])[0][
                : len(content)
            ]
        )
    return np.sqrt(np.square(shifts).sum(axis=0) * (1 - 1 / len(shifts)))


@pytest.mark.parametrize("cluster", [None, "item", "brand"])
@pytest.mark.parametrize("controls", [[], ["age"], ["brand"], ["age", "week"]])
def test_errors_equal_leaving_out_each_cluster_with_dummies(cluster, controls):
    feed = make_feed(45, 200, max_age=2, n_bins=1, post_shock=0.4, size_spread=0.5, random_state=0)
    frame = feed.frame.assign(week=feed.frame["day"] // 7).sample(frac=1, random_state=0)
    frame = frame.rename(columns={"post": "item", "page": "brand"})  # names that set no default
    model = SelectionCorrectedEngagement(
        impressions="shown_0",
        content=feed.content,
        controls=controls,
        cluster=cluster,
        exposure="observed",
    )
    clusters = np.arange(len(frame)) if cluster is None else frame[cluster].to_numpy()
    expected = one_step_jackknife(frame, feed.content, controls, clusters)
    assert_allclose(model.fit(frame, frame["likes"]).summary()["std_err"], expected, rtol=1e-4)


@pytest.mark.parametrize("dispersion", [0.0, 0.1])
def test_with_several_bins_errors_are_close_to_refitting_without_each_page(dispersion):
    feed = make_feed(50, 1500, max_age=2, n_bins=3, size_spread=0.5, post_shock=0.3, random_state=0)
    frame, model = feed.frame, engagement_model(feed, exposure="observed", dispersion=dispersion)
    summary = model.fit(frame, frame["likes"]).summary()
    shifts = [
        model.fit(frame, frame["likes"], frame["page"] != page).coef_ - summary["coef"]
        for page in range(50)
    ]
    assert_allclose(summary["std_err"], np.sqrt(np.square(shifts).sum(axis=0) * 49 / 50), rtol=0.03)


@pytest.mark.parametrize(
    ("n_pages", "same_as"),
    [(20, {"cluster": "page"}), (19, {"cluster": "post", "controls": "page"})],
)
def test_default_clusters_and_controls_follow_the_number_of_pages(n_pages, same_as):
    feed = make_feed(n_pages, 300, max_age=2, n_bins=2, page_appeal=0.5, random_state=0)
    default, explicit = (
        engagement_model(feed, **params).fit(feed.frame, feed.frame["likes"])
        for params in ({}, same_as)
    )
    pd.testing.assert_frame_equal(default.summary(), explicit.summary())


@pytest.mark.parametrize("cluster", ["page", "post"])
def test_a_term_that_rests_on_one_cluster_has_an_infinite_error(feed, cluster):
    frame = feed.frame.assign(once=feed.frame["post"] == 7)
    model = engagement_model(feed, content=[*feed.content, "once"], cluster=cluster)
    summary = model.fit(frame, frame["likes"]).summary()
    assert summary.index[np.isinf(summary["std_err"])].tolist() == ["once"]
    assert summary.loc["once", "p_value"] == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("controls", [None, ["page", "week"]])
def test_no_route_gives_a_finite_error_to_a_term_that_rests_on_one_page(controls):
    feed = make_feed(50, 600, max_age=2, n_bins=2, post_shock=0.4, random_state=0)
    frame = feed.frame.assign(
        week=feed.frame["day"] // 5, once=feed.frame.eval("page == 0 and post % 2 == 0")
    )
    cases = [
        (engagement_model(feed, content=["humor", "once"], controls=controls), frame["likes"]),
        (reach_model(feed, audience=None, covariates="once"), frame["shown_0"]),
    ]
    for model, y in cases:
        for result in (
            model.fit(frame, y),
            bootstrap(model, frame, y, n_resamples=10, random_state=0),
        ):
            assert result.summary().query("std_err == inf").index.tolist() == ["once"]


def test_a_control_called_page_is_the_page_without_a_first_stage(feed):
    model = engagement_model(
        feed, first_stage=None, post=None, exposure="observed", controls="page"
    )
    model.fit(feed.frame, feed.frame["likes"])
    assert (model.clustered_by_, model.n_clusters_) == ("page", 24)
