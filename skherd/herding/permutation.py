"""The permutation test for herding."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skherd._base.checks import check_number, check_option
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, Seed
from skherd.herding.agreement import Agreement
from skherd.herding.threads import LogArguments, read_threads, warn_of_lone_events
from skherd.resampling.replicates import run_replicates

# In standard deviations. Agreement finds more kinds of copying, so it gets most of the 5%.
_MAJORITY_HANDICAP = 0.4
# Those who follow the majority also agree, about a third as clearly. Counting that in sharpens the
# second criterion, and makes the two overlap more, so that each costs the other less.
_AGREEMENT_OF_FOLLOWERS = 1 / 3


@dataclass(frozen=True, eq=False, repr=False)
class HerdingTestResult:
    """What `herding_test` returns.

    Attributes
    ----------
    statistic : float
        How much more often events agree with earlier ones than their baseline, and the trends that
        threads share, explain.
    pvalue : float
        The share of permutations, the observed order included, that are as extreme in agreement or
        in following the majority.
    null_distribution : ndarray of shape (n_resamples,)
        The statistic of each permutation.
    null_mean, null_std : float
        Their mean and standard deviation: where the statistic lies if nobody copies.
    majority_z : float
        How much more often events side with the leading choice than in the permutations, in
        standard deviations. It is NaN if no permutation changes that.
    """

    statistic: float
    pvalue: float
    null_distribution: Array
    null_mean: float
    null_std: float
    majority_z: float

    def __repr__(self) -> str:
        shown = ["statistic", "null_mean", "null_std", "majority_z", "pvalue"]
        figures = ", ".join(f"{name}={getattr(self, name):.4g}" for name in shown)
        return f"HerdingTestResult({figures})"


@single_threaded_blas()
def herding_test(
    choices: ArrayLike,
    *,
    group: ArrayLike | None = None,
    time: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    window: int | None = None,
    person: ArrayLike | None = None,
    numeric: bool = False,
    n_resamples: int = 999,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> HerdingTestResult:
    """Test whether events follow earlier ones, by permuting choices within each baseline.

    It looks for agreement with earlier events and for following the majority. A trend that threads
    share, along the thread or in the calendar, is removed first. Drift in a single thread looks
    like copying, unless the baseline includes the period. Global herding shows only across threads
    that share a baseline: within one it cannot be told from a fixed preference.

    Parameters
    ----------
    choices : array-like of shape (n_events,)
        What each event chose. A blank counts for nobody.
    group : array-like of shape (n_events,) or table, optional
        The thread, within which events see each other. By default there is one.
    time : array-like of shape (n_events,), optional
        Numbers or datetimes. Tied events do not see each other. By default, row order is time.
    baseline : array-like of shape (n_events,), table or 0, optional
        Equal for events that would choose alike if nobody saw anybody. A table stands for the
        combinations of its columns, and 0 for one baseline that all share. By default, each group
        is its own.
    window : int, optional
        Let each event see only the last so many.
    person : array-like of shape (n_events,), optional
        Who chose. Only each person's first event in a thread then counts, less their leniency in
        other threads. A blank is a stranger.
    numeric : bool, default=False
        Whether choices are numbers, such as stars or guesses, and not labels.
    n_resamples : int, default=999
        The number of permutations.
    n_jobs : int, optional
        The number of threads, or of workers on a joblib backend that is set.
    random_state : int, Generator or RandomState, optional
        One seed gives the same result for every ``n_jobs``.

    Returns
    -------
    HerdingTestResult
        With ``pvalue``, and ``statistic`` beside ``null_mean`` and ``null_std``.

    See Also
    --------
    measure_herding : How much people copy.

    Examples
    --------
    >>> herding_test(list("aaaaaaaaaabbbbbbbbbb"), window=1, random_state=0).pvalue
    0.001
    """
    check_option("numeric", numeric, [False, True])
    check_number("window", window, minimum=1, integer=True, other=[None])
    check_number("n_resamples", n_resamples, minimum=1, integer=True)
    read = read_threads(LogArguments(choices, group, time, baseline, person), numeric)
    statistics = Agreement(read, numeric, window)
    if not statistics.n_informed:
        warn_of_lone_events()
    null = run_replicates(
        statistics, n_resamples, n_jobs=n_jobs, random_state=random_state, prefer="threads"
    )
    *observed, widening, doubt = statistics.observed()
    agreement, majority = np.array([observed, *null]).T
    agreement[1:] += (widening - 1) * (agreement[1:] - agreement[1:].mean())
    majority[0] -= np.clip(majority[0] - majority[1:].mean(), -doubt, doubt)
    # Equal statistics differ by rounding, as they are summed in different orders.
    rounding = 1e-10 * read.n_rows
    extreme = _z_scores(agreement, rounding)
    if majority.std() > rounding:
        following = _z_scores(majority, rounding) + _AGREEMENT_OF_FOLLOWERS * extreme
        following = _z_scores(following, rounding=0) - _MAJORITY_HANDICAP
        extreme = np.maximum(extreme, following) if extreme.any() else following
    spread = majority[1:].std()
    majority_z = (majority[0] - majority[1:].mean()) / spread if spread > rounding else np.nan
    return HerdingTestResult(
        statistic=float(agreement[0]),
        pvalue=float(np.mean(extreme >= extreme[0] - 1e-9)),
        null_distribution=agreement[1:],
        null_mean=float(agreement[1:].mean()),
        null_std=float(agreement[1:].std()),
        majority_z=float(majority_z),
    )


def _z_scores(draws: Array, rounding: float) -> Array:
    """Scale the observed order together with the others, which keeps the test exact."""
    return (draws - draws.mean()) / (draws.std() if draws.std() > rounding else np.inf)
