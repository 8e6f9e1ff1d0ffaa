"""Display classes in scikit-learn's style. Drawing needs matplotlib, from the ``plot`` extra."""

from skherd.plots.bins import BinShareDisplay
from skherd.plots.copying import CopyingDisplay
from skherd.plots.effects import EffectsDisplay
from skherd.plots.growth import GrowthDisplay
from skherd.plots.herding import GoodnessDisplay, ThreadDisplay
from skherd.plots.ranking import RankingDisplay
from skherd.plots.reach import ReachDisplay

__all__ = [
    "BinShareDisplay",
    "CopyingDisplay",
    "EffectsDisplay",
    "GoodnessDisplay",
    "GrowthDisplay",
    "RankingDisplay",
    "ReachDisplay",
    "ThreadDisplay",
]
