"""Continuing threads step by step, many times over."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from skherd._base.arrays import blocks, max_by
from skherd._base.checks import warn
from skherd._base.groups import run_starts
from skherd._base.typing import Array
from skherd._tables.labels import read_labels
from skherd._tables.numbers import read_counts
from skherd._tables.table import Table
from skherd.growth.clock import Clock, Until, read_clock
from skherd.growth.curves import Classic, Prepared
from skherd.growth.draws import draw_coefficients
from skherd.growth.result import GrowthFit
from skherd.growth.steps import Steps, memory, step_column

_CELLS = 400_000
_FLOAT = np.float32  # twice as fast, and its rounding is far below the noise of the draws
_LARGEST_MEAN = 1e15
_MANY_CLUMPS = 3
_DEEPEST = 8
_WIDENING = 0.08


class Present(NamedTuple):
    """Each thread at the end of its last step, as a step that lasts up to the horizon."""

    threads: pd.Index
    steps: Steps
    ticks: Array
    clock: Clock


class Continued(NamedTuple):
    """Some threads, the ages that they have reached, and a column of new arrivals for each draw."""

    rows: slice
    age: Array
    added: Array


def read_present(fit: GrowthFit, table: Table, until: Until) -> Present:
    """Find each thread's last step, and carry its counts to that step's end."""
    codes, names = read_labels(step_column(table, "thread"))
    ends = read_counts(step_column(table, "age")) + read_counts(step_column(table, "width"))
    latest = max_by(codes, ends, len(names))
    rows = np.flatnonzero(ends == latest[codes])
    rows = rows[np.argsort(codes[rows], kind="stable")]
    table = table.take(rows[run_starts(codes[rows])])
    last = fit.read(table)
    arrivals = read_counts(step_column(table, "arrivals"))
    ticks, clock = read_clock(step_column(table, "time"))
    horizon = clock.limits(until, ticks - clock.to_ticks(last.age)) / clock.ticks_per_unit
    if (is_past := horizon < latest * (1 - 1e-9)).any():
        raise ValueError(
            f"Thread {names[is_past].tolist()[0]!r} is already counted beyond until={until!r}, to "
            f"the age of {latest[is_past][0]:g}. Forecast further, or count less of it."
        )
    newest = ticks.max()
    if clock.kind == "numbers" and 10 * latest.max() < newest < horizon.min() < 2 * newest:
        warn(
            f"until={until!r} is read as an age, but it looks like a time. If it is one, subtract "
            "the thread's start."
        )
    kept, added = memory(last.age, last.width)
    now = ticks + clock.to_ticks(last.width)
    steps = last._replace(
        age=latest,
        width=np.maximum(horizon - latest, 0),
        clock=last.clock + clock.hour_of_day(now) - clock.hour_of_day(ticks),
        seen=last.seen + arrivals,
        recent=kept * last.recent + added * arrivals,
    )
    return Present(pd.Index(names, name="thread"), steps, now, clock)


def continue_threads(
    fit: GrowthFit, present: Present, n_draws: int, rng: np.random.Generator
) -> Iterator[Iterator[Continued]]:
    """Return blocks of threads, each as its state now and after each further step."""
    model, now = fit.model, present.steps
    coef = later = model.split(draw_coefficients(fit, n_draws, rng).astype(_FLOAT))
    if not isinstance(model.law, Classic):
        later = replace(coef, growth=model.law.carried_on(coef.growth, rng))
    elif (now.seen.max() - 1) * model.law.rates(fit.coef)[2] > 1:
        warn(
            "Some threads have outgrown the fitted market, so the classic model expects no more "
            "of them. Use model='fading', which has no market."
        )
    ladder, width = fit.ladder, np.diff(fit.ladder[-3:]).max()
    while ladder[-1] < (now.age + now.width).max():
        ladder = np.append(ladder, ladder[-1] + max(width, _WIDENING * ladder[-1]))
    by_step = [coef if k < len(fit.ladder) else later for k in range(1, len(ladder))]

    def states(rows: slice) -> Iterator[Continued]:
        now, clock = present.steps.take(rows), present.clock
        edges = ladder[:, None].clip(now.age, now.age + now.width)
        # The wall clock, unlike the age, jumps with daylight saving.
        ticks = present.ticks[rows] + clock.to_ticks(edges - now.age)
        hours = clock.hour_of_day(ticks.ravel()).reshape(edges.shape)
        hours = (hours - hours[0] + now.clock) % 24
        seen, recent = now.seen[:, None].astype(_FLOAT), now.recent[:, None].astype(_FLOAT)
        added, spread = np.zeros((len(seen), n_draws), _FLOAT), np.sqrt(np.log1p(fit.luck))
        luck = rng.lognormal(-(spread**2) / 2, spread, added.shape).astype(_FLOAT)
        yield Continued(rows, now.age, added)
        for at, age, width, hour in zip(by_step, edges, np.diff(edges, 1, 0), hours, strict=False):
            if not (width > 1e-9 * age).any():
                continue
            steps = model.prepare(now._replace(age=age, width=width, clock=hour))
            steps = Prepared(*(part.astype(_FLOAT) for part in steps))
            if not (np.ptp(age) or np.ptp(width)):  # threads of one age share their curves
                steps = steps._replace(basis=steps.basis[:1], log_age=steps.log_age[:1])
            steps = steps._replace(seen=seen + added, recent=recent)
            arrivals = draw_counts(luck * model.mean(at, steps), model.alpha(at, steps), rng)
            if isinstance(model.law, Classic):
                with np.errstate(divide="ignore"):
                    room = np.ceil(1 / model.law.rates(at.growth)[2] - steps.seen)
                arrivals = np.minimum(arrivals, room.clip(0))
            kept, weight = np.array(memory(age, width), _FLOAT)[:, :, None]
            added, recent = added + arrivals, kept * recent + weight * arrivals
            yield Continued(rows, age + width, added)

    return map(states, blocks(len(now.age), max(1, _CELLS // n_draws)))


def draw_counts(mean: Array, alpha: Array, rng: np.random.Generator) -> Array:
    """Draw negative binomial counts, quickly where most are zero.

    Such a count is the sum of a Poisson number of clumps, whose sizes are logarithmic (Quenouille,
    1949). Only steps in which a first clump comes in time need more than one random number.
    """
    depth = np.log1p(alpha * mean).ravel()
    clumps, counts = depth / alpha.ravel(), np.zeros(mean.size, mean.dtype)
    spare = clumps - rng.standard_exponential(mean.size, _FLOAT)
    is_large = (clumps > _MANY_CLUMPS) | (depth > _DEEPEST)
    some = np.flatnonzero((spare > 0) & ~is_large)
    owner = some.repeat(1 + rng.poisson(spare[some]))
    u, v = 1 - rng.random((2, len(owner)), _FLOAT)
    # Kemp (1981): a logarithmic size is geometric, with the ratio 1 - exp(-u depth).
    ratios = -np.expm1(-u * depth[owner].clip(1e-9, _DEEPEST))
    np.add.at(counts, owner, 1 + np.floor(np.log(v) / np.log(ratios)))
    many = np.flatnonzero(is_large)
    spread = alpha.take(many)
    rates = rng.gamma(1 / spread, spread * mean.take(many))
    counts[many] = rng.poisson(np.minimum(rates, _LARGEST_MEAN))
    return counts.reshape(mean.shape)
