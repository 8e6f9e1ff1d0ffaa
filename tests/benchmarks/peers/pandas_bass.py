import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import digamma, gammaln

from tests.benchmarks.timing import timed

EDGES = np.r_[np.array([0, 5, 10, 15, 20, 30, 45, 60, 90, 120, 150]) / 60, 3:6, 6:12:2, 12:49:3]


def count(log, posted):
    hours = (log["time"] - log["thread"].map(posted)) / pd.Timedelta(hours=1)
    step = pd.cut(hours, EDGES, labels=False, include_lowest=True)
    index = pd.MultiIndex.from_product(
        [posted.index, range(len(EDGES) - 1)], names=["thread", "step"]
    )
    steps = log.groupby(["thread", step]).size().reindex(index, fill_value=0).reset_index(name="y")
    steps["width"], steps["middle"] = (
        np.diff(EDGES)[steps["step"]],
        ((EDGES[1:] + EDGES[:-1]) / 2)[steps["step"]],
    )
    steps["seen"] = steps.groupby("thread")["y"].cumsum() - steps["y"]
    ages = steps["y"] * steps["middle"]
    steps["recent"] = (
        (ages.groupby(steps["thread"]).cumsum() - ages) / EDGES[steps["step"]]
    ).fillna(0)
    start = steps["thread"].map(posted.dt.hour + posted.dt.minute / 60)
    return steps.assign(angle=(start + steps["middle"]) * np.pi / 12)


def count_and_fit(log, posted):
    """Fit the fading model to 48 hours, by L-BFGS with its gradient. Return each step's mean.

    It has one dispersion, takes the cycle at each step's middle, and gives no errors.
    """

    def fit():
        steps = count(log, posted)
        y, width, middle, seen, recent, angle = steps.to_numpy()[:, 2:].T.copy()
        log_age = np.log1p(12 * middle)
        hats = np.array([np.interp(log_age, range(8), knot) for knot in np.eye(8)])
        waves = np.array([wave(k * angle) for k in (1, 2) for wave in (np.cos, np.sin)])
        terms = np.array([np.ones(len(y)), recent, recent**2 / (recent + 5), seen])
        terms *= width / (middle + 1 / 12)

        def parts(x):
            return np.exp(x[:32].reshape(4, 8) @ hats + x[32:36] @ waves) * terms

        def loss(x):
            each, size = parts(x), np.exp(x[36])
            mean = each.sum(axis=0)
            share = np.log(size / (size + mean))
            value = (
                gammaln(y + size) - gammaln(size) + size * share + y * np.log(mean / (size + mean))
            )
            score = (y - mean) / (mean + mean**2 / size)
            by_size = digamma(y + size) - digamma(size) + share + (mean - y) / (size + mean)
            gradient = np.r_[
                (each * score @ hats.T).ravel(), waves @ (score * mean), size * by_size.sum()
            ]
            return -value.mean(), -gradient / len(y)

        best = minimize(
            loss,
            np.r_[np.zeros(8), np.full(24, -2), np.zeros(5)],
            jac=True,
            method="L-BFGS-B",
            tol=1e-7,
        )
        return parts(best.x).sum(axis=0)

    return timed(fit, repeats=1)
