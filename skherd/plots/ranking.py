"""The display of a ranking: adjusted beside raw rates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from skherd._base.checks import check_number
from skherd.plots.base import MAIN, MUTED, Axes, Display, label_rows, shorten
from skherd.ranking.table import SAMPLING_ONLY


@dataclass(eq=False)
class RankingDisplay(Display):
    """Each level's adjusted rate with its 95% interval, its raw rate, and its chance of being best.

    A raw rate far outside all the intervals is drawn as an arrow at the edge.

    Parameters
    ----------
    ranking : DataFrame
        As `rank_content` returns it, or some of its rows.
    top : int, default=20
        How many of the first rows to draw.
    """

    ranking: pd.DataFrame
    top: int = 20

    @classmethod
    def from_ranking(
        cls, ranking: pd.DataFrame, *, top: int = 20, ax: "Axes | None" = None
    ) -> Self:
        """Plot a ranking.

        Parameters
        ----------
        ranking : DataFrame
            As `rank_content` returns it. With ``within``, ``ranking.loc[test]`` is one test.
        top : int, default=20
            How many of the first rows to draw.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        RankingDisplay
            The drawn display.
        """
        return cls(ranking, top).plot(ax)

    def _draw(self, ax: Axes) -> None:
        check_number("top", self.top, minimum=1, integer=True)
        rows = self.ranking.head(self.top)
        y = np.arange(len(rows))
        rate, low, high, raw = 100 * rows[["rate", "ci_low", "ci_high", "raw_rate"]].to_numpy().T
        # A level with a handful of impressions would otherwise squeeze all the others.
        edge = 2 * high.max()
        is_far = raw > edge
        ax.plot(rate, y, "o", color=MAIN, label="adjusted", zorder=3)
        ax.hlines(y, low, high, color=MAIN)
        ax.plot(raw[~is_far], y[~is_far], "o", color=MUTED, markerfacecolor="white", label="raw")
        ax.plot(np.full(is_far.sum(), edge), y[is_far], ">", color=MUTED)

        names = rows.index.to_frame().astype(str).map(shorten)
        label_rows(ax, [", ".join(parts) for parts in names.to_numpy()])
        chances = ax.secondary_yaxis("right")
        chances.set_yticks(y, [_percent(chance) for chance in rows["p_best"]])
        chances.set_ylabel("chance of being best")
        chances.tick_params(length=0)
        chances.spines["right"].set_visible(False)
        ax.set(xlabel="\n".join(["rate (% of impressions)", *self._notes()]))
        ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))

    def _notes(self) -> list[str]:
        notes = []
        if (self.ranking["noise"] == SAMPLING_ONLY).any():
            notes.append("Intervals allow for sampling noise only.")
        if len(self.ranking) > self.top:
            notes.append(f"The first {self.top:,} of {len(self.ranking):,} rows.")
        return notes


def _percent(chance: float) -> str:
    """Round, without claiming certainty."""
    return "<1%" if chance < 0.005 else ">99%" if chance >= 0.995 else f"{chance:.0%}"
