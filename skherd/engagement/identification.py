"""Naming the content terms that the data cannot estimate."""

import numpy as np

from skherd._base.checks import FitFailed
from skherd._base.typing import Array
from skherd._core.system import System
from skherd._tables.terms import describe_dependence
from skherd.engagement.model import EngagementPart

_EXTREME = 1e-6


def refuse_collinear(terms: list[str], is_needed: Array, system: System, page: int | None) -> None:
    """Refuse a term that is constant, or that the other terms and all the controls explain.

    ``page`` is the control that ``within_page`` added.
    """
    design = system.design
    lost = np.flatnonzero(system.unidentified(design.content_targets))
    if not is_needed[lost].any():
        return
    term, sizes = lost[is_needed[lost]][-1], np.where(design.sizes > 0, design.sizes, 1)
    moves = sizes * system.unseen_part(design.content_targets[[term]].toarray()[0])
    moves /= moves[design.content[term]]
    others = [terms[j] for j in lost[lost != term] if abs(moves[design.content[j]]) > 1e-4]
    # A shift that all of a control's levels share is the intercepts' doing.
    spreads = [np.abs(e[0]) if len(e) == 1 else np.ptp(e) for e in design.control_effects(moves)]
    used = [c for c, spread in zip(design.controls, spreads, strict=True) if spread > 1e-4]
    names = [control.name for control in used]

    cure = "Drop it from content, or set alpha above zero."
    if len(used) > 1 or any(control.codes is None for control in used):
        reason = f"Term {terms[term]!r} is collinear with the controls {names}"
        reason += f" and {others[:6]}" if others else ""
    elif not others and not used and np.ptp(moves[: design.n_intercepts]) > 1e-4:
        reason, cure = f"Term {terms[term]!r} is collinear with the bins", "Use bin_alpha='auto'."
    else:
        reason = describe_dependence(terms[term], others, next(iter(names), None))
    if page is not None and spreads[page] > 1e-4:
        cure += " To compare pages with each other, at the risk of crediting content with their"
        cure += " appeal, set within_page=False."
    raise FitFailed(f"{reason}. {cure}")


def separated_rows(overall: float, part: EngagementPart, rate: Array) -> Array:
    """Mark the rows that a fit explains by running off to a rate of 0 or of 1."""
    never = (part.model.counts == 0) & (rate < _EXTREME * overall)
    return never | ((part.model.counts == part.model.trials) & (rate > 1 - _EXTREME))


def at_the_limit(moves: Array) -> Array:
    """Return what terms without a finite estimate tend to, given how far the fit took them."""
    return np.where(np.abs(moves) > 8, np.copysign(np.inf, moves), np.nan)
