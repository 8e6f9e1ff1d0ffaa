"""The plot of how much people copy."""

from dataclasses import dataclass

import pandas as pd

from skherd.herding.measure import TERMS
from skherd.plots.base import ACCENT, MAIN, MUTED, Axes, Display, label_rows


@dataclass(eq=False)
class CopyingDisplay(Display):
    """The lower and the upper answer of `measure_herding`, with their 95% intervals.

    Parameters
    ----------
    table : DataFrame
        As `measure_herding` returns it, or some of its rows. Draw it with ``plot()``.
    """

    table: pd.DataFrame

    def _draw(self, ax: Axes) -> None:
        table = self.table
        if not isinstance(table, pd.DataFrame) or not table.index.isin(TERMS, level=-1).all():
            raise ValueError("CopyingDisplay needs the table that measure_herding returns.")
        if table.index.nlevels == 1:
            table = pd.concat({"": table})
        place, levels = pd.factorize(table.index.get_level_values(0))
        for term, colour, offset in zip(TERMS, [MAIN, ACCENT], [-0.15, 0.15], strict=True):
            is_term = table.index.isin([term], level=-1)
            coef, low, high = table.loc[is_term, ["coef", "ci_low", "ci_high"]].to_numpy().T
            # A dot would suggest an answer where the data rule nothing out.
            y, is_known = place[is_term] + offset, (low > 0) | (high < 1)
            ax.plot(coef[is_known], y[is_known], "o", color=colour, label=term.replace("_", " "))
            ax.hlines(y[is_known], low[is_known], high[is_known], color=colour)
            for height in y[~is_known]:
                ax.text(0.5, height, "the data cannot tell", color=colour, ha="center", va="center")
        label_rows(ax, [str(level) for level in levels])
        ax.axvline(0, color=MUTED, linewidth=0.8, zorder=0)
        ax.tick_params(axis="y", length=0)
        ax.set(xlabel="chance of copying", xlim=(min(0, ax.dataLim.x0) - 0.03, 1.03))
        ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
