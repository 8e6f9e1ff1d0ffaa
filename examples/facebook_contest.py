"""The Facebook contest: the article's figures, why they change, and the verdict.

Data: Aleksejus Kononovicius, Physics of Risk (CC BY-NC 4.0).
"""

import numpy as np
import pandas as pd
from scipy.stats import zscore
from sklearn.model_selection import GridSearchCV

from skherd import HerdingClassifier, herding_test, measure_herding
from skherd.datasets import fetch_facebook_contest

MODELS = {
    "random": HerdingClassifier("random"),
    "global, shared": HerdingClassifier("global", epsilon="shared"),
    "local, shared": HerdingClassifier("local", epsilon="shared"),
    "local, per class": HerdingClassifier("local"),
}
for coding, base in [("published", 10), ("true", np.e)]:
    contest = fetch_facebook_contest(coding=coding)
    print(
        f"\nThe {coding} coding ({(contest.target == 'five').sum()} say five), in base {base:.3g}:"
    )
    for name, model in MODELS.items():
        model.fit(contest.counts, contest.target)
        estimate = model.base_rates_ if name == "random" else model.epsilon_
        print(f"  {name:17}{model.log_likelihood_ / np.log(base):9.3f} at {estimate.round(4)}")

print("""
The file holds running totals. Where two comments share a second, the first row rises by two and
the second by nothing. The article reads one answer per row and calls it "five" if that total rose,
so 21 tied answers of "five" become "other". That alone puts local herding above the random model.
""")

published, rows = fetch_facebook_contest(coding="published"), np.arange(558)
for name, grid in {"global": np.arange(80, 130) / 100, "local": np.arange(60, 110) / 1000}.items():
    search = GridSearchCV(HerdingClassifier(name), {"epsilon": grid.tolist()}, cv=[(rows, rows)])
    search.fit(published.counts, published.target)
    print(f"A grid search on the training rows, {name} model: {search.best_params_}")

log = fetch_facebook_contest().frame
print(
    "\nOne thread says little about the chance of copying, unless people read only a few comments:"
)
lower = {
    name: measure_herding(log["answer"], time=log["time"], window=window).loc["at_least"]
    for name, window in {"all comments": None, "the last five": 5}.items()
}
print(pd.DataFrame(lower).T[["coef", "ci_low", "ci_high"]].round(2))

WINDOWS = [1, 2, 3, 5, 10, 20, 50, None]


def p_values(baseline):
    """Test each window, and then the best agreement against the best of each permutation."""
    # One seed draws the same permutations for every window.
    tests = [
        herding_test(
            log["answer"],
            time=log["time"],
            baseline=baseline,
            window=window,
            n_resamples=4999,
            random_state=0,
        )
        for window in WINDOWS
    ]
    statistics = np.array([[test.statistic, *test.null_distribution] for test in tests])
    best = zscore(statistics, axis=1).max(axis=0)
    return [test.pvalue for test in tests] + [np.mean(best >= best[0])]


periods = {n: pd.qcut(log["time"], n, labels=False) for n in (1, 3, 5, 10)}
shares = (log["answer"] == "five").groupby(periods[5]).mean()
print(f"\nThe share of five drifts, by fifths of the thread: {shares.round(2).tolist()}")
index = pd.Index([*WINDOWS[:-1], "all", "any window"], name="window")
table = pd.DataFrame({f"{n} period{'s' * (n > 1)}": p_values(p) for n, p in periods.items()}, index)
print(f"\np-values for herding, with a baseline for each period:\n{table.round(3)}")

lowest = table.loc["any window"].iloc[1:].min()
verdict = "evidence" if lowest < 0.05 else "no evidence"
print(f"\nAllowing for drift and any window, there is {verdict} of herding (p >= {lowest:.2f}).")
print("One thread cannot rule it out either, and global herding cannot show in one thread at all.")
