"""The studies on few trials. Each bound is the target, widened by the trials' own noise."""

import numpy as np
import pytest

from tests.studies import coverage, herding, precision


def noise(share, n_trials):
    return 2.5 * np.sqrt(share * (1 - share) / n_trials)


@pytest.mark.parametrize("name", list(coverage.FEEDS)[:3])
def test_intervals_for_content_effects_cover(name):
    jackknife, resampled, _, _ = coverage.measure(name, 40, 40)
    assert min(jackknife, resampled) > 0.92 - noise(0.92, 4 * 40)


def test_the_two_standard_errors_agree_at_200_pages():
    assert coverage.measure("200 pages", 4, 100)[3] == pytest.approx(1, abs=0.15)


def test_dispersion_and_observed_exposure_each_cut_the_error():
    _, default, auto, observed = precision.measure("small shocks, very uneven pages", 50)
    assert auto[1] < 0.6 * default[1]
    assert observed[1] < 0.7 * auto[1]
    assert min(auto[2], observed[2]) > 0.92 - noise(0.92, 4 * 50)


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
