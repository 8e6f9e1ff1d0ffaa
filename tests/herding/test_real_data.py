import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from skherd import EarlierChoices, HerdingClassifier, herding_test


@pytest.mark.parametrize(
    ("coding", "model", "epsilon", "estimate", "log_likelihood"),
    [
        ("published", "random", "shared", 0.8799, -88.954),
        ("published", "global", "shared", 1.030, -93.924),
        ("published", "local", "shared", 0.0808, -88.303),
        ("published", "local", "per_class", (0.228, 0.0995), -88.219),
        ("true", "random", "shared", 0.9176, -158.853),
        ("true", "global", "shared", 0.5666, -162.263),
        ("true", "local", "shared", 0.0373, -160.152),
        ("true", "local", "per_class", (2.18, 0.224), -158.667),
    ],
)
def test_contest_figures(real, coding, model, epsilon, estimate, log_likelihood):
    contest = real("facebook_contest", coding=coding)
    fitted = HerdingClassifier(model, epsilon=epsilon).fit(contest.counts, contest.target)
    assert_allclose(
        fitted.base_rates_[0] if model == "random" else fitted.epsilon_, estimate, atol=0.005
    )
    base = np.log(10) if coding == "published" else 1
    assert fitted.log_likelihood_ / base == pytest.approx(log_likelihood, abs=0.005)


def test_contest_codings(real):
    true, published = real("facebook_contest"), real("facebook_contest", coding="published")
    assert [(data.target == "five").sum() for data in (true, published)] == [512, 491]
    assert_array_equal(EarlierChoices("answer", time="time").fit_transform(true.frame), true.counts)


@pytest.mark.parametrize(
    ("model", "grid", "best"),
    [("global", np.arange(90, 120) / 100, 1.03), ("local", np.arange(65, 95) / 1000, 0.081)],
)
def test_a_grid_search_on_the_training_rows_lands_on_the_articles_epsilon(real, model, grid, best):
    contest, rows = real("facebook_contest", coding="published"), np.arange(558)
    search = GridSearchCV(HerdingClassifier(model), {"epsilon": grid}, cv=[(rows, rows)])
    assert search.fit(contest.counts, contest.target).best_params_["epsilon"] == best


def test_contest_with_the_last_five_comments(real):
    contest = real("facebook_contest")
    seen = EarlierChoices("answer", time="time", window=5).fit_transform(contest.frame)
    fitted = HerdingClassifier().fit(seen, contest.target)
    assert_allclose([*fitted.epsilon_, fitted.log_likelihood_], [3.02, 0.269, -155.809], atol=0.005)


@pytest.mark.parametrize(
    ("experiment", "n_downloads", "epsilon_sum", "herding", "random"),
    [(1, 6625, 869, -24654.5, -24710.2), (2, 8106, 208, -28063.4, -28632.7)],
)
def test_musiclab_fits(real, experiment, n_downloads, epsilon_sum, herding, random):
    social = real("musiclab", experiment=experiment).frame.query("world < 9")
    seen = EarlierChoices("song", group="world").fit_transform(social)
    assert seen.shape == (n_downloads, 48)
    fits = [HerdingClassifier(model).fit(seen, social["song"]) for model in ("global", "random")]
    assert fits[0].epsilon_.sum() == pytest.approx(epsilon_sum, abs=0.5)
    assert_allclose([fit.log_likelihood_ for fit in fits], [herding, random], atol=0.05)


@pytest.mark.parametrize(("experiment", "z", "floor"), [(1, 12, 0.8), (2, 45, 0.9)])
def test_musiclab_social_worlds_herd_and_the_independent_one_does_not(real, experiment, z, floor):
    frame = real("musiclab", experiment=experiment).frame
    social, alone = frame.query("world < 9"), frame.query("world == 9")
    result = herding_test(
        social["song"],
        group=social["world"],
        baseline=np.zeros(len(social)),
        n_resamples=499,
        random_state=0,
    )
    assert result.pvalue == 0.002
    # The reference figure removes no trend that the worlds share, so it is of the plain agreement.
    song, world = social["song"], social["world"]
    alike, seen = social.groupby([world, song]).cumcount(), social.groupby(world).cumcount()
    plain = (alike / seen / song.map(song.value_counts(normalize=True)) - 1).sum()
    assert result.statistic == pytest.approx(plain, rel=0.15)
    # The spread of 499 permutations is known to 3%, here and in the reference figure.
    assert (plain - result.null_mean) / result.null_std == pytest.approx(z, rel=0.15)
    for group in (None, alone["user"] % 4):
        result = herding_test(
            alone["song"], group=group, baseline=alone["world"], n_resamples=4999, random_state=0
        )
        assert np.mean(result.null_distribution >= result.statistic) > floor
        assert result.pvalue > 0.05
