import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from statsmodels.tools.numdiff import approx_hess

from skherd import EarlierChoices, HerdingClassifier
from skherd.datasets import make_threads
from tests.support import counted


def written_probabilities(model, epsilon, counts):
    total = counts.sum(axis=1, keepdims=True)
    weights = epsilon + (counts if model == "global" else counts / np.maximum(total, 1))
    return weights / weights.sum(axis=1, keepdims=True)


def written_log_likelihood(model, epsilon, seen, choice):
    chosen = pd.get_dummies(choice).to_numpy()
    return np.log(written_probabilities(model, epsilon, seen.to_numpy())[chosen]).sum()


@pytest.mark.parametrize("model", ["global", "local"])
@pytest.mark.parametrize("epsilon", [0.7, [0.2, 1.0, 3.0]])
def test_fixed_epsilon_gives_the_written_probabilities(log, model, epsilon):
    seen = counted(log)
    fitted = HerdingClassifier(model, epsilon=epsilon).fit(seen, log["choice"])
    assert_allclose(
        fitted.predict_proba(seen), written_probabilities(model, np.array(epsilon), seen.to_numpy())
    )
    assert fitted.log_likelihood_ == pytest.approx(
        written_log_likelihood(model, np.array(epsilon), seen, log["choice"])
    )
    assert fitted.score(seen, log["choice"]) == pytest.approx(fitted.log_likelihood_ / len(log))
    assert_allclose(np.exp(fitted.predict_log_proba(seen)), fitted.predict_proba(seen))


@pytest.mark.parametrize("model", ["global", "local"])
@pytest.mark.parametrize(("epsilon", "size"), [("shared", 1), ("per_class", 3)])
def test_estimated_epsilon_equals_a_generic_optimiser(log, model, epsilon, size):
    seen = counted(log)
    best = minimize(
        lambda x: -written_log_likelihood(model, np.exp(x), seen, log["choice"]), np.zeros(size)
    )
    fitted = HerdingClassifier(model, epsilon=epsilon).fit(seen, log["choice"])
    assert_allclose(fitted.epsilon_, np.broadcast_to(np.exp(best.x), 3), rtol=1e-4)
    assert fitted.log_likelihood_ == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize("model", ["global", "local"])
def test_no_herding_is_an_ordinary_result_equal_to_the_random_model(model):
    log = pd.DataFrame({"choice": list("aab" * 40), "thread": 0, "time": range(120)})
    seen = counted(log)
    fitted, random = (HerdingClassifier(m).fit(seen, log["choice"]) for m in (model, "random"))
    assert fitted.history_weight_ == 0
    assert np.isinf(fitted.epsilon_).all()
    assert_allclose(fitted.predict_proba(seen), random.predict_proba(seen), rtol=1e-6)
    row = fitted.summary().loc["history_weight"]
    assert row["ci_low"] == 0 < row["ci_high"]
    assert np.isnan(row["p_value"])


def test_unanimous_threads_keep_scores_finite():
    log = pd.DataFrame(
        {
            "thread": np.repeat(range(10), 5),
            "time": range(50),
            "choice": np.repeat(list("ab" * 5), 5),
        }
    )
    fitted = HerdingClassifier().fit(counted(log), log["choice"])
    assert fitted.history_weight_ == pytest.approx(0.8, abs=1e-5)
    assert np.isfinite(fitted.score(counted(log), log["choice"].to_numpy()[::-1]))


@pytest.mark.parametrize("model", ["global", "local"])
def test_interval_ends_are_where_the_adjusted_profile_has_fallen_by_the_cutoff(log, model):
    seen, choice = counted(log), log["choice"]
    total = seen.sum(axis=1).to_numpy()
    pull = total if model == "global" else total > 0

    def adjusted(log_sum):
        def written(x):
            epsilon = np.exp(log_sum) * softmax(np.append(0, x))
            return written_log_likelihood(model, epsilon, seen, choice)

        best = minimize(lambda x: -written(x), np.zeros(2))
        return -best.fun - np.linalg.slogdet(-approx_hess(best.x, written))[1] / 2

    fitted = HerdingClassifier(model).fit(seen, choice)
    peak = -minimize_scalar(
        lambda x: -adjusted(x), np.log(fitted.epsilon_.sum()) + np.r_[0, 0.1], tol=1e-3
    ).fun
    for end in fitted.summary().loc["history_weight", ["ci_low", "ci_high"]]:
        log_sum = brentq(lambda x, end=end: np.mean(pull / (pull + np.exp(x))) - end, -9, 9)
        assert 2 * (peak - adjusted(log_sum)) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=3e-3)


