"""The forest plot of content effects."""

import textwrap
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from skherd.engagement.estimator import SelectionCorrectedEngagement
from skherd.plots.base import MUTED, Display, check_estimator


@dataclass(eq=False)
class EffectsDisplay(Display):
    """Odds ratios with 95% intervals for each outcome, corrected beside uncorrected.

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
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        ax: Any = None,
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

    def _draw(self, ax: Any) -> None:
        from matplotlib.ticker import LogLocator, MaxNLocator

        table = self.effects
        outcomes = (
            {"": table}
            if table.index.nlevels == 1
            else {f"{name}, ": table.loc[name] for name in table.index.unique(0)}
        )
        terms = table.index.unique(-1)
        kinds = {"corrected": ["odds_ratio", "ci_low", "ci_high"]}
        if "uncorrected" in table:
            kinds["uncorrected"] = ["uncorrected", "uncorrected_low", "uncorrected_high"]
        n_series = len(outcomes) * len(kinds)
        offsets = iter(0.17 * min(1, 4 / n_series) * (np.arange(n_series) - (n_series - 1) / 2))
        for number, (outcome, rows) in enumerate(outcomes.items()):
            for kind, columns in kinds.items():
                y = terms.get_indexer(rows.index) + next(offsets)
                centre, low, high = rows[columns].to_numpy().T
                colour, is_main, is_finite = f"C{number}", kind == "corrected", np.isfinite(high)
                ax.plot(
                    centre,
                    y,
                    "o",
                    color=colour,
                    markerfacecolor=colour if is_main else "white",
                    label=outcome + kind,
                )
                ax.hlines(
                    y[is_finite],
                    low[is_finite],
                    high[is_finite],
                    color=colour,
                    alpha=1 if is_main else 0.5,
                    zorder=1,
                )
                for height in y[~is_finite]:
                    ax.axhline(height, color=colour, linestyle=":", zorder=1)
        for place in range(1, len(terms), 2):
            ax.axhspan(place - 0.5, place + 0.5, color=MUTED, alpha=0.1, linewidth=0, zorder=0)
        ax.axvline(1, color=MUTED, linewidth=0.8, zorder=0)
        ax.set_xscale("log")
        is_narrow = ax.get_xlim()[1] < 5 * ax.get_xlim()[0]
        ax.xaxis.set_major_locator(
            MaxNLocator(7, steps=[1, 2, 5, 10]) if is_narrow else LogLocator(subs=(1, 2, 5))
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
        ax.set_yticks(
            range(len(terms)), [textwrap.shorten(term, 45, placeholder="…") for term in terms]
        )
        ax.set(xlabel="odds ratio", ylim=(len(terms) - 0.5, -0.5))
        ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
