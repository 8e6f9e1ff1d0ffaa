"""The herding models side by side."""

from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from skherd._base.checks import warn
from skherd._base.groups import compact
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, Seed, TableLike
from skherd._tables.terms import Term, level_names
from skherd.herding.counts import count_agreeing, find_visible
from skherd.herding.covariates import RateDesign, build_design
from skherd.herding.model import MODELS, States, collapse, is_one_urn_each
from skherd.herding.permutation import herding_test
from skherd.herding.search import Guess, Search
from skherd.herding.solver import solve
from skherd.herding.threads import LogArguments, read_threads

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
    read = read_threads(LogArguments(choices, group, time, baseline, person), numeric=False)
    log, classes = read.log, read.classes
    level, levels = compact(read.baseline, read.baseline.max() + 1)
    roles = {"group": log.group, "time": log.time, "baseline": level, "person": log.person}
    options = {"n_resamples": n_resamples, "n_jobs": n_jobs, "random_state": random_state}
    test = herding_test(log.choice, window=window, **cast(dict, roles | options))

    own, totals = count_agreeing(log, window)
    terms = [Term("baseline", level, levels)] if len(levels) > 1 else []
    design, pattern = build_design(terms, log.choice, own, totals, None, len(classes))
    # Each thread's last fifth is held out, but never its first event or part of a tie.
    last = np.bincount(log.group)[log.group] - 1
    is_late = find_visible(log, None).size >= np.maximum(_TRAINING_SHARE * last, 1)

    fits: dict[str, list[float]] = {}
    for model in MODELS:
        states, state_of_row = collapse(model, log.choice, own, totals, pattern)
        states = states._replace(weight=np.bincount(state_of_row).astype(float))
        # In single threads, the global model is the random one with another shape of taste.
        if model == "global" and is_one_urn_each(states, design, True):
            fits[model] = fits["random"]
        else:
            fits[model] = _figures(states, design, model, state_of_row[is_late])
    names = ["history_weight", "epsilon_sum", *level_names("base_rate", classes), "log_likelihood"]
    table = pd.DataFrame(fits, [*names, "held_out_score"]).T.rename_axis("model")
    n_parameters = len(classes) - 1 + len(terms) + (table.index != "random")
    for i, (name, price) in enumerate({"aic": 2, "bic": np.log(len(level))}.items()):
        table.insert(len(names) + i, name, price * n_parameters - 2 * table["log_likelihood"])
    return table.assign(p_value=test.pvalue).sort_values("aic", kind="stable")


def _figures(states: States, design: RateDesign, model: str, held_out: Array) -> list[float]:
    """Fit a model. Its last figure is the mean log chance of some events, at a fit to the rest."""

    def fit(weight: Array) -> tuple[Search, Guess]:
        search, best, _ = solve(states._replace(weight=weight), design, model, "per_class", None)
        if not best.converged:
            message = f"The fit of the {model} model did not converge. Merge rare classes."
            warn(message, ConvergenceWarning)
        return search, best

    (whole, best), score = fit(states.weight), np.nan
    if len(held_out):
        rest, at = fit(states.weight - np.bincount(held_out, minlength=len(states.weight)))
        gain = whole.likelihood.slopes(rest.parameters(at)).value - rest.log_likelihood(at)
        score = gain / len(held_out)
    strength = whole.parameters(best).strength
    figures = [whole.history_weight(best), 1 / strength if strength else np.inf]
    return [*figures, *whole.base_rates(best), whole.log_likelihood(best), score]