def multinomial_logit(log, design):
    design = sm.add_constant(design)
    peer = sm.MNLogit(log["choice"].astype("category").cat.codes, design).fit(disp=False)
    slopes = (part.iloc[1:].to_numpy().ravel() for part in (peer.params, peer.bse))
    return peer.predict(design), *slopes


def test_random_model_with_numbers_equals_multinomial_logit(log):
    log = log.assign(first=log["question"] == "q0")
    seen = counted(log, keep=["first", "time"])
    fitted = HerdingClassifier("random", covariates=["first", "time"]).fit(seen, log["choice"])
    chances, coef, std_err = multinomial_logit(log, log[["first", "time"]].astype(float))
    assert_allclose(fitted.predict_proba(seen), chances, atol=1e-4)
    effects = fitted.summary().iloc[4:]
    assert effects.index[:2].tolist() == ["first:option_1", "first:option_2"]
    assert_allclose(effects["coef"], coef, atol=1e-3)
    assert_allclose(effects["std_err"], std_err, rtol=1e-3)


def test_random_effects_of_large_levels_approach_multinomial_logit():
    rng = np.random.default_rng(0)
    question, sex = rng.integers(3, size=30_000), rng.integers(2, size=30_000)
    x = rng.normal(size=30_000) + question
    logits = (
        rng.normal(size=(3, 3))[question] + np.outer(x, [0, 0.5, -0.3]) + np.outer(sex, [0, -1, 1])
    )
    log = pd.DataFrame({"question": question, "sex": sex}, dtype="category").assign(
        x=x, choice=(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    )
    roles = ["question", "sex", "x"]
    seen = EarlierChoices("choice", keep=roles).fit_transform(log)
    fitted = HerdingClassifier("random", covariates=roles).fit(seen, log["choice"])
    design = pd.get_dummies(log[roles], drop_first=True, dtype=float).iloc[:, [1, 2, 3, 0]]
    chances, coef, std_err = multinomial_logit(log, design)
    assert_allclose(fitted.predict_proba(seen), chances, atol=0.01)
    effects = fitted.summary().iloc[4:]
    assert effects.index[[0, 4, 7]].tolist() == ["question[1]:1", "sex[1]:1", "x:2"]
    assert (np.abs(effects["coef"] - coef) < std_err / 2).all()
    assert_allclose(effects["std_err"], std_err, rtol=0.1)


@pytest.mark.parametrize("copying", [0.0, 0.35])
def test_the_question_as_a_covariate_leaves_only_real_copying(copying):
    threads = make_threads(2000, 30, copying=copying, n_questions=20, random_state=0)
    seen, choice = counted(threads.frame, keep="question"), threads.frame["choice"]
    naive = HerdingClassifier().fit(seen.drop(columns="question"), choice)
    fitted = HerdingClassifier(covariates="question").fit(seen, choice)
    assert naive.history_weight_ > threads.history_weight + 0.2
    assert fitted.history_weight_ == pytest.approx(threads.history_weight, abs=0.025)


@pytest.mark.parametrize("cv", [GroupKFold(3), TimeSeriesSplit(3)])
def test_a_search_finds_the_true_window(cv):
    log = make_threads(300, 40, copying=0.6, window=5, random_state=0).frame
    pipeline = make_pipeline(
        EarlierChoices("choice", time="time", group="thread"), HerdingClassifier()
    )
    search = GridSearchCV(
        pipeline, {"earlierchoices__window": [1, 2, 3, 4, 5, 6, 8, 12, None]}, cv=cv
    )
    search.fit(log, log["choice"], groups=log["thread"] if isinstance(cv, GroupKFold) else None)
    assert search.best_params_ == {"earlierchoices__window": 5}


@pytest.mark.parametrize("labels", [["a", "b", "c"], [10, 2, 33]])
def test_a_class_missing_from_a_fold_scores_finitely(labels):
    choice = pd.Series([labels[0], labels[1], labels[0]] * 20 + [labels[2]], name="choice")
    seen = EarlierChoices("choice").fit_transform(choice.to_frame())
    fitted = HerdingClassifier().fit(seen[:-1], choice[:-1])
    assert fitted.classes_.tolist() == sorted(labels)
    assert -12 < fitted.score(seen[-1:], choice[-1:]) < -4


def test_a_class_missing_from_a_pipelines_fold_scores_finitely(log):
    log = log.assign(choice=log["choice"].mask(log.index == 100, "rare"))
    pipeline = make_pipeline(
        EarlierChoices("choice", time="time", group="thread"), HerdingClassifier()
    )
    with pytest.warns(UserWarning, match="'choice' has a choice that fit never saw, 'rare'"):
        scores = cross_val_score(
            pipeline, log, log["choice"], groups=log["thread"], cv=GroupKFold(3)
        )
    assert np.isfinite(scores).all()


def test_frames_match_by_name_and_arrays_by_classes(log):
    seen, choice = counted(log), log["choice"]
    expected = HerdingClassifier().fit(seen, choice).predict_proba(seen)
    turned = seen.iloc[:, ::-1]
    assert_allclose(HerdingClassifier().fit(turned, choice).predict_proba(turned), expected)
    by_classes = HerdingClassifier(classes=turned.columns).fit(turned.to_numpy(), choice)
    assert_allclose(by_classes.predict_proba(turned.to_numpy()), expected, rtol=1e-5)
    fixed = HerdingClassifier(classes=turned.columns, epsilon=[3, 2, 1]).fit(turned, choice)
    assert (fixed.classes_.tolist(), fixed.epsilon_.tolist()) == (seen.columns.tolist(), [1, 2, 3])


def test_continuing_a_global_thread_follows_the_polya_urn():
    seen = pd.DataFrame({"a": [0, 1], "b": [0, 0]})
    fitted = HerdingClassifier("global", epsilon=[2.0, 1.0]).fit(seen, ["a", "b"])
    ends = fitted.simulate({"b": 4, "a": 6}, 100, n_threads=20_000, random_state=0)
    assert (ends.sum(axis=1) == 110).all()
    exact = stats.betabinom(100, 2 + 6, 1 + 4).cdf(np.arange(101))
    drawn = np.cumsum(np.bincount(ends["a"].astype(int) - 6, minlength=101)) / len(ends)
    assert np.abs(drawn - exact).max() < 1.95 / np.sqrt(len(ends))  # Kolmogorov's 0.1% point


def test_continuing_a_local_thread_matches_the_exact_recursion():
    fitted = HerdingClassifier(epsilon=[0.1, 0.3]).fit(np.array([[0, 0], [1, 0]]), ["a", "b"])
    chances = {3: 1.0}
    for total in range(4, 34):
        following = dict.fromkeys(range(3, total + 1), 0.0)
        for count, chance in chances.items():
            p = (0.1 + count / total) / 1.4
            following[count + 1] += chance * p
            following[count] += chance * (1 - p)
        chances = following
    ends = fitted.simulate([[3, 1]], 30, n_threads=20_000, random_state=0)
    exact = sum(chance for count, chance in chances.items() if count > 17)
    assert (ends["a"] > ends["b"]).mean() == pytest.approx(
        exact, abs=3.3 * 0.5 / np.sqrt(len(ends))
    )


def test_continuing_with_a_window_forgets_the_counts_given():
    fitted = HerdingClassifier(epsilon=[0.1, 0.1]).fit(np.array([[0, 0], [1, 0]]), ["a", "b"])
    means = []  # the model is linear, so its mean follows from the means before it
    for event in range(30):
        means.append((0.1 + (sum(means[-3:]) + max(3 - event, 0)) / 3) / 1.2)
    ends = fitted.simulate([[3, 0]], 30, window=3, n_threads=10_000, random_state=0)
    assert ends["a"].mean() == pytest.approx(3 + sum(means), abs=3.3 * ends["a"].sem())
    assert (ends.sum(axis=1) == 33).all()


def test_predict_and_score_hold_only_blocks_of_the_chances():
    n_rows, n_classes = 200_000, 400
    model = HerdingClassifier().fit(np.eye(n_classes), np.arange(n_classes))
    choice = np.arange(n_rows) % n_classes
    counts = sparse.csc_array((np.ones(n_rows), (np.arange(n_rows), choice)))
    tracemalloc.start()
    predicted, score = model.predict(counts), model.score(counts, choice)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(predicted, choice)
    assert score == pytest.approx(0, abs=1e-3)
    assert peak < 8 * n_rows * n_classes / 2
