"""Opening first stages that were saved in an earlier format."""

from typing import Any

import numpy as np


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Convert format 1, in which references came first, and all bins shared their marks."""
    state = dict(state)
    identified, single = state.pop("identified"), state.pop("single")
    limits = np.where(identified, 0, np.nan)
    bins = [
        model | {"limits": limits, "std_err": np.where(single, np.inf, model["std_err"]) + limits}
        for model in state["bins"]
    ]
    return state | {"bins": bins, "references": [0] * len(state["levels"]["terms"])}
