"""The two statistics of the test for herding, for the observed order and for shuffled ones.

agreement = sum of (share of the seen events that chose alike) / (that choice's rate) - 1
majority  = sum of (the event's side) * (the side that leads among the seen events)

A choice's side is 1 if it is its baseline's commonest, -1 if it comes second, and else 0. For
numbers, agreement is the sum of z * (mean of the seen z), with z standardised in each baseline,
and the side is the sign of z.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from skherd._base.groups import (
    distinct_rows,
    dot,
    is_sorted,
    ratio,
    run_starts,
    stable_order,
    start_of_run,
    unsort,
)
from skherd._base.typing import Array
from skherd.herding.counts import Log, Packing, count_alike, find_visible, sort_log
from skherd.herding.pooling import IN_MEMORY
from skherd.herding.shared import (
    MAX_COLUMNS,
    Curve,
    SharedShifts,
    Strata,
    ThreadCells,
    periods,
    position_bins,
)

_N_STAGES = 10
_MAX_STEPS = 6
_N_DEALS = 12


class Agreement:
    """A log's statistics, with all that permutations leave unchanged worked out once.

    An *option* is a class within one baseline. Only those that occur are listed.
    """

    def __init__(
        self, log: Log, n_classes: int, values: Array | None, baseline: Array, window: int | None
    ) -> None:
        rows = _rows_to_test(log, baseline)
        self.log = log = log.take(rows)
        self.baselines = Strata.of(baseline.take(rows))
        self.visible, self.windowed = find_visible(log, window), window is not None
        self.packing = Packing.for_stretches(self.visible)
        self.per_seen = ratio(np.ones(1), self.visible.size)
        self.n_informed = np.count_nonzero(self.per_seen)

        self.options, examples = distinct_rows(self.baselines.of_event, [log.choice])
        self.n_classes = n_classes
        self.choice = log.choice.take(examples).astype(np.min_scalar_type(self.n_classes))
        owner, count = self.baselines.of_event.take(examples), np.bincount(self.options)
        first = np.flatnonzero(run_starts(owner))

        def greatest(of_options: Array) -> Array:
            return np.maximum.reduceat(of_options, first).take(owner)

        self.inverse_rate, self.z = self.baselines.size.take(owner) / count, None
        if values is None:
            is_top = count == greatest(count)
            self.side = np.where(is_top, 1.0, -1.0 * (count == greatest(count * ~is_top)))
        else:
            # Starting from a number of the baseline keeps equal numbers' spread at exactly zero.
            number = values.take(self.choice)
            self.number = ratio(number - greatest(number), np.ptp(values)).take(self.options)
            self.z = self._standardise(self.number).take(examples)
            self.side = np.sign(self.z.round(9))
        self.shuffle = _Shuffle(self.options, self.baselines.of_event, first)

    def __call__(self, rng: np.random.Generator) -> tuple[float, float]:
        """Return the statistics of one permutation."""
        return self._of(self.shuffle(rng))

    def _of(self, options: Array) -> tuple[float, float]:
        majority = self._majority(self.side.take(options))
        if self.z is not None:
            return self._with_seen(self.z.take(options)), majority
        choices = self.choice.take(options)
        terms = self.inverse_rate.take(options)
        terms *= count_alike(choices, self.n_classes, self.visible, self.packing, self.windowed)
        return float(dot(terms, self.per_seen) - self.n_informed), majority

    def _with_seen(self, y: Array, weight: Array | float = 1.0) -> float:
        return float(dot(y * self.visible.sum(y), weight * self.per_seen))

    def _majority(self, side: Array) -> float:
        # On whole votes this is their sign. On residuals, a tie stays close to a tie.
        return float(dot(side, np.clip(self.visible.sum(side), -1, 1)))

    def _standardise(self, y: Array) -> Array:
        centred = self.baselines.centre(y)
        return ratio(centred, np.sqrt(self.baselines.mean(centred**2)))

    def observed(self) -> tuple[float, float, float]:
        """Return the statistics of the observed order, less the shifts that threads share.

        The residuals get back the spread of the choices in their baseline, so that shuffling the
        choices stands for shuffling the residuals. With no shift, they are the choices.

        The third value is the agreement's standard deviation over that of the permutations. A
        thread's first events weigh most, and a shift may make them more or less varied than others.
        """
        agreement, majority = self._of(self.options)
        shifts, side = self._shifts(), self.side.take(self.options)
        if shifts is None:
            return agreement, majority, 1.0
        side_shift, variances = np.zeros(len(side)), np.zeros(2)
        for (y, taste), shift in zip(self._columns(), shifts, strict=True):
            weight = ratio(np.ones(1), taste)
            of_residuals, of_events = self._of_residuals(y, shift, weight)
            agreement += of_residuals - self._with_seen(y, weight)
            variances += [
                self._with_seen(variance, weight**2 * self.per_seen)
                for variance in (of_events, self.baselines.mean(of_events))
            ]
            side_shift += self.baselines.mean(y * side) * weight * shift
        majority = self._majority(self._less(side, side_shift))
        spread = np.sqrt(variances[0] / variances[1]) if variances.all() else 1.0
        return agreement, majority - self._majority_bias(side, side_shift), float(spread)

    def _majority_bias(self, side: Array, shift: Array) -> float:
        """Return what the majority statistic of residuals gains from the shift alone.

        No formula gives that, so the sides are dealt out again with the shift and without it, in
        the order of logistic noise (Pareto sampling). Raising an event's noise by one raises its
        expected side by half the mean distance between two sides of its baseline.
        """
        baseline, size = self.baselines.of_event, self.baselines.size.take(self.baselines.of_event)
        order = np.lexsort([side, baseline])
        rank = unsort(np.arange(len(side)) - start_of_run(run_starts(baseline.take(order))), order)
        push = ratio(shift, self.baselines.mean(side * (2 * rank + 1 - size)) / size)
        sides, rng, gains = side.take(order), np.random.default_rng(0), []

        def deal(key: Array) -> Array:
            return unsort(sides, np.argsort(baseline + expit(key / 4) / 2))

        for _ in range(_N_DEALS):
            noise = rng.logistic(size=len(side))
            pushed, plain = deal(noise + push), deal(noise)
            # Chances level off, so a large push moves the sides by less than the shift.
            moved = ratio(dot(pushed - plain, shift), dot(shift, shift)) * shift
            gains.append(self._majority(self._less(pushed, moved)) - self._majority(plain))
        return float(np.mean(gains))

    def _of_residuals(self, y: Array, shift: Array, weight: Array) -> tuple[float, Array]:
        """Return the agreement of ``y - shift``, on the shuffles' scale, and each event's variance.

        A shift changes an event's variance by v = shift * third moment / variance, and a class's
        by shift^2 less. Given their baseline's total, two of its n events then covary by an extra
        -(v + v') / (n - 2) - v v' / (n * variance), which is added back. The product
        fades out towards three events, where the sum alone is exact.
        """
        baselines, centred = self.baselines, self.baselines.centre(y)
        shift, variance = baselines.centre(shift), baselines.mean(centred**2)
        # A true shift explains its own square. A fitted one also takes some noise with it, much of
        # it for a person in few threads, so what it explains is measured, over the whole log.
        gain = ratio(dot(weight * shift, 2 * centred - shift), dot(weight * shift, shift))
        left = np.maximum(variance - gain * baselines.mean(shift**2), variance / 2)
        scale = np.sqrt(ratio(variance, left))
        v = shift * ratio(baselines.mean(centred**3), variance)
        if self.z is None:
            v -= baselines.centre(shift**2)
        n = baselines.size.take(baselines.of_event)
        v, residual = scale * v, y - centred + scale * (centred - shift)
        single = ratio(scale * v, np.maximum(n - 2, 0))
        extra = dot(weight * self.per_seen, single * self.visible.size + self.visible.sum(single))
        extra += self._with_seen(v, weight * ratio(np.maximum(n - 3, 0), n**2 * variance))
        # The two events of a pair agree as much in either order.
        agreement = self._with_seen(np.where(n > 2, residual, y), weight) + float(extra)
        return agreement, np.maximum(variance + (n > 2) * scale * v, 0)

    def _less(self, y: Array, shift: Array) -> Array:
        mean = self.baselines.mean(y)
        return mean + np.sqrt(self.baselines.mean((y - mean) ** 2)) * self._standardise(y - shift)

    def _columns(self) -> Iterator[tuple[Array, Array]]:
        """Yield the commonest classes and their rates in the baseline, or numbers and variances."""
        if self.z is not None:
            y = self.baselines.centre(self.number)
            yield y, self.baselines.mean(y * y)
            return
        counts = np.bincount(self.log.choice)
        for k in np.argsort(-counts, kind="stable")[: min(MAX_COLUMNS, np.count_nonzero(counts))]:
            y = (self.log.choice == k).astype(float)
            yield y, self.baselines.mean(y)

    def _shifts(self) -> list[Array] | None:
        """Return how far the shared shifts move each column, or ``None`` if there are none.

        Where threads cover different levels, one step falls short, so each further step fits what
        the last one left.
        """
        if self.log.group[0] == self.log.group[-1]:
            return None
        factors = list(_factors(self.log, self.baselines))
        total: defaultdict[int, Array] = defaultdict(lambda: np.zeros(1, dtype=np.float32))
        for _ in range(_MAX_STEPS):
            step = SharedShifts(factors, self.baselines, lone=self.z is not None)
            for k, (y, taste) in enumerate(self._columns()):
                step.add(self.baselines.centre(y - total[k]), taste)
            if self.z is None:
                step.taste_sum[:] = 1  # the rarer classes count too, with no shift of their own
            trust, mean_shift = step.solve()
            if dot(trust, step.score) < 1:
                break
            for k, (y, taste) in enumerate(self._columns()):
                # Leaving the thread out of a noisy shift errs as far one way as counting it errs
                # the other way, so it counts by half.
                shifts = step.propose(self.baselines.centre(y - total[k]), taste, own=0.5)
                total[k] = (total[k] + taste * (dot(trust, shifts) - mean_shift)).astype(np.float32)
        return list(total.values()) if total[0].any() else None


def _rows_to_test(log: Log, baseline: Array) -> Array:
    """Return the rows with a choice, by thread and time, and only each person's first in a thread.

    A person's later events follow from their first, so they cannot be shuffled with the others.
    """
    rows = np.flatnonzero(log.choice >= 0)
    if log.time is not None:
        # Sorting ties by baseline and choice keeps the result free of the caller's row order.
        keys = [log.choice] if log.person is None else [log.choice, log.person]
        rows = rows.take(stable_order(distinct_rows(baseline[rows], (k[rows] for k in keys))[0]))
    order, log = sort_log(log.take(rows), keep_ties=True)
    rows = rows if order is None else rows.take(order)
    if log.person is None:
        return rows
    visit = distinct_rows(log.group, [log.person])[0]
    firsts = np.flatnonzero(find_visible(log, None).among_equals(visit, visit)[1].size == 0)
    firsts = firsts.take(stable_order(visit.take(firsts)))
    # Among a person's tied first events, taking turns favours no class.
    visit = visit.take(firsts)
    turn = np.arange(len(firsts)) - start_of_run(run_starts(visit))
    return rows.take(np.sort(firsts[turn == visit % np.bincount(visit).take(visit)]))


def _factors(log: Log, baselines: Strata) -> Iterator[ThreadCells | Curve]:
    """Yield each event's position, its stage of the thread, its age, its date and its person."""
    earlier = find_visible(log, None)
    # Many noisy levels earn only partial trust, which would leave a part of a smooth trend in.
    rank = IN_MEMORY.ranks(earlier.size)
    yield Curve(rank, log.group, baselines, len(rank), max_knots=3)
    levels = [
        position_bins(earlier.size),
        _N_STAGES * earlier.size // np.bincount(log.group).take(log.group),
    ]
    if log.time is not None:
        age = log.time - log.time.take(earlier.start)
        levels.append(2 * _N_STAGES * IN_MEMORY.ranks(age) // len(age))
        rank = IN_MEMORY.ranks(log.time)
        yield Curve(rank, log.group, baselines, len(rank))
        yield from periods(rank, log.group, len(rank))
    if log.person is not None:
        levels.append(log.person)
    yield from (ThreadCells.cross(log.group, level) for level in levels)


class _Shuffle:
    """Shuffle every baseline in one sort: each key is baseline, then random bits, then option."""

    def __init__(self, options: Array, baseline: Array, first_option: Array) -> None:
        self.first = first_option.take(baseline)
        order = stable_order(options)
        within = (options - self.first).take(order)
        shift = 63 - int(baseline.max()).bit_length()
        self.keys = ((baseline.take(order) << shift) | within).view(np.uint64)
        self.option_mask = (1 << int(within.max()).bit_length()) - 1
        self.random_mask = (1 << shift) - 1 - self.option_mask
        places = unsort(np.arange(len(options)), stable_order(baseline))
        self.places = None if is_sorted(baseline) else places

    def __call__(self, rng: np.random.Generator) -> Array:
        keys = rng.bit_generator.random_raw(len(self.keys))
        keys &= self.random_mask
        keys |= self.keys
        keys.sort()
        keys &= self.option_mask
        options = keys.view(np.int64)
        options = options if self.places is None else options.take(self.places)
        options += self.first
        return options
