import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import minimize_scalar

from tests.benchmarks.timing import CORES, timed


def count_and_fit(log):
    """Fit the local model's shared epsilon to a log that is in time order, without ties."""

    def fit():
        total = log.groupby("thread", sort=False).cumcount().to_numpy()
        own = log.groupby(["thread", "choice"], sort=False).cumcount().to_numpy()
        share, n_classes = own[total > 0] / total[total > 0], log["choice"].nunique()

        def loss(x):
            return len(share) * np.log1p(n_classes * np.exp(x)) - np.log(np.exp(x) + share).sum()

        return np.exp(minimize_scalar(loss, bounds=(-10, 10), method="bounded").x)

    return timed(fit)


def permutation_test(log, n_resamples):
    """Permute choices within each question. Return the statistic and its null distribution."""

    def test():
        codes = log.assign(
            choice=log["choice"].factorize()[0], question=log["question"].factorize()[0]
        )
        total = codes.groupby("thread", sort=False).cumcount().to_numpy()
        rates = (
            codes.groupby("question")["choice"].value_counts(normalize=True).unstack().to_numpy()
        )
        strata = list(codes.groupby("question").indices.values())
        question, observed = codes["question"].to_numpy(), codes["choice"].to_numpy()

        def statistic(choice):
            own = codes.groupby(["thread", choice], sort=False).cumcount().to_numpy()
            return np.sum(own / total.clip(1) / rates[question, choice]) - np.count_nonzero(total)

        def permuted(seed):
            rng, choice = np.random.default_rng(seed), observed.copy()
            for rows in strata:
                choice[rows] = rng.permutation(observed[rows])
            return statistic(choice)

        return statistic(observed), np.array(
            Parallel(CORES)(map(delayed(permuted), range(n_resamples)))
        )

    return timed(test)
