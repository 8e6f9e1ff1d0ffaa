"""Displays of the first stage."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from skherd._fitting import check_option
from skherd._summary import summary_table, t_columns
from skherd.plots.base import Display, check_estimator
from skherd.reach.bins import BinModel
from skherd.reach.regressor import EdgeRankRegressor
from skherd.reach.spline import evaluate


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

    effects: dict[Any, pd.DataFrame]
    kind: str
    family: str = "lognormal"

    @classmethod
    def from_estimator(
        cls,
        estimator: EdgeRankRegressor,
        kind: str = "audience",
        *,
        bins: Any = None,
        ax: Any = None,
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
        summary, state = estimator.summary(), estimator._state_
        names = state["names"] if bins is None else bins
        for name in names:
            check_option("Each of bins", name, state["names"])
        effects = {}
        for name in names:
            model = state["bins"][state["names"].index(name)]
            if kind == "audience" and model["basis"] is not None:
                effects[name] = _spline(model, estimator.n_clusters_)
            elif kind != "audience" and state["roles"][kind] is not None:
                effects[name] = _levels(
                    summary.loc[name] if len(state["names"]) > 1 else summary, state, kind
                )
        if not effects:
            raise ValueError(
                f"The model has no effect of {kind}: it was not named, or is constant within pages."
            )
        return cls(effects, kind, state["family"]).plot(ax)

    def _draw(self, ax: Any) -> None:
        from matplotlib import colormaps

        n_bins = len(self.effects)
        colours = colormaps["viridis"](np.linspace(0, 0.85, n_bins))
        for d, ((name, effect), colour) in enumerate(
            zip(self.effects.items(), colours, strict=True)
        ):
            if self.kind == "post_type":
                x = np.arange(len(effect)) + 0.7 * (d - (n_bins - 1) / 2) / n_bins
                ax.vlines(x, effect["ci_low"], effect["ci_high"], color=colour)
                ax.plot(x, effect["coef"], "o", markersize=4, color=colour, label=name)
                ax.set_xticks(range(len(effect)), effect.index)
            else:
                ax.fill_between(
                    effect.index,
                    effect["ci_low"],
                    effect["ci_high"],
                    color=colour,
                    alpha=0.15,
                    linewidth=0,
                )
                ax.plot(effect.index, effect["coef"], color=colour, label=name)
        scale = "impressions" if self.family == "gaussian" else "log impressions"
        ax.set(xlabel=self.kind.replace("_", " "), ylabel=f"effect on {scale}")
        if self.kind == "audience":
            ax.set_xscale("log")
        if n_bins > 1:
            ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))


def _spline(model: BinModel, n_clusters: float) -> pd.DataFrame:
    basis = model["basis"]
    assert basis is not None
    low, high = (np.expm1(basis["breaks"]) if basis["log"] else basis["breaks"])[[0, -1]]
    audience = np.geomspace(low or min(1, high / 100), high, 200)
    values = evaluate(basis, audience) - model["spline_centre"]
    std_err = np.sqrt(np.einsum("ij,ij->i", values @ model["spline_covariance"], values))
    return summary_table(
        t_columns(values @ model["spline"], std_err, n_clusters - 1), pd.Index(audience)
    )


def _levels(summary: pd.DataFrame, state: dict[str, Any], kind: str) -> pd.DataFrame:
    """Pick out the type's or the age's rows, which come in that order, and add the reference."""
    levels, follows_type = (
        state["levels"]["terms"],
        kind == "post_age" and state["roles"]["post_type"] is not None,
    )
    start, own = (len(levels[0]) - 1, levels[1]) if follows_type else (0, levels[0])
    others = np.delete(own, state["references"][1 if follows_type else 0])
    rows = summary.iloc[start : start + len(own) - 1].set_axis(others)
    return rows.reindex(own, fill_value=0.0)
