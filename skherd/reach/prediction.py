"""Predicting from the bins' saved models."""

import numpy as np

from skherd._groups import blocks
from skherd._threads import map_threads, threads_for
from skherd._typing import Array
from skherd.reach.bins import BinModel
from skherd.reach.calibration import correction
from skherd.reach.families import log_scale
from skherd.reach.inputs import Columns
from skherd.reach.new_pages import new_page_level
from skherd.reach.panel import Panel, build_panel
from skherd.reach.spline import extrapolate, with_coefficients

_LINK_LIMIT = 60.0


def predict_bins(
    bins: list[BinModel], family: str, columns: Columns, n_jobs: int | None, *, as_link: bool
) -> Array:
    """Return ``(n_bins, n_rows)`` expected impressions, or fits."""
    n_jobs = threads_for(len(columns.page), n_jobs)
    panel, age = build_panel(columns, columns.page, n_jobs), columns.age_codes
    result = np.empty((len(bins), len(age)))

    def predict_one(d: int) -> None:
        link = _link(bins[d], panel, panel.audience(d), for_mean=not as_link)
        if as_link:
            result[d] = link
        else:
            to_impressions(bins[d], family, link, age, result[d])

    map_threads(predict_one, range(len(bins)), n_jobs)
    return result


def _link(model: BinModel, panel: Panel, audience: Array | None, *, for_mean: bool) -> Array:
    """Return each row's fit. The page after the last stands for all new ones."""
    by_unit = np.append(model["pages"], np.nan).take(panel.units.page)
    new = np.isnan(by_unit)
    if model["basis"] is not None and audience is not None:
        by_unit += extrapolate(with_coefficients(model["basis"], model["spline"]), audience)
    if new.any():
        level = new_page_level(model["new_pages"], None if audience is None else audience[new])
        by_unit[new] = level + for_mean * model["new_pages"]["spread"]
    return panel.to_rows(by_unit, panel.terms @ model["terms"])


def to_impressions(model: BinModel, family: str, link: Array, age: Array, out: Array) -> None:
    """Turn a fit into expected impressions."""
    calibration = model["calibration"]
    for rows in blocks(len(link)):
        scale = log_scale(family, link[rows]).clip(-_LINK_LIMIT, _LINK_LIMIT)
        if calibration is not None:
            scale += correction(calibration, scale, age[rows])
        np.exp(scale, out=out[rows])
