"""The studies on few trials. Each bound is the target, widened by the trials' own noise."""

import os

import numpy as np
import pytest

from tests.studies import coverage, exports, feeds, herding, precision, ranking


def noise(share, n_trials):
    return 2.5 * np.sqrt(share * (1 - share) / n_trials)


@pytest.mark.parametrize("name", list(coverage.FEEDS)[:3])
def test_intervals_for_content_effects_cover(name):
    jackknife, resampled, _, _ = coverage.measure(name, 40, 40)
    assert min(jackknife, resampled) > 0.92 - noise(0.92, 4 * 40)


def test_the_two_standard_errors_agree_at_200_pages():
    assert coverage.measure("200 pages", 4, 100)[3] == pytest.approx(1, abs=0.15)


def test_dispersion_and_observed_exposure_each_cut_the_error():
    _, published, default, auto = precision.measure("small shocks, very uneven pages", 50)
    assert default[1] < published[1]
    assert auto[1] < 0.6 * default[1]
    assert min(default[2], auto[2]) > 0.92 - noise(0.92, 4 * 50)


@pytest.mark.parametrize(("n_pages", "viral"), [(1, False), (19, True), (20, False)])
def test_the_default_is_right_on_a_feed_that_steers_promotes_and_has_favourites(n_pages, viral):
    world = feeds.FEEDS["does all three"] | {"viral": viral, "n_posts": 1500}
    bias, *covered = feeds.measure_feed(n_pages, world, 80)
    assert abs(bias) < 0.02 + 2.5 * 0.06 / np.sqrt(80)  # a trial's error is at most 0.06
    assert min(covered) > 0.92 - noise(0.92, 80)


@pytest.mark.parametrize(("n_ads", "steering"), [(8, 0), (40, 1.5)])
def test_intervals_cover_where_mixes_barely_differ(n_ads, steering):
    assert feeds.measure_export(n_ads, steering, 0.2, 100) > 0.92 - noise(0.92, 100)


@pytest.mark.parametrize("params", [{"cluster": ["page", "week"]}, {"controls": "week"}])
def test_intervals_cover_under_fads(params):
    world = {"fads": 0.15, "n_posts": 1000}
    assert feeds.measure_feed(20, world, 60, **params)[1] > 0.92 - noise(0.92, 60)


@pytest.mark.skipif("SKHERD_DATA" not in os.environ, reason="needs the real exports")
def test_on_real_exports_the_error_is_under_half_of_the_pooled_fits():
    pooled, _, default = exports.geometric_mean(
        [exports.measure(name, 8) for name in exports.TASKS]
    )
    assert default < pooled / 2


@pytest.mark.parametrize("name", herding.NOBODY_COPIES)
def test_the_test_keeps_its_size(name):
    assert herding.size(name, 300) == pytest.approx(0.05, abs=noise(0.05, 300))


@pytest.mark.parametrize(("model", "copying"), [("local", 0.4), ("global", 0.1)])
def test_the_test_has_power(model, copying):
    assert herding.power(model, copying, "question", 30) > 0.8


def test_global_herding_does_not_show_within_single_threads():
    assert herding.power("global", 0.3, "thread", 300) == pytest.approx(0.05, abs=noise(0.05, 300))


@pytest.mark.parametrize("copying", [0, 0.3])
def test_the_classifiers_intervals_cover(copying):
    assert herding.coverage("local", copying, 200).min() > 0.95 - noise(0.95, 200)


@pytest.mark.parametrize("name", ["two-humped tastes", "one thread of 1,000, 10 classes"])
def test_the_classifiers_intervals_cover_where_threads_differ(name):
    assert herding.bias_and_coverage(name, 0.3, 10)[1] > 0.95 - noise(0.95, 10)


@pytest.mark.parametrize(
    ("name", "n_trials"), [("2 ads, one post each", 60), ("8 ads, 3 posts each", 25)]
)
def test_rankings_are_calibrated_and_beat_the_raw_rate(name, n_trials):
    world = ranking.PLAIN[name]
    claimed, real, _, covered, regret, raw_regret = ranking.measure(world, n_trials)
    assert abs(claimed - real) < 0.05 + noise(claimed, n_trials)
    assert covered > 0.92 - noise(0.92, n_trials * world["n_ads"])
    assert regret < raw_regret / 2


def test_intervals_for_100_ads_cover():
    assert ranking.measure(ranking.PLAIN["100 ads, one post each"], 8)[3] == pytest.approx(
        0.95, abs=0.03
    )


def test_upworthys_winners_deliver_what_they_claim(real):
    raw_claim, raw_delivery, claim, delivery = ranking.split_arms(real("upworthy").arms, 0)
    assert raw_claim - raw_delivery > 0.15
    assert claim == pytest.approx(delivery, abs=0.03)
