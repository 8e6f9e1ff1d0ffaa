"""How much people copy: a lower and an upper answer."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._columns.labels import Labels, read_labels
from skherd._columns.table import as_column, check_same_order
from skherd._fitting import check_number, check_option
from skherd._groups import ratio, stable_order
from skherd._summary import summary_table
from skherd._threads import single_threaded_blas
from skherd._typing import Array
from skherd.herding.counts import sort_log
from skherd.herding.inversion import Evidence
from skherd.herding.logs import read_arguments, warn_of_lone_events
from skherd.herding.moments import AcrossThreads, Events, Terms, WithinThreads

TERMS = ["at_least", "at_most"]
_UNKNOWN = [np.nan] * 5
_WITHOUT_EVIDENCE = {"at_least": _UNKNOWN, "at_most": [1.0, np.nan, 0.0, 1.0, np.nan]}


@single_threaded_blas()
def measure_herding(
    choices: ArrayLike,
    *,
    group: ArrayLike | None = None,
    time: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    window: int | None = None,
    person: ArrayLike | None = None,
    by: ArrayLike | None = None,
    numeric: bool = False,
) -> pd.DataFrame:
    """Estimate the chance that an event copies one of the earlier events that it sees.

    There are two answers. ``at_least`` uses the order of events within threads. It holds whatever
    tastes the threads have, but misses lock-in that no order reveals. ``at_most`` uses how far the
    threads of one baseline drift apart. It finds that lock-in too, but also counts any real
    difference between those threads as copying.

    Parameters
    ----------
    choices : array-like of shape (n_events,)
        What each event chose. A blank counts for nobody.
    group : array-like of shape (n_events,) or table, optional
        The thread, within which events see each other. By default there is one.
    time : array-like of shape (n_events,), optional
        Numbers or datetimes. Tied events do not see each other. By default, row order is time.
    baseline : array-like of shape (n_events,) or table, optional
        Equal for events that would choose alike if nobody saw anybody, such as the answers to one
        question. A table stands for the combinations of its columns. By default, all share one.
    window : int, optional
        Let each event see only the last so many.
    person : array-like of shape (n_events,), optional
        Who chose. People then do not see their own events, and their leniency in other threads is
        allowed for. Only a person's first event in a thread counts as a chance to copy, though
        others see all of them. A blank is a stranger.
    by : array-like of shape (n_events,), optional
        A condition, of threads or of events, to measure in each of its levels.
    numeric : bool, default=False
        Whether choices are numbers, such as stars or guesses, and not labels. The answer is then
        the weight that an event puts on the mean of what it sees.

    Returns
    -------
    DataFrame
        The rows ``at_least`` and ``at_most``, with ``coef``, ``std_err``, a 95% interval from
        ``ci_low`` to ``ci_high``, and the ``p_value`` of zero. Below zero, people avoid what they
        see. Data that rule out no chance give the interval from 0 to 1, and no ``std_err``.
        Without a thread of three events ``at_least`` is NaN, and without two threads in a
        baseline ``at_most`` is 1.

        With ``by``, both rows come for each level, and then for each later level less the first,
        under a label such as ``"b - a"``.

    See Also
    --------
    herding_test : Whether people copy at all.

    Examples
    --------
    >>> from skherd.datasets import make_threads
    >>> log = make_threads(2000, 30, copying=0.3, taste_spread=0.5, random_state=0).frame
    >>> measure_herding(log["choice"], group=log["thread"])["coef"].round(1).to_dict()
    {'at_least': 0.3, 'at_most': 0.6}
    """
    check_number("window", window, minimum=1, integer=True, other=[None])
    check_option("numeric", numeric, [False, True])
    check_same_order({"choices": choices, "group": group, "time": time, "by": by})
    log, classes, baselines = read_arguments(
        choices, group, time, 0 if baseline is None else baseline, person, numeric=numeric
    )
    column = None if by is None else as_column(by, "by", len(log.choice))
    conditions = Labels.single(len(log.choice)) if column is None else read_labels(column)

    rows = np.flatnonzero(log.choice >= 0)
    order, log = sort_log(log.take(rows))
    rows = rows if order is None else rows.take(order)
    values = classes if numeric else None
    events = Events(log, values, baselines.take(rows), conditions.codes.take(rows), window)
    if not len(events.rows):
        warn_of_lone_events(stacklevel=3)
    within = WithinThreads(events).terms() if len(events.rows) else None
    across = AcrossThreads(events).terms() if len(events.rows) else None
    n_levels = len(conditions.levels)
    evidence = {
        "at_least": _weigh(within, events, n_levels, [log.group]),
        "at_most": _weigh(across, events, n_levels, [log.group, events.baseline]),
    }

    table = [_share_row(term, evidence[term][k]) for k in range(n_levels) for term in TERMS]
    if column is None:
        return summary_table(np.array(table), pd.Index(TERMS, name="term"))
    table += [
        _difference_row(term, evidence[term][k], evidence[term][0])
        for k in range(1, n_levels)
        for term in TERMS
    ]
    first, *later = pd.Index(conditions.levels).tolist()
    labels = [first, *later, *(f"{level} - {first}" for level in later)]
    index = pd.MultiIndex(
        [pd.Index(labels, dtype=object), TERMS],
        np.divmod(np.arange(len(table)), len(TERMS)),
        names=[column.name, "term"],
    )
    return summary_table(np.array(table), index)


def _weigh(
    terms: Terms | None, events: Events, n_levels: int, nested: list[Array]
) -> list[Evidence | None]:
    """Return each condition's evidence, or ``None`` where what events saw does not vary."""
    if terms is None:
        return [None] * n_levels
    condition = events.condition.take(terms.rows)
    ends = np.cumsum(np.bincount(condition, minlength=n_levels))
    crossed = [] if events.log.person is None else [events.log.person]
    # A stratum's mean takes up one of its degrees of freedom.
    inflation = ratio(terms.strata.size, terms.strata.size - 1).take(terms.strata.of_event)
    evidence: list[Evidence | None] = []
    for part in np.split(stable_order(condition), ends[:-1]):
        rows, seen, leverage = (a.take(part) for a in (terms.rows, terms.seen, terms.leverage))
        if abs(seen.sum()) <= 1e-9 * np.sqrt(leverage.sum()):
            evidence.append(None)
            continue
        evidence.append(
            Evidence.from_terms(
                terms.outcome.take(part),
                seen,
                leverage,
                inflation.take(part),
                [cluster.take(rows) for cluster in nested],
                [cluster.take(rows) for cluster in crossed],
            )
        )
    return evidence


def _share_row(term: str, evidence: Evidence | None) -> list[float]:
    if evidence is None:
        return _WITHOUT_EVIDENCE[term]
    low, high = evidence.interval()
    if low <= 0 and high == 1:
        # A standard error describes only the neighbourhood of the estimate, and may look small.
        return [max(evidence.estimate, 0), np.nan, 0, 1, evidence.p_value]
    return [evidence.estimate, evidence.std_err, low, high, evidence.p_value]


def _difference_row(term: str, evidence: Evidence | None, first: Evidence | None) -> list[float]:
    if evidence is None or first is None:
        return _UNKNOWN
    (coef, error, *_), (base, base_error, *_) = _share_row(term, evidence), _share_row(term, first)
    difference = evidence.minus(first)
    low, high = difference.interval()
    return [
        np.clip(coef - base, low, high),
        np.hypot(error, base_error),
        low,
        high,
        difference.p_value,
    ]
