"""Displays of the first stage."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from skherd._base.checks import check_option
from skherd._base.summary import summary_table, t_columns
from skherd.plots.base import Axes, Display, check_estimator
from skherd.reach.inputs import FirstStageLayout
from skherd.reach.model import LOG_FAMILIES
from skherd.reach.regressor import EdgeRankRegressor
from skherd.reach.result import BinFit
from skherd.reach.spline import SplineCurve


@dataclass(eq=False)
class ReachDisplay(Display):
    """How reach depends on the audience, the post's age or its type, in each bin.

    Parameters
    ----------
    effects : dict of DataFrame
        For each bin, ``coef``, ``ci_low`` and ``ci_high``, indexed by audience, age or type.
    kind : {"audience", "post_age", "post_type"}
        Which of those it is.
    family : str, default="lognormal"
        The family, which sets the effects' scale.
    """

    effects: dict[Hashable, pd.DataFrame]
    kind: str
    family: str = "lognormal"

    @classmethod
    def from_estimator(
        cls,
        estimator: EdgeRankRegressor,
        kind: str = "audience",
        *,
        bins: Iterable[Hashable] | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot one term of a fitted first stage, with pointwise 95% bands.

        Parameters
        ----------
        estimator : EdgeRankRegressor
            A fitted first stage, such as an engagement model's ``first_stage_``.
        kind : {"audience", "post_age", "post_type"}, default="audience"
            The term. The spline is centred on its mean, and the others on their reference level.
        bins : list, optional
            The bins to show, named as the columns of impressions. By default, all.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        ReachDisplay
            The drawn display.
        """
        check_estimator(estimator, EdgeRankRegressor)
        check_option("kind", kind, ["audience", "post_age", "post_type"])
        summary, result = estimator.summary(), estimator.result_
        effects = {}
        for name in result.names if bins is None else bins:
            check_option("Each of bins", name, result.names)
            fit = result.bins[result.names.index(name)]
            if kind == "audience" and fit.model.basis is not None:
                effects[name] = _spline(fit, fit.model.basis, estimator.n_clusters_)
            elif kind != "audience" and (column := getattr(result.layout.roles, kind)) is not None:
                own = summary.loc[name] if len(result.names) > 1 else summary
                effects[name] = _levels(own, result.layout, column)
        if not effects:
            raise ValueError(
                f"The model has no effect of {kind}: it was not named, or is constant within pages."
            )
        return cls(effects, kind, result.bins[0].model.family).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from matplotlib import colormaps

        n_bins = len(self.effects)
        colours = colormaps["viridis"](np.linspace(0, 0.85, n_bins))
        for d, (name, effect) in enumerate(self.effects.items()):
            low, high, colour = effect["ci_low"], effect["ci_high"], colours[d]
            if self.kind == "post_type":
                x = np.arange(len(effect)) + 0.7 * (d - (n_bins - 1) / 2) / n_bins
                ax.vlines(x, low, high, color=colour)
                ax.plot(x, effect["coef"], "o", markersize=4, color=colour, label=name)
                ax.set_xticks(range(len(effect)), effect.index)
            else:
                ax.fill_between(effect.index, low, high, color=colour, alpha=0.15, linewidth=0)
                ax.plot(effect.index, effect["coef"], color=colour, label=name)
        scale = "log impressions" if self.family in LOG_FAMILIES else "impressions"
        ax.set(xlabel=self.kind.replace("_", " "), ylabel=f"effect on {scale}")
        if self.kind == "audience":
            ax.set_xscale("log")
        if n_bins > 1:
            ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))


def _spline(fit: BinFit, basis: SplineCurve, n_clusters: float) -> pd.DataFrame:
    low, high = basis.audiences[[0, -1]]
    audience = np.geomspace(low or min(1, high / 100), high, 200)
    values = basis(audience) - fit.spline_centre
    std_err = np.sqrt(np.einsum("ij,ij->i", values @ fit.spline_covariance, values))
    columns = t_columns(values @ fit.model.spline, std_err, n_clusters - 1)
    return summary_table(columns, pd.Index(audience))


def _levels(summary: pd.DataFrame, layout: FirstStageLayout, column: int) -> pd.DataFrame:
    """Pick out one category's rows, and add its reference."""
    j = layout.roles.terms().index(column)
    levels, rows = pd.Index(layout.levels[j]), summary[sum(layout.widths[:j]) :][: layout.widths[j]]
    return rows.set_axis(levels[1:]).reindex(levels.sort_values(), fill_value=0.0)
