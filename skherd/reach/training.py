"""Fitting all bins on encoded rows, with the original weights or with a replicate's."""

from typing import NamedTuple

from skherd._clusters import Clusters
from skherd._threads import map_threads
from skherd._typing import Array
from skherd.reach.bins import BinModel, Inference, Settings, choose_smooth, fit_bin, to_impressions
from skherd.reach.errors import jackknife_factors
from skherd.reach.families import COUNT_FAMILIES
from skherd.reach.panel import Panel
from skherd.reach.solver import Weighted
from skherd.reach.spline import Smooth


class Training(NamedTuple):
    """The encoded rows. ``smooths`` holds each bin's basis once a first fit has chosen it."""

    panel: Panel
    impressions: list[Array]
    settings: Settings
    smooths: list[Smooth | None] | None = None


class Fitted(NamedTuple):
    """Each bin's model, with the shared part of the solve and the bases that were used."""

    bins: list[BinModel]
    data: Weighted
    smooths: list[Smooth | None]


def fit_bins(
    training: Training,
    weights: Array | None,
    *,
    rows: Array | None = None,
    clusters: Clusters | None = None,
    expected: Array | None = None,
    n_jobs: int | None = None,
) -> Fitted:
    """Fit every bin on the given rows, and write their expected impressions to ``expected``."""
    settings = training.settings
    panel = training.panel if rows is None else training.panel.take(rows)
    data, age = Weighted(panel, weights), panel.age.take(panel.cells.of_row)
    inference = None
    if clusters is not None:
        shared = settings.family not in COUNT_FAMILIES
        inference = Inference(clusters, jackknife_factors(data, clusters) if shared else None)

    def fit_one(d: int) -> tuple[BinModel, Smooth | None]:
        smooth = (
            choose_smooth(panel, d, settings) if training.smooths is None else training.smooths[d]
        )
        y = training.impressions[d] if rows is None else training.impressions[d].take(rows)
        model, link = fit_bin(data, panel.audience(d), smooth, y, age, settings, inference)
        if expected is not None:
            expected[d] = to_impressions(model, settings.family, link, age)
        return model, smooth

    # pyGAM's output is caught by swapping stdout, which threads would share.
    fits = map_threads(
        fit_one, range(len(training.impressions)), None if settings.use_pygam else n_jobs
    )
    return Fitted([model for model, _ in fits], data, [smooth for _, smooth in fits])
