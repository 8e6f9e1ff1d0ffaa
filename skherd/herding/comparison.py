"""The herding models side by side."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from skherd._columns.terms import Term, level_names
from skherd._threads import single_threaded_blas
from skherd._typing import Array, Seed
from skherd.herding.counts import count_earlier
from skherd.herding.covariates import Design, build_design
from skherd.herding.likelihood import MODELS, Likelihood, States, collapse, history_weight
from skherd.herding.logs import read_arguments
from skherd.herding.permutation import permute_log
from skherd.herding.solver import solve

_N_FOLDS = 5


@single_threaded_blas()
def compare_herding_models(
    choices: Any,
    *,
    group: Any = None,
    time: Any = None,
    baseline: Any = None,
    window: int | None = None,
    n_resamples: int = 999,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Fit the random, global and local models, and rank them beside the test for herding.

    Each model has an epsilon per class, and base rates of its own for each baseline. Where a
    baseline is a single thread, its base rates absorb herding: the history weight is then too
    low, often zero, while the test stays valid.

    Parameters
    ----------
    choices : array-like of shape (n_events,)
        What each event chose. A blank counts for nobody.
    group : array-like of shape (n_events,), optional
        The thread, as in `herding_test`.
    time : array-like of shape (n_events,), optional
        The time, as in `herding_test`.
    baseline : array-like of shape (n_events,), table or 0, optional
        Equal for events that share base rates, as in `herding_test`.
    window : int, optional
        Let each event see only the last so many.
    n_resamples : int, default=999
        The number of permutations in the test.
    n_jobs : int, optional
        The number of threads for the test.
    random_state : int, Generator or RandomState, optional
        The seed of the test.

    Returns
    -------
    DataFrame
        One row per model, lowest AIC first: ``history_weight``, ``epsilon_sum``, the mean base
        rates, ``log_likelihood``, ``aic``, ``bic``, ``held_out_score`` (the mean log-likelihood
        when every fifth event in time is held out in turn) and the test's ``p_value``, which is
        the same in each row.
    """
    log, classes, baselines = read_arguments(choices, group, time, baseline)
    n_classes = len(classes)
    test = permute_log(log, n_classes, baselines, window, n_resamples, n_jobs, random_state)

    times = np.arange(len(log.choice)) if log.time is None else log.time
    rows = np.lexsort([log.choice, baselines, times, log.group])
    rows = rows[log.choice[rows] >= 0]
    choice, counts = log.choice[rows], count_earlier(log, n_classes, window)
    own, totals = counts[choice, rows], counts.sum(axis=0)[rows]
    n_baselines = len(np.unique(baselines[rows]))
    terms = (
        [Term("baseline", baselines[rows], np.arange(baselines.max() + 1))]
        if n_baselines > 1
        else []
    )
    design, pattern = build_design(terms, [(0.0, 1.0)] * len(terms), len(rows))

    table = {}
    for model in MODELS:
        states, state_of_row = collapse(model, choice, own, totals, pattern)
        states = states._replace(weight=np.bincount(state_of_row).astype(float))
        problem, best = solve(states, design, n_classes, model, "per_class")
        strength = problem.strength(best.level)
        value = Likelihood(states, design.matrix)(best.coef, strength)[0]
        n_parameters = n_baselines * (n_classes - 1) + (model != "random")
        table[model] = {
            "history_weight": history_weight(states, strength),
            "epsilon_sum": 1 / strength if strength else np.inf,
            **dict(
                zip(level_names("base_rate", classes), problem.mean_rates(best.coef), strict=True)
            ),
            "log_likelihood": value,
            "aic": 2 * n_parameters - 2 * value,
            "bic": np.log(len(rows)) * n_parameters - 2 * value,
            "held_out_score": _held_out_score(states, state_of_row, design, n_classes, model),
            "p_value": test.pvalue,
        }
    ranking = pd.DataFrame(table).T.rename_axis("model").sort_values("aic", kind="stable")
    if n_baselines > 1 and test.pvalue < 0.05 and ranking.index[0] == "random":
        warnings.warn(
            f"The test finds herding (p = {test.pvalue:.3g}), but the random model ranks first. "
            f"Base rates fitted to each of {n_baselines} baselines absorb herding, so trust the "
            "test. To measure herding, pass a baseline that several threads share, or a window.",
            stacklevel=2,
        )
    return ranking


def _held_out_score(
    states: States, state_of_row: Array, design: Design, n_classes: int, model: str
) -> float:
    if len(state_of_row) < _N_FOLDS:
        return np.nan
    total = 0.0
    for fold in range(_N_FOLDS):
        held_out = np.bincount(state_of_row[fold::_N_FOLDS], minlength=len(states.weight))
        training = states._replace(weight=states.weight - held_out)
        problem, best = solve(training, design, n_classes, model, "per_class")
        likelihood = Likelihood(states._replace(weight=held_out.astype(float)), design.matrix)
        total += likelihood(best.coef, problem.strength(best.level))[0]
    return total / len(state_of_row)
