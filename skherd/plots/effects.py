"""The forest plot of content effects."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skherd._base.typing import TableLike
from skherd.engagement.estimator import SelectionCorrectedEngagement
from skherd.plots.base import MUTED, Axes, Display, check_estimator, label_rows, shorten

_PER_VIEW = ["odds_ratio", "ci_low", "ci_high"]
_UNCORRECTED = ["uncorrected", "uncorrected_low", "uncorrected_high"]
_REACH = ["reach_ratio", "reach_low", "reach_high"]
_TOTAL = ["total_ratio", "total_low", "total_high"]


@dataclass(eq=False)
class EffectsDisplay(Display):
    """Content effects with 95% intervals: per view, on reach, in all, and uncorrected.

    A dotted line stands for an infinite interval.

    Parameters
    ----------
    effects : DataFrame
        As `SelectionCorrectedEngagement.effects` returns it, or some of its rows.
    """

    effects: pd.DataFrame

    @classmethod
    def from_estimator(
        cls,
        estimator: SelectionCorrectedEngagement,
        X: TableLike | None = None,
        y: TableLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot a fitted model's content effects.

        Parameters
        ----------
        estimator : SelectionCorrectedEngagement
            A fitted model.
        X : table, optional
            Its training data, to show the uncorrected effects too.
        y : array-like, optional
            Its training outcomes.
        sample_weight : array-like, optional
            Its training weights.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        EffectsDisplay
            The drawn display.
        """
        check_estimator(estimator, SelectionCorrectedEngagement)
        return cls(estimator.effects(X, y, sample_weight)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from matplotlib.ticker import LogLocator, MaxNLocator

        terms, series = self.effects.index.unique(-1), self._series()
        spacing = 0.17 * min(1, 4.5 / len(series))
        for number, (label, rows, style) in enumerate(series):
            y = terms.get_indexer(rows.index) + spacing * (number - (len(series) - 1) / 2)
            centre, low, high = rows.to_numpy().T
            colour, is_finite = style["color"], np.isfinite(high)
            ax.plot(centre, y, linestyle="none", label=label, **style)
            ax.hlines(y[is_finite], low[is_finite], high[is_finite], color=colour, zorder=1)
            for height in y[~is_finite]:
                ax.axhline(height, color=colour, linestyle=":", zorder=1)
        label_rows(ax, self._term_labels())
        ax.axvline(1, color=MUTED, linewidth=0.8, zorder=0)
        ax.set_xscale("log")
        is_narrow = ax.get_xlim()[1] < 5 * ax.get_xlim()[0]
        locator = MaxNLocator(7, steps=[1, 2, 5, 10]) if is_narrow else LogLocator(subs=(1, 2, 5))
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
        unit = "ratio" if "reach_ratio" in self.effects else "odds ratio"
        ax.set_xlabel(f"{unit} (1 is no effect)")
        n_columns = min(len(series), 4 if self.effects.index.nlevels == 1 else 3)
        ax.legend(frameon=False, ncols=n_columns, loc="lower center", bbox_to_anchor=(0.5, 1))

    def _series(self) -> list[tuple[str, pd.DataFrame, dict[str, Any]]]:
        """Return each set of points, with its label and its style."""
        table, has_reach = self.effects, "reach_ratio" in self.effects
        outcomes = {"": table}
        if table.index.nlevels > 1:
            outcomes = {f"{name}, ": table.loc[name] for name in table.index.unique(0)}
        kinds = {
            "uncorrected": (_UNCORRECTED, {"marker": "o", "markerfacecolor": "white"}),
            "per view" if has_reach else "corrected": (_PER_VIEW, {"marker": "o"}),
            "in all": (_TOTAL, {"marker": "D", "markersize": "4.5"}),
        }
        series = [
            (outcome + kind, rows[columns], style | {"color": f"C{number}"})
            for number, (outcome, rows) in enumerate(outcomes.items())
            for kind, (columns, style) in kinds.items()
            if columns[0] in table
        ]
        if has_reach:  # which is the same for all outcomes
            rows = pd.concat(outcomes.values()).groupby(level=0, sort=False)[_REACH].first()
            series.append(("on reach", rows, {"marker": "s", "color": MUTED}))
        return series

    def _term_labels(self) -> list[str]:
        table = self.effects.reindex(columns=["reference"])
        references = table.groupby(level=-1, sort=False)["reference"].first()
        return [
            shorten(term) + (f"\nagainst {shorten(level)}" if pd.notna(level) else "")
            for term, level in references.items()
        ]
