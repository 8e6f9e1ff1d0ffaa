"""The herding models side by side."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from skherd._base.groups import compact
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, Seed, TableLike
from skherd._tables.terms import Term, level_names
from skherd.herding.counts import Log, count_agreeing
from skherd.herding.covariates import RateDesign, build_design
from skherd.herding.logs import read_arguments
from skherd.herding.model import MODELS, States, collapse, is_one_urn_each
from skherd.herding.permutation import permute_log
from skherd.herding.solver import Guess, Search, solve

_TRAINING_SHARE = 0.8


@single_threaded_blas()
def compare_herding_models(
    choices: ArrayLike,
    *,
    group: TableLike | None = None,
    time: ArrayLike | None = None,
    baseline: TableLike | int | None = None,
    window: int | None = None,
    person: ArrayLike | None = None,
    n_resamples: int = 999,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Fit the random, global and local models, and rank them beside the test for herding.

    Each model has an epsilon per class. Each baseline has a taste of its own, which is integrated
    out, as for a categorical covariate of `HerdingClassifier`. The ranking says which model
    predicts best. The evidence of copying is the test's p-value, and not a history weight.
    Where each baseline is one thread, global herding cannot be told from its taste, and gets none.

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
    person : array-like of shape (n_events,), optional
        Who acted. People do not see their own earlier events.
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
        of each thread's last fifth, from a fit to the rest) and the test's ``p_value``, which is
        the same in each row.
    """
    log, classes, baselines = read_arguments(choices, group, time, baseline, person)
    test = permute_log(log, len(classes), baselines, window, n_resamples, n_jobs, random_state)

    rows = np.flatnonzero(log.choice >= 0)
    log, (level, levels) = log.take(rows), compact(baselines[rows], baselines.max() + 1)
    own, totals = count_agreeing(log, window)
    terms = [Term("baseline", level, levels)] if len(levels) > 1 else []
    design, pattern = build_design(terms, log.choice, None, len(classes))
    is_late, names = _is_late(log), level_names("base_rate", classes)

    table = {}
    for model in MODELS:
        states, state_of_row = collapse(model, log.choice, own, totals, pattern)
        search, best = _fit(states, np.bincount(state_of_row), design, model)
        at, value = search.parameters(best), search.log_likelihood(best)
        n_parameters = len(classes) - 1 + len(terms) + (model != "random")
        table[model] = {
            "history_weight": search.states.history_weight(at.strength),
            "epsilon_sum": 1 / at.strength if at.strength else np.inf,
            **dict(zip(names, search.likelihood.rates(at).total / len(rows), strict=True)),
            "log_likelihood": value,
            "aic": 2 * n_parameters - 2 * value,
            "bic": np.log(len(rows)) * n_parameters - 2 * value,
            "held_out_score": _held_out_score(search, state_of_row[is_late], model),
            "p_value": test.pvalue,
        }
    return pd.DataFrame(table).T.rename_axis("model").sort_values("aic", kind="stable")


def _is_late(log: Log) -> Array:
    """Mark the last fifth of each thread, but never its first event or part of a tie."""
    earlier = count_agreeing(log._replace(person=None), None)[1]
    return earlier >= np.maximum(_TRAINING_SHARE * (np.bincount(log.group)[log.group] - 1), 1)


def _fit(states: States, weight: Array, design: RateDesign, model: str) -> tuple[Search, Guess]:
    weighted = states._replace(weight=weight.astype(float))
    # Within single threads, the global model differs from the random one in shape of taste alone.
    is_hidden = model == "global" and is_one_urn_each(weighted, design, True)
    search, best = solve(weighted, design, "random" if is_hidden else model, "per_class", None)
    if not best.converged:
        message = f"The fit of the {model} model did not converge. Merge rare classes."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return search, best


def _held_out_score(whole: Search, held_out: Array, model: str) -> float:
    """Return the mean log chance of some events given the rest, at a fit to the rest."""
    if not len(held_out):
        return np.nan
    states = whole.states
    weight = states.weight - np.bincount(held_out, minlength=len(states.weight))
    rest, best = _fit(states, weight, whole.design, model)
    gain = whole.likelihood.slopes(rest.parameters(best)).value - rest.log_likelihood(best)
    return gain / len(held_out)
