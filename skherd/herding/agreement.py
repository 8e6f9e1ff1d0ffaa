"""The two statistics of the test for herding, for the observed order and for shuffled ones.

agreement = sum of (share of the seen events that chose alike) / (that choice's rate) - 1
majority  = sum of (the event's side) * (the side that leads among the seen events)

A choice's side is 1 if it is its baseline's commonest, -1 if it comes second, and else 0. For
numbers, agreement is the sum of z * (mean of the seen z), with z standardised in each baseline,
and the side is the sign of z.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from skherd._base.arrays import dot, ratio
from skherd._base.groups import (
    combine,
    distinct_rows,
    is_sorted,
    place_in_run,
    run_starts,
    stable_order,
    unsort,
)
from skherd._base.typing import Array
from skherd.herding.counts import Log, Packing, count_alike, find_visible
from skherd.herding.pooling import Pool
from skherd.herding.shared import MAX_COLUMNS, Strata, find_factors
from skherd.herding.threads import Threads
from skherd.herding.trends import Outcome, fit_trends

_N_DEALS = 12
_DEALS_ERROR = 0.2  # they miss up to this share of a steep trend's effect, however large the log


class ObservedOrder(NamedTuple):
    """The statistics of the observed order. A trend may leave up to ``doubt`` in the majority.

    ``widening`` is the agreement's standard deviation over that of the permutations. A thread's
    first events weigh most, and a trend may make them more or less varied than others.
    """

    agreement: float
    majority: float
    widening: float = 1.0
    doubt: float = 0.0


class Agreement:
    """A log's statistics, with all that permutations leave unchanged worked out once.

    An *option* is a class within one baseline. Only those that occur are listed.
    """

    def __init__(self, read: Threads, numeric: bool, window: int | None) -> None:
        rows = _rows_to_test(read.log, read.baseline)
        self.log = log = read.log.take(rows)
        self.baselines = Strata.of(read.baseline.take(rows), pool=Pool())
        self.visible, self.windowed = find_visible(log, window), window is not None
        self.packing = Packing.for_stretches(self.visible)
        self.per_seen = ratio(1, self.visible.size)
        self.n_informed = np.count_nonzero(self.per_seen)

        self.options, examples = distinct_rows(self.baselines.of_event, [log.choice])
        self.n_classes = len(read.classes)
        self.choice = log.choice.take(examples).astype(np.min_scalar_type(self.n_classes))
        owner, count = self.baselines.of_event.take(examples), np.bincount(self.options)
        self.inverse_rate, self.z = self.baselines.size.take(owner) / count, None
        if not numeric:
            greatest = self.baselines._replace(of_event=owner).greatest
            is_top = count == greatest(count)
            self.side = np.where(is_top, 1.0, -1.0 * (count == greatest(count * ~is_top)))
        else:
            # Starting from a number of the baseline keeps equal numbers' spread at exactly zero.
            number = read.classes.take(log.choice)
            self.number = ratio(number - self.baselines.greatest(number), np.ptp(read.classes))
            self.z = self._standardise(self.number).take(examples)
            self.side = np.sign(self.z.round(9))
        first = np.flatnonzero(run_starts(owner))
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

    def observed(self) -> ObservedOrder:
        """Return the statistics of the observed order, less the trends that threads share.

        The residuals get back the spread of the choices in their baseline, so that shuffling the
        choices stands for shuffling the residuals. With no trend, they are the choices.
        """
        agreement, majority = self._of(self.options)
        log, baselines, is_number = self.log, self.baselines, self.z is not None
        if log.group[0] == log.group[-1]:
            return ObservedOrder(agreement, majority)
        outcomes, factors = self._outcomes(), list(find_factors(log, baselines))
        if not fit_trends(outcomes, factors, baselines, lone=is_number):
            return ObservedOrder(agreement, majority)
        gain, with_trend, without = np.sum([self._of_residuals(own) for own in outcomes], axis=0)
        side = self.side.take(self.options)
        sides = Outcome.of_numbers(side, baselines)
        if is_number:
            fit_trends([sides], factors, baselines, lone=True)
        for own in [] if is_number else outcomes:
            own_side = ratio(baselines.mean(own.y * side), baselines.mean(own.y))
            sides.place += ratio(own_side * baselines.centre(own.expected), sides.span)
        spread = np.sqrt(with_trend / without) if with_trend and without else 1.0
        majority, doubt = self._majority_beyond(side, sides)
        return ObservedOrder(agreement + gain, majority, spread, doubt)

    def _outcomes(self) -> list[Outcome]:
        """Return the numbers, or the commonest classes."""
        if self.z is not None:
            return [Outcome.of_numbers(self.number, self.baselines)]
        counts = np.bincount(self.log.choice)
        common = np.argsort(-counts, kind="stable")[: min(MAX_COLUMNS, np.count_nonzero(counts))]
        chosen, one = (self.log.choice == k for k in common), np.ones(1)
        return [Outcome(y, self.baselines.mean(y).astype(np.float32), one, one) for y in chosen]

    def _of_residuals(self, fit: Outcome) -> tuple[float, float, float]:
        """Return what residuals add to the agreement, and its variance with the trend and without.

        Let a trend shift an event's mean by s and its variance V by v. Given their baseline's
        total, two of its n events covary by an extra -(v + v') / (n - 2) - v v' / (n V), which is
        added back. The product fades out towards three events, where the sum alone is exact.
        Shuffled numbers also keep their sum of squares, which gives a further
        -(kurtosis - skew^2 - 1) s s' V / (n (V + mean of s^2)).
        """
        baselines, visible = self.baselines, self.visible
        centred, shift = baselines.centre(fit.y), baselines.centre(fit.expected)
        n, variance = baselines.size.take(baselines.of_event), baselines.mean(centred**2)
        rate, squares = fit.y - centred, baselines.mean(shift**2)
        weight = ratio(1, rate if self.z is None else variance)
        # A true shift explains its own square. A fitted one also takes some noise with it, much of
        # it for a person in few threads, so what it explains is measured, over the whole log.
        explains = ratio(dot(weight * shift, 2 * centred - shift), dot(weight * shift, shift))
        scale = np.sqrt(ratio(variance, np.maximum(variance - explains * squares, variance / 2)))
        # The two events of a pair agree as much in either order.
        residual = np.where(n > 2, scale * (centred - shift), centred)
        v = (n > 2) * variance * ratio(baselines.centre(fit.slope), baselines.mean(fit.slope))
        single = v / np.maximum(n - 2, 1)
        of_pairs = single * visible.size + visible.sum(single)
        gain = self._with_seen(residual, weight) - self._with_seen(centred, weight)
        gain += self._with_seen(v, weight * ratio(n - 3, n**2 * variance))
        if self.z is None:  # a shift also meets the rates of other baselines that an event sees
            of_pairs -= shift * (visible.sum(rate) - rate * visible.size)
        else:
            z = self.z.take(self.options)
            tails = baselines.mean(z**4) - baselines.mean(z**3) ** 2 - 1
            gain += self._with_seen(shift, (n > 2) * ratio(tails, n * (variance + squares)))
        spreads = (self._with_seen(x, weight**2 * self.per_seen) for x in (variance + v, variance))
        return gain + dot(weight * self.per_seen, of_pairs), next(spreads), next(spreads)

    def _majority_beyond(self, side: Array, fit: Outcome) -> tuple[float, float]:
        """Return the residuals' majority statistic less its gain from the trend, and its doubt.

        No formula gives that, so the sides are dealt out again with the trend and without it, in
        the order of logistic noise (Pareto sampling). Raising an event's noise by one raises its
        expected side by half the mean distance between two sides of its baseline.
        """
        baselines, shift = self.baselines, self.baselines.centre(fit.expected)
        baseline, size = baselines.of_event, baselines.size.take(baselines.of_event)
        order = np.lexsort([side, baseline])
        rank = unsort(place_in_run(baseline.take(order)), order)
        distance, mean = baselines.mean(side * (2 * rank + 1 - size)) / size, baselines.mean(fit.y)
        push = baselines.centre(logit(fit.place.clip(1e-6, 1 - 1e-6)))
        push *= ratio(mean * (fit.span - mean), fit.span * distance)
        sides, rng, gains = side.take(order), np.random.default_rng(0), []
        centre, deviation = baselines.mean(side), np.sqrt(baselines.mean((fit.y - mean) ** 2))

        def deal(key: Array) -> Array:
            return unsort(sides, np.argsort(baseline + expit(key / 4) / 2))

        def of_residuals(residuals: Array) -> float:
            return self._majority(centre + deviation * self._standardise(residuals))

        for _ in range(_N_DEALS):
            noise = rng.logistic(size=len(side))
            pushed, plain = deal(noise + push), deal(noise)
            moved = ratio(dot(pushed - plain, shift), dot(shift, shift)) * shift
            gains.append(of_residuals(pushed - moved) - self._majority(plain))
        gain = float(np.mean(gains))
        return of_residuals(side - shift) - gain, _DEALS_ERROR * abs(gain)


def _rows_to_test(log: Log, baseline: Array) -> Array:
    """Return a sorted log's rows, but only each person's first in a thread.

    A person's later events follow from their first, so they cannot be shuffled with the others.
    """
    rows = np.arange(len(baseline))
    if log.time is not None:
        # Sorting ties by baseline and choice keeps the result free of the caller's row order.
        keys = [baseline, log.choice] if log.person is None else [baseline, log.choice, log.person]
        rows = stable_order(combine(np.cumsum(run_starts(log.group, log.time)), *keys))
        log = log.take(rows)
    if log.person is None:
        return rows
    visit = combine(log.group, log.person)
    firsts = np.flatnonzero(find_visible(log, None).sharing(visit) == 0)
    firsts = firsts.take(stable_order(visit.take(firsts)))
    # Among a person's tied first events, taking turns favours no class.
    visit = visit.take(firsts)
    return rows.take(np.sort(firsts[place_in_run(visit) == visit % np.bincount(visit).take(visit)]))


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
