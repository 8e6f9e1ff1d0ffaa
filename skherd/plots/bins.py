"""The display of the feed's selection among bins."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from skherd.engagement.estimator import SelectionCorrectedEngagement
from skherd.plots.base import MUTED, Axes, Display, check_estimator
from skherd.reach.regressor import EdgeRankRegressor


@dataclass(eq=False)
class BinShareDisplay(Display):
    """Each bin's share of the impressions, beside its share of the audience or of the engagement.

    Parameters
    ----------
    shares : DataFrame
        A column for each thing that is shared out, such as ``impressions``, indexed by bin.
    """

    shares: pd.DataFrame

    @classmethod
    def from_estimator(
        cls,
        estimator: EdgeRankRegressor | SelectionCorrectedEngagement,
        *,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot the shares in a fitted model's training rows.

        Parameters
        ----------
        estimator : EdgeRankRegressor or SelectionCorrectedEngagement
            A first stage with one audience column per bin, to see whom the feed favours. Or an
            engagement model, to see whom each outcome is estimated to come from.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        BinShareDisplay
            The drawn display.
        """
        is_engagement = isinstance(estimator, SelectionCorrectedEngagement)
        amounts = _engagement(estimator) if is_engagement else _audience(estimator)
        return cls(amounts / amounts.sum()).plot(ax)

    def _draw(self, ax: Axes) -> None:
        places, height = np.arange(len(self.shares)), 0.8 / self.shares.shape[1]
        for number, (name, shares) in enumerate(self.shares.items()):
            colour = f"C{number - 1}" if number else MUTED
            y = places - 0.4 + height * (number + 0.5)
            ax.barh(y, 100 * shares, height, color=colour, label=f"of the {name}")
        ax.set_yticks(places, self.shares.index)
        ax.set(xlabel="share (%)", ylim=(len(places) - 0.5, -0.5))
        ax.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1))


def _engagement(model: SelectionCorrectedEngagement) -> pd.DataFrame:
    rates = model.bin_rates()
    outcomes = {"engagement": rates}
    if rates.index.nlevels > 1:
        outcomes = {name: rates.loc[name] for name in rates.index.unique(0)}
    shares = next(iter(outcomes.values()))["share"]
    engaged = {name: shares * own["rate"] for name, own in outcomes.items()}
    return pd.DataFrame({"impressions": shares} | engaged)


def _audience(stage: EdgeRankRegressor) -> pd.DataFrame:
    check_estimator(stage, EdgeRankRegressor)
    result = stage.result_
    if len(result.layout.roles.audience) != len(result.names):
        raise ValueError("Shares of the audience need one audience column for each bin.")
    means = [(fit.audience, fit.impressions) for fit in result.bins]
    return pd.DataFrame(means, result.names, ["audience", "impressions"])
