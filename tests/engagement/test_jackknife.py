import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from skherd import SelectionCorrectedEngagement
from skherd.datasets import make_feed
from tests.support import engagement_model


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


@pytest.mark.parametrize("cluster", [None, "post", "page"])
@pytest.mark.parametrize("controls", [[], ["age"], ["page"], ["age", "week"]])
def test_errors_equal_leaving_out_each_cluster_with_dummies(cluster, controls):
    feed = make_feed(45, 200, max_age=2, n_bins=1, post_shock=0.4, size_spread=0.5, random_state=0)
    frame = feed.frame.assign(week=feed.frame["day"] // 7).sample(frac=1, random_state=0)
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
