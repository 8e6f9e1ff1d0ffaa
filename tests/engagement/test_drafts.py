"""Predictions for posts that have not been published."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.frozen import FrozenEstimator

from skherd import SelectionCorrectedEngagement
from tests.studies import drafts
from tests.support import engagement_model, reach_model


@pytest.mark.parametrize("name", drafts.WORLDS)
def test_intervals_cover_later_posts_and_new_pages(name):
    # Among many small pages, new ones are covered nearly 95% of the time: that takes more trials.
    for share in drafts.simulated(name, 60 if name.startswith("200 pages") else 15):
        assert np.isnan(share) or 0.85 < share < 0.95


def test_intervals_cover_later_posts_of_a_real_page(real):
    assert 0.85 < drafts.cosmetics_page(real("facebook_metrics").frame) < 0.95


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_without_luck_the_interval_is_poissons(level):
    posts = pd.DataFrame({"n": np.resize([20_000, 100_000], 20_000)})
    likes = np.random.default_rng(0).poisson(posts["n"] / 500)
    fitted = SelectionCorrectedEngagement(impressions="n").fit(posts, likes)
    bounds = fitted.predict_interval(posts[:2], level)
    exact = np.transpose(stats.poisson([40, 200]).interval(level))
    assert_allclose(bounds[["ci_low", "ci_high"]], exact, atol=2)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_a_draft_needs_only_the_columns_that_its_prediction_uses(feed, library):
    frame, y = feed.frame[:200], feed.frame[["likes", "comments"]][:200]
    fitted = engagement_model(feed, content="humor", post="post").fit(frame, y)
    columns = frame[["humor", "age", "type", *feed.audience, "page"]].assign(note="draft")
    table = library(columns.to_dict("list"))
    assert_allclose(fitted.predict(table), fitted.predict(frame))
    assert_allclose(
        fitted.predict_interval(table)["comments", "expected"], fitted.predict(frame)[:, 1]
    )
    with pytest.raises(ValueError, match=r"a prediction needs only \['type'\]"):
        fitted.predict(library(columns.drop(columns="type").to_dict("list")))


def test_a_frozen_first_stage_may_have_seen_a_wider_table(feed):
    frame, wider = feed.frame, feed.frame.add_prefix("old_").join(feed.frame)
    stage = FrozenEstimator(reach_model(feed).fit(wider, wider[feed.impressions]))
    fitted = engagement_model(feed, first_stage=stage).fit(frame, frame["likes"])
    unfrozen = engagement_model(feed).fit(frame, frame["likes"])
    assert_allclose(fitted.predict(frame.drop(columns=feed.impressions)), unfrozen.predict(frame))


def test_a_rate_without_impressions_is_at_the_usual_mix(feed):
    frame = feed.frame
    fitted = engagement_model(feed, first_stage=None).fit(frame, frame["likes"])
    usual = frame.assign(**frame[feed.impressions].sum())
    assert_allclose(fitted.predict_rate(frame[feed.content]), fitted.predict_rate(usual))


def test_a_level_in_percent_is_refused(feed):
    with pytest.raises(ValueError, match="level must be between 0 and 1, such as 0.9, not 90"):
        engagement_model(feed).fit(feed.frame, feed.frame["likes"]).predict_interval(feed.frame, 90)
