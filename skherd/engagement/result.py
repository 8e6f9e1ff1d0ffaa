"""What a fit of the engagement model leaves, and how earlier formats become it."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from skherd._base.summary import Estimates
from skherd._base.typing import Array
from skherd._core.errors import Correlations
from skherd.engagement.content import ContentSpec
from skherd.engagement.controls import ControlSpec
from skherd.engagement.luck import Luck


class Predictor(NamedTuple):
    """The finite coefficients that predictions use.

    A new page's effect is ``new_pages`` times its shares of the bins, or else zero.
    """

    intercept: Array
    content: Array
    controls: list[Array]
    new_pages: Array | None = None


class OutcomeFit(NamedTuple):
    """One outcome's fit, in log odds. Each control's effects average zero over impressions.

    ``total`` adds the effects on reach to ``effects``. ``bins`` holds the bins' log odds.
    """

    predictor: Predictor
    effects: Estimates
    dispersion: float
    bin_alpha: float
    alpha: float
    total: Estimates | None = None
    bins: Estimates | None = None
    luck: Luck | None = None


class ReachFit(NamedTuple):
    """The content's effects on log impressions, and the factor by which they move a prediction."""

    effects: Estimates
    predictor: Predictor
    controls: list[ControlSpec]
    alpha: float


class Layout(NamedTuple):
    """What a fit read. ``exposure`` is "observed" where "auto" had no first stage."""

    exposure: str
    impressions: list[int]
    content: ContentSpec
    controls: list[ControlSpec]
    outcomes: list[Hashable]
    is_flat: bool

    def positions(self) -> set[int]:
        """List the columns of content and controls."""
        text = [] if self.content.text is None else [self.content.text]
        controls = [control.position for control in self.controls]
        return {*self.content.dense, *self.content.sparse, *text, *controls}


class EngagementFit(NamedTuple):
    """A whole fit. ``mix`` is the bins' shares of all impressions.

    ``why_no_errors`` is a message, if the clusters are not known.
    """

    layout: Layout
    outcomes: list[OutcomeFit]
    reach: ReachFit | None
    mix: Array
    why_no_errors: str | None
    correlations: Correlations | None = None


def with_effects(fit: EngagementFit, typical: Array, values: Array) -> EngagementFit:
    """Return a fit with other content effects, and the same rate where content is ``typical``.

    A term's effect on reach rests on the same clusters, so it moves along.
    """

    def moved(predictor: Predictor, steps: Array) -> Predictor:
        intercept = predictor.intercept - steps @ typical
        return predictor._replace(intercept=intercept, content=predictor.content + steps)

    outcomes, reach = [], fit.reach
    for outcome, coef in zip(fit.outcomes, np.split(values, len(fit.outcomes)), strict=True):
        steps = np.where(np.isfinite(coef), coef - outcome.predictor.content, 0)
        effects = outcome.effects._replace(coef=coef)
        predictor = moved(outcome.predictor, steps)
        outcomes.append(outcome._replace(predictor=predictor, effects=effects))
        if reach is not None:
            effects = reach.effects._replace(coef=reach.effects.coef + steps)
            reach = reach._replace(predictor=moved(reach.predictor, steps), effects=effects)
    return fit._replace(outcomes=outcomes, reach=reach)


def from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a model saved in format 1, as they are saved now."""
    saved = saved | {"text": None, "vectorizer": None}
    old = saved.pop("_state_", None)
    names = list(saved.get("feature_names_in_", range(saved.get("n_features_in_", 0))))
    stage = getattr(saved["first_stage"], "estimator", saved["first_stage"])
    page, controls = getattr(stage, "page", None), saved["controls"]
    listed = [controls] if isinstance(controls, str) else controls
    names_page = isinstance(listed, list | tuple) and "page" in listed
    saved["within_page"] = names_page
    if old is None:
        return saved

    if page is not None:
        page = np.ravel(page)[0]
        position = names.index(page) if isinstance(page, str) else page % len(names)
        saved["within_page"] = position in old["controls"]
        if names_page and "page" not in names:
            saved["controls"] = [key for key in listed if key != "page"]
    elif saved["clustered_by_"] == "page":
        saved["cluster"] = "page"
    roles = {old["post_type"]: "post_type", old["post_age"]: "post_age"}
    specs = [ControlSpec(i, levels, roles.get(i)) for i, levels in old["controls"].items()]
    described = ContentSpec(**old["content"]), specs, old["names"], old["is_flat"]
    layout, outcomes = Layout(old["exposure"], old["impressions"], *described), []
    for fit in old["outcomes"]:
        predictor = Predictor(fit["intercept"], fit["content"], fit["controls"])
        effects = Estimates(fit["content"], fit["std_err"], fit["dof"], np.zeros(len(fit["dof"])))
        settings = fit["dispersion"], saved["bin_alpha"], saved["alpha"]
        outcomes.append(OutcomeFit(predictor, effects, *settings))
    result = EngagementFit(layout, outcomes, None, old["mix"], old["objection"])
    return saved | {"vectorizer_": None, "result_": result}
