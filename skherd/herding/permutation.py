"""The permutation test for herding."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skherd._fitting import check_number
from skherd._groups import dot, is_sorted, ratio, stable_order, unsort
from skherd._typing import Array, Seed
from skherd.herding.counts import Log, Packing, count_alike, find_visible, sort_log
from skherd.herding.logs import read_arguments
from skherd.resampling.replicates import run_replicates


@dataclass(frozen=True, eq=False)
class HerdingTestResult:
    """What `herding_test` returns.

    Attributes
    ----------
    statistic : float
        How much more often events agree with earlier ones than their baseline explains.
    pvalue : float
        The share of permutations, the observed order included, with a statistic as large.
    null_distribution : ndarray of shape (n_resamples,)
        The statistic of each permutation.
    """

    statistic: float
    pvalue: float
    null_distribution: Array = field(repr=False)


def herding_test(
    choices: Any,
    *,
    group: Any = None,
    time: Any = None,
    baseline: Any = None,
    window: int | None = None,
    n_resamples: int = 999,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> HerdingTestResult:
    """Test whether events follow earlier ones, by permuting choices within each baseline.

    Global herding shows only across groups that share a baseline: within one thread it cannot be
    told from a fixed preference. Drift in time looks like local herding, unless the baseline
    includes the period.

    Parameters
    ----------
    choices : array-like of shape (n_events,)
        What each event chose. A blank counts for nobody.
    group : array-like of shape (n_events,), optional
        The thread, within which events see each other. By default there is one.
    time : array-like of shape (n_events,), optional
        Numbers or datetimes. Tied events do not see each other. By default, row order is time.
    baseline : array-like of shape (n_events,), table or 0, optional
        Equal for events that would choose alike if nobody saw anybody. A table stands for the
        combinations of its columns, and 0 for one baseline that all share. By default, each group
        is its own.
    window : int, optional
        Let each event see only the last so many.
    n_resamples : int, default=999
        The number of permutations.
    n_jobs : int, optional
        The number of threads, or of workers on a joblib backend that is set.
    random_state : int, Generator or RandomState, optional
        One seed gives the same result for every ``n_jobs``.

    Returns
    -------
    HerdingTestResult
        With ``statistic`` and ``pvalue``.

    Examples
    --------
    >>> herding_test(list("aaaaaaaaaabbbbbbbbbb"), window=1, random_state=0).pvalue
    0.001
    """
    log, classes, baselines = read_arguments(choices, group, time, baseline)
    return permute_log(log, len(classes), baselines, window, n_resamples, n_jobs, random_state)


def permute_log(
    log: Log,
    n_classes: int,
    baseline: Array,
    window: int | None,
    n_resamples: int,
    n_jobs: int | None,
    random_state: Seed,
) -> HerdingTestResult:
    """Run the test on an encoded log."""
    check_number("window", window, minimum=1, integer=True, other=[None])
    check_number("n_resamples", n_resamples, minimum=1, integer=True)
    score = _Score(log, n_classes, baseline, window)
    if not score.n_informed:
        message = "No event has an earlier one in its group, so there is nothing to test."
        warnings.warn(f"{message} Pass the thread as group, not the event's id.", stacklevel=3)
    observed = score.of(score.choices)
    options: dict[str, Any] = {"n_jobs": n_jobs, "random_state": random_state, "prefer": "threads"}
    null = np.array(run_replicates(score, n_resamples, **options))
    # Equal statistics differ by rounding, as they are summed in different orders.
    as_large = np.count_nonzero(null >= observed - 1e-10 * len(log.choice))
    return HerdingTestResult(observed, float((1 + as_large) / (1 + n_resamples)), null)


class _Score:
    """The score statistic, with all that permutations leave unchanged worked out once."""

    def __init__(self, log: Log, n_classes: int, baseline: Array, window: int | None) -> None:
        # Sorting ties by baseline keeps the draws free of the caller's row order.
        rows = np.flatnonzero(log.choice >= 0)
        rows = rows if log.time is None else rows[stable_order(baseline[rows])]
        log = Log(log.choice[rows], log.group[rows], None if log.time is None else log.time[rows])
        order, log = sort_log(log, keep_ties=True)
        baseline = baseline[rows if order is None else rows[order]]
        self.choices = log.choice.astype(np.min_scalar_type(n_classes))
        self.visible, self.windowed = find_visible(log, window), window is not None
        self.n_classes, self.packing = n_classes, Packing.for_stretches(self.visible)
        seen = self.visible.count(lambda position: position)
        self.n_informed = np.count_nonzero(seen)

        self.offset = baseline * n_classes
        cells = self.offset + self.choices
        self.inverse_count = ratio(np.ones(1), np.bincount(cells))
        self.weight = ratio(np.bincount(baseline).take(baseline), seen)

        # One sort shuffles every baseline: each key is baseline, then random bits, then choice.
        choice_bits, baseline_bits = n_classes.bit_length(), int(baseline.max()).bit_length()
        sorted_baseline, sorted_choice = np.divmod(np.sort(cells), n_classes)
        self.keys = ((sorted_baseline << (63 - baseline_bits)) | sorted_choice).view(np.uint64)
        self.choice_mask = (1 << choice_bits) - 1
        self.random_mask = (1 << (63 - baseline_bits)) - 1 - self.choice_mask
        places = unsort(np.arange(len(rows)), stable_order(baseline))
        self.places = None if is_sorted(baseline) else places

    def of(self, choices: Array) -> float:
        alike = count_alike(choices, self.n_classes, self.visible, self.packing, self.windowed)
        terms = self.inverse_count.take(self.offset + choices)
        terms *= alike
        return float(dot(terms, self.weight) - self.n_informed)

    def __call__(self, rng: np.random.Generator) -> float:
        keys = rng.bit_generator.random_raw(len(self.keys))
        keys &= self.random_mask
        keys |= self.keys
        keys.sort()
        shuffled = keys.astype(self.choices.dtype) & self.choice_mask
        return self.of(shuffled if self.places is None else shuffled.take(self.places))
