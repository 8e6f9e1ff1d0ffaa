"""A thread's running total against its forecast."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from skherd._base.typing import Seed, TableLike
from skherd._tables.table import Table
from skherd.growth.clock import Until, read_clock
from skherd.growth.estimator import BassRegressor
from skherd.growth.steps import step_column
from skherd.plots.base import ACCENT, MAIN, MUTED, Axes, Display, check_estimator

_DUSK, _DAWN = 22, 6


@dataclass(eq=False)
class GrowthDisplay(Display):
    """A thread's running total against its forecast band, above the fitted daily cycle.

    Nights, from 22:00 to 06:00, are shaded. The cycle's axes are kept as ``cycle_ax_``.

    Parameters
    ----------
    observed : Series
        The running total, indexed by time, or by age where the times have no clock.
    forecast : DataFrame
        The total's ``median``, ``ci_low`` and ``ci_high``, indexed alike.
    cycle : DataFrame
        As the estimator's ``cycle_``.
    level : float, default=0.9
        The band's level, for the legend.
    """

    observed: pd.Series
    forecast: pd.DataFrame
    cycle: pd.DataFrame
    level: float = 0.9

    @classmethod
    def from_estimator(
        cls,
        estimator: BassRegressor,
        steps: TableLike,
        until: Until,
        *,
        lead: Until | None = None,
        thread: Hashable | None = None,
        level: float = 0.9,
        random_state: Seed = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot one thread, and a fitted model's forecast of it.

        Parameters
        ----------
        estimator : BassRegressor
            A fitted model.
        steps : table
            From `count_arrivals`, with any covariates.
        until : age or time
            The forecast's horizon.
        lead : age or time, optional
            Forecast from the steps that had ended by then, to compare with what followed. By
            default, from all of them.
        thread : label, optional
            Which thread to plot, if there are several.
        level : float, default=0.9
            The chance that the band holds the total at any one time.
        random_state : int, Generator or RandomState, optional
            The seed.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        GrowthDisplay
            The drawn display.
        """
        check_estimator(estimator, BassRegressor)
        table = _one_thread(Table(steps), thread)
        age, width, _, seen, *_ = estimator.result_.read(table)
        arrivals = step_column(table, "arrivals").to_numpy(float)
        ticks, clock = read_clock(step_column(table, "time"))
        start, ends = ticks[:1] - clock.to_ticks(age[:1]), age + width
        limit = np.inf if lead is None else clock.limits(lead, start) / clock.ticks_per_unit
        if not (is_known := ends <= limit * (1 + 1e-9)).any():
            raise ValueError(f"No step had ended by lead={lead!r}. Give a later one.")
        known = table.take(np.flatnonzero(is_known))
        columns = {name: known.column(i) for i, name in enumerate(table.names)}
        early = pd.DataFrame(columns) if table.is_frame else pd.DataFrame(columns).to_numpy()
        paths = estimator.simulate(early, until, n_draws=2000, random_state=random_state)
        band = paths.droplevel("thread").quantile([0.5, (1 - level) / 2, (1 + level) / 2], axis=1).T
        band.columns = ["median", "ci_low", "ci_high"]
        observed = pd.Series(np.append(seen[0], seen + arrivals), np.append(age[0], ends))
        if clock.has_days:
            for part in (observed, band):
                part.index = clock.times(start + clock.to_ticks(part.index.to_numpy()))
        return cls(observed, band, estimator.cycle_, level).plot(ax)

    def _draw(self, ax: Axes) -> None:
        median, low, high = self.forecast[["median", "ci_low", "ci_high"]].to_numpy().T
        times, label = self.forecast.index, f"{self.level:.0%} band"
        ax.plot(self.observed.index, self.observed.to_numpy(), color="black", label="observed")
        ax.plot(times, median, color=MAIN, linestyle="--", label="forecast")
        ax.fill_between(times, low, high, color=MAIN, alpha=0.25, linewidth=0, label=label)
        ax.set(ylabel="arrivals so far", ylim=(0, None))
        ax.margins(x=0)
        self.cycle_ax_: Axes | None = None
        if isinstance(times, pd.DatetimeIndex):
            self._draw_days(ax, self.observed.index[0], max(times[-1], self.observed.index[-1]))
        else:
            ax.set_xlabel("age")
        ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))

    def _draw_days(self, ax: Axes, first: pd.Timestamp, last: pd.Timestamp) -> None:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        below = ax
        # Beyond a month, single days are too narrow to see.
        if last - first <= pd.Timedelta(days=31):
            times = pd.date_range(first, last, periods=3000)
            hours = (times.hour + times.minute / 60).to_numpy()
            below = self.cycle_ax_ = _split_off(ax)
            cycle = self.cycle[["rate", "ci_low", "ci_high"]].to_numpy().T
            rate, low, high = (np.interp(hours, self.cycle.index, own, period=24) for own in cycle)
            below.plot(times, rate, color=ACCENT)
            below.fill_between(times, low, high, color=ACCENT, alpha=0.2, linewidth=0)
            below.set(ylabel="daily cycle", ylim=(0, 1.6 * rate.max()), xlim=(first, last))
            below.spines[["top", "right"]].set_visible(False)
            ax.tick_params(labelbottom=False)
            is_night = (hours >= _DUSK) | (hours < _DAWN)
            for axes in (ax, below):
                nights = axes.fill_between(times, 0, 1, is_night, color=MUTED, alpha=0.15, zorder=0)
                nights.set(transform=axes.get_xaxis_transform(), linewidth=0, label="night")
        locator = AutoDateLocator(tz=first.tz, maxticks=9)
        below.xaxis.set_major_locator(locator)
        below.xaxis.set_major_formatter(ConciseDateFormatter(locator, first.tz, show_offset=False))


def _split_off(ax: Axes) -> Axes:
    """Make room for a strip beneath some axes."""
    if (place := ax.get_subplotspec()) is None:
        return ax.inset_axes((0, -0.33, 1, 0.27), sharex=ax)
    grid = place.subgridspec(2, 1, height_ratios=[3, 1])
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1], sharex=ax)


def _one_thread(table: Table, thread: Hashable | None) -> Table:
    """Return one thread's steps, in order."""
    names = step_column(table, "thread")
    rows = np.flatnonzero(names == (names.iloc[0] if thread is None else thread))
    if not len(rows) or (thread is None and len(rows) < len(names)):
        raise ValueError(
            f"Pass one of the steps' threads as thread=, such as {names[:1].tolist()[0]!r}."
        )
    keys = [step_column(table, name).to_numpy(float)[rows] for name in ("width", "age")]
    return table.take(rows[np.lexsort(keys)])
