"""How much people copy: a lower and an upper answer."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._base.arrays import dot, ratio, sum_by
from skherd._base.checks import check_number, check_option
from skherd._base.groups import rows_by_code
from skherd._base.parts import Parts
from skherd._base.summary import summary_table
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array
from skherd.herding.events import Events
from skherd.herding.inversion import Evidence, MomentSums
from skherd.herding.moments import AcrossThreads, MomentTerms, WithinThreads
from skherd.herding.pooling import Pool, Tally, map_pooled
from skherd.herding.shared import Dates
from skherd.herding.threads import Coding, LogArguments, open_threads, warn_of_lone_events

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

    The columns may all come from one Dask frame, and ``group`` is then needed.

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
    given = LogArguments(choices, group, time, 0 if baseline is None else baseline, person, by)
    with open_threads(given, numeric) as threads:
        coding = Coding.of(threads, numeric)
        events = threads.map(lambda own: Events(own, coding, window) if len(own.baseline) else None)
        n_levels, has_time = len(coding.conditions), time is not None
        dates: Parts[Dates | None] = threads.map(lambda _: None)
        if has_time:
            dates = map_pooled(_find_dates, min(n_levels, 2), events).keep()
        n_steps = AcrossThreads.n_steps(has_time, person is not None)
        within = map_pooled(_within, WithinThreads.N_STEPS, events, dates)
        across = map_pooled(_across, n_steps, events, dates)
        least, most = (parts.sum(lambda own: own) for parts in (within, across))
    if least is None:
        warn_of_lone_events()
    by_level = zip(least or [None] * n_levels, most or [None] * n_levels, strict=True)
    evidence = [(_weigh(low, beale=False), _weigh(high, beale=True)) for low, high in by_level]

    table = [row for own in evidence for row in map(_share_row, TERMS, own)]
    if by is None:
        return summary_table(np.array(table), pd.Index(TERMS, name="term"))
    table += [row for own in evidence[1:] for row in map(_difference_row, TERMS, own, evidence[0])]
    labels = pd.Index(coding.conditions).tolist()
    labels += [f"{level} - {labels[0]}" for level in labels[1:]]
    levels, names = [pd.Index(labels, dtype=object), TERMS], [coding.condition_name, "term"]
    index = pd.MultiIndex(levels, np.divmod(np.arange(len(table)), len(TERMS)), names=names)
    return summary_table(np.array(table), index)


def _find_dates(pool: Pool, events: Events | None) -> Dates | None:
    return events.in_pass(pool).find_dates() if events and len(events.rows) else None


def _within(pool: Pool, events: Events | None, dates: Dates | None) -> list[MomentSums] | None:
    if events is None:
        return None
    events = events.in_pass(pool, dates)
    if len(events.rows):
        return _add_up(WithinThreads(events).terms(), events, [])
    # Threads in which nobody could copy still tell how much tastes differ.
    events.wait_for_tastes(np.zeros(1))
    return None


def _across(pool: Pool, events: Events | None, dates: Dates | None) -> list[MomentSums] | None:
    if events is None:
        return None
    events = events.in_pass(pool, dates)
    if len(events.rows):
        return _add_up(AcrossThreads(events).terms(), events, [events.baseline])
    if events.log.time is not None:
        for k, column in enumerate(events.columns()):
            events.baseline_taste(k, column)
    return None


def _add_up(terms: MomentTerms, events: Events, nested: list[Array]) -> list[MomentSums]:
    """Return each condition's sums."""
    rows, strata = terms.rows, terms.strata
    crossed = [] if events.person is None else [events.person]
    clusters = [events.pool.levels(keys.take(rows)) for keys in [*nested, *crossed]]
    thread, values = events.log.group.take(rows), (terms.outcome, terms.seen, terms.leverage)
    # A stratum's mean takes up one of its degrees of freedom.
    inflation = ratio(strata.size, strata.size - 1).take(strata.of_event)

    def sums_of(part: Array | slice) -> MomentSums:
        outcome, seen, leverage = own = [a[part] for a in values]
        total = np.array([a.sum() for a in own])
        if terms.echo is not None:
            outcome -= terms.echo[0, part]
            seen -= terms.echo[1, part]

        def by_cluster(codes: Array, size: int) -> Array:
            return np.column_stack([sum_by(codes[part], a, size) for a in own])

        tallies = [Tally(keys, by_cluster(codes, len(keys))) for codes, keys in clusters]
        threads = by_cluster(thread, thread.max() + 1)
        inflated = [inflation[part] * a for a in (outcome, seen)]
        alone = np.array([[dot(a, outcome), dot(a, seen)] for a in inflated])
        squares = dot(leverage, leverage), dot(threads.T, threads)
        return MomentSums(total, alone, *squares, tallies[: len(nested)], tallies[len(nested) :])

    if events.n_conditions == 1:
        return [sums_of(slice(None))]
    return list(map(sums_of, rows_by_code(events.condition.take(rows), events.n_conditions)))


def _weigh(sums: MomentSums | None, *, beale: bool) -> Evidence | None:
    """Return a condition's evidence, or ``None`` if what its events saw does not vary."""
    if sums is None or not abs(sums.total[1]) > 1e-9 * np.sqrt(sums.total[2]):
        return None
    return Evidence.from_sums(sums, beale=beale)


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
    estimate, std_err = np.clip(coef - base, low, high), np.hypot(error, base_error)
    return [estimate, std_err, low, high, difference.p_value]
