import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from skherd import SelectionCorrectedEngagement, bootstrap
from skherd.datasets import make_feed
from tests.studies import worlds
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


@pytest.mark.parametrize("cluster", [None, "post", "page"])
@pytest.mark.parametrize("controls", [[], ["age"], ["page"], ["age", "week"]])
def test_errors_equal_leaving_out_each_cluster_with_dummies(cluster, controls):
    feed = make_feed(45, 200, max_age=2, n_bins=1, post_shock=0.4, size_spread=0.5, random_state=0)
    frame = feed.frame.assign(week=feed.frame["day"] // 7).sample(frac=1, random_state=0)
    if cluster is None:  # or else the columns that group the rows would be found
        frame = frame[["shown_0", "likes", *feed.content, *controls]]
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


def test_large_clusters_may_each_hold_several_levels_of_a_wide_control():
    feed = make_feed(60, 2000, max_age=2, n_bins=1, post_shock=0.4, size_spread=0.5, random_state=0)
    frame = feed.frame.assign(owner=feed.frame["page"] % 12)
    model = SelectionCorrectedEngagement(
        impressions="shown_0", content=feed.content, controls="page", cluster="owner"
    )
    expected = one_step_jackknife(frame, feed.content, ["page"], frame["owner"].to_numpy())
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


@pytest.mark.parametrize(("n_pages", "cluster"), [(20, "page"), (19, "post")])
def test_the_page_is_a_control_whatever_the_clusters_are(n_pages, cluster):
    feed = make_feed(n_pages, 300, max_age=2, n_bins=2, page_appeal=0.5, random_state=0)
    default, explicit = (
        engagement_model(feed, **params).fit(feed.frame, feed.frame["likes"])
        for params in ({}, {"cluster": cluster, "controls": "page", "within_page": False})
    )
    pd.testing.assert_frame_equal(default.summary(), explicit.summary())


@pytest.mark.parametrize("cluster", ["page", "post"])
def test_a_term_that_rests_on_one_cluster_has_an_infinite_error(feed, cluster):
    frame = feed.frame.assign(once=feed.frame["post"] == 7)
    model = engagement_model(feed, content=[*feed.content, "once"], cluster=cluster)
    with pytest.warns(UserWarning, match=r"\['once'\] is infinite: it rests on at most one"):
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
            with pytest.warns(UserWarning, match="'once'.*infinite"):
                assert result.summary().query("std_err == inf").index.tolist() == ["once"]


def test_two_ways_of_clustering_add_up_as_cameron_gelbach_and_miller_say():
    posts, _ = worlds.feed(0, 30, fads=0.3, n_posts=600)
    posts = posts.assign(shown_0=posts.filter(like="shown").sum(axis=1))
    page, week, cell = (
        one_step_jackknife(posts, ["x"], [], codes.to_numpy())
        for codes in (posts["page"], posts["week"], 100 * posts["page"] + posts["week"])
    )
    model = SelectionCorrectedEngagement(
        impressions="shown_0", content="x", cluster=["page", "week"]
    )
    expected = max(page, week, np.sqrt(page**2 + week**2 - cell**2))
    assert_allclose(model.fit(posts, posts["likes"]).summary()["std_err"], expected, rtol=1e-4)
    assert model.n_clusters_ == 26


@pytest.mark.parametrize("name", ["Ad ID", "Nombre del anuncio", "z"])
@pytest.mark.parametrize("kind", [int, float, str])
def test_unnamed_posts_are_found_by_their_values(name, kind):
    rng, ad = np.random.default_rng(0), np.arange(60).repeat(10)
    clicks = rng.binomial(4000, 0.02 * rng.lognormal(0, 0.4, 60)[ad])
    daily = pd.DataFrame({"n": 4000, "x": ad % 2, name: ad.astype(kind)})
    model = SelectionCorrectedEngagement(impressions="n", content="x")
    with pytest.raises(ValueError, match=f"column '{name}' share their luck.*post="):
        model.fit(daily, clicks).summary()
    # A column of that name which groups nothing changes nothing.
    shuffled = daily.assign(**{name: rng.permutation(daily[name])})
    pd.testing.assert_frame_equal(
        model.fit(shuffled, clicks).summary(), model.fit(daily[["n", "x"]], clicks).summary()
    )
