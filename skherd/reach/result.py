"""What a fit of the first stage leaves, and how earlier formats become it."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skherd._base.arrays import blocks
from skherd._base.checks import warn
from skherd._base.summary import Estimates, term_index
from skherd._base.threads import map_threads, threads_for
from skherd._base.typing import Array
from skherd.reach.inputs import FirstStageColumns, FirstStageLayout
from skherd.reach.model import BinModel
from skherd.reach.panel import build_panel
from skherd.reach.spline import SplineCurve

_index = lru_cache(1)(term_index)  # building it takes a quarter of a small replicate's time


class BinFit(NamedTuple):
    """One bin's fit. ``audience`` and ``impressions`` are means over the training rows.

    The model's terms are finite, and predict. ``effects`` is what is reported: there, a term
    without a finite estimate is -inf, inf or NaN.
    """

    model: BinModel
    effects: Estimates
    spline_centre: Array
    spline_covariance: Array
    audience: float
    impressions: float
    gcv: float
    edf: float
    r2: float
    smoothing: float
    theta: float
    converged: bool

    def with_effects(self, coef: Array, typical: Array) -> "BinFit":
        """Return a copy with other effects, and the same fit where the terms are ``typical``."""
        model = self.model
        steps = np.where(np.isfinite(coef), coef - model.terms, 0)
        new_pages = model.new_pages._replace(intercept=model.new_pages.intercept - steps @ typical)
        pages, terms = model.pages - steps @ typical, model.terms + steps
        model = model._replace(pages=pages, terms=terms, new_pages=new_pages)
        return self._replace(model=model, effects=Estimates.without_errors(coef))


class FirstStageFit(NamedTuple):
    """A whole fit. ``names`` are the bins', and ``is_flat`` says that y was one-dimensional.

    ``is_unbounded`` marks the effects without a finite estimate, until a warning has named them.
    """

    layout: FirstStageLayout
    terms: list[str]
    names: list[Hashable]
    bins: list[BinFit]
    is_flat: bool
    why_no_errors: str | None
    is_unbounded: Array | None = None

    @property
    def effects(self) -> Estimates:
        """All bins' effects, end to end."""
        return Estimates.joined([fit.effects for fit in self.bins])

    @property
    def index(self) -> pd.Index:
        """The labels of those effects."""
        return _index(tuple(self.terms), "bin", tuple(self.names)).copy()

    def describe(self, marks: Array) -> str:
        """Name the terms and bins of some of those effects."""
        marks = marks.reshape(len(self.bins), -1)
        terms = [self.terms[j] for j in np.flatnonzero(marks.any(axis=0))]
        bins = [self.names[d] for d in np.flatnonzero(marks.any(axis=1))]
        return f"{terms!r:.300}" + (f" in {bins!r:.200}" if len(self.bins) > 1 else "")

    def warn_of_unbounded(self) -> None:
        """Say why some effects are not finite."""
        if self.is_unbounded is not None and self.is_unbounded.any():
            warn(
                f"The effect on reach of {self.describe(self.is_unbounded)} has no finite "
                "estimate: the rows with it, or those that it is compared with, have no "
                "impressions. Its error is infinite, and the rest of the fit stands. Merge rare "
                "values, or change the family."
            )

    def why_not_converged(self) -> str | None:
        """Name the bins that did not converge, if there are any."""
        failed = [self.names[d] for d, fit in enumerate(self.bins) if not fit.converged]
        cure = "Fix the smoothing, try fewer knots (n_knots), or change the family."
        return f"The fit of {failed} did not converge. {cure}" if failed else None

    def predict(self, columns: FirstStageColumns, n_jobs: int | None, *, as_link: bool) -> Array:
        """Return ``(n_bins, n_rows)`` expected impressions, or fits."""
        n_jobs = threads_for(len(columns.page), n_jobs)
        panel, age = build_panel(columns, columns.page, n_jobs), columns.age
        result = np.empty((len(self.bins), len(age)))

        def predict_one(d: int) -> None:
            model = self.bins[d].model
            link = model.link(panel, panel.audience(d), for_mean=not as_link)
            for rows in blocks(len(age)):
                result[d, rows] = link[rows] if as_link else model.mean(link[rows], age[rows])

        map_threads(predict_one, range(len(self.bins)), n_jobs)
        return result


def from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a model saved in format 1, as they are saved now."""
    saved = dict(saved)
    old = saved.pop("_state_")
    limits, levels = np.where(old["identified"], 0, np.nan), old["levels"]["terms"]

    def curve(pieces: dict[str, Any] | None) -> SplineCurve | None:
        return SplineCurve.of_pieces(**pieces) if pieces else None

    def one_bin(fit: dict[str, Any]) -> dict[str, object]:
        model = {key: fit[key] for key in ("pages", "spline", "terms", "calibration")}
        model["new_pages"] = fit["new_pages"] | {"curve": curve(fit["new_pages"]["curve"])}
        model |= {"family": old["family"], "basis": curve(fit["basis"])}
        std_err = np.where(old["single"], np.inf, fit["std_err"]) + limits
        effects = Estimates(fit["terms"] + limits, std_err, fit["dof"], np.zeros(len(limits)))
        kept = {key: fit[key] for key in BinFit._fields[2:]}
        return kept | {"model": model, "effects": effects}

    layout = {"roles": old["roles"], "pages": old["levels"]["pages"], "levels": levels}
    result = {key: old[key] for key in ("terms", "names", "is_flat")} | {"layout": layout}
    result |= {"bins": list(map(one_bin, old["bins"])), "why_no_errors": old["objection"]}
    return saved | {"result_": result}
