"""A replicate's first scoring step, from sums taken once per cluster."""

from typing import NamedTuple

import numpy as np

from skherd._groups import stable_order
from skherd._typing import Array
from skherd.engagement.design import Design
from skherd.engagement.information import Information
from skherd.engagement.likelihood import Likelihood
from skherd.engagement.outcome import WarmStart

_LONGEST_FIRST_STEP = 0.5


def is_worthwhile(design: Design, clusters: Array) -> bool:
    """Tell whether clusters are so large that their sums take less room than their rows."""
    return design.wide is None and (clusters.max() + 1) * design.n_dense**2 < 4 * len(clusters)


class ClusterSums(NamedTuple):
    """Each cluster's gradient and information at the original fit, per unit of one row's weight."""

    start: WarmStart
    rows: Array
    gradients: Array
    informations: Array
    penalty: Array

    @classmethod
    def of(cls, likelihood: Likelihood, start: WarmStart, clusters: Array) -> "ClusterSums":
        """Take the sums."""
        members = np.split(stable_order(clusters), np.bincount(clusters).cumsum()[:-1])
        gradients, informations = [], []
        for rows in members:
            block = likelihood.block(rows, start.coef, None)
            weight = 1 if likelihood.weights is None else likelihood.weights[rows[0]]
            gradients.append(block.gradient() / weight)
            jacobian = block.into_jacobian()[0]
            informations.append(jacobian @ jacobian.T / weight)
        first_rows = np.array([rows[0] for rows in members])
        return cls(
            start, first_rows, np.array(gradients), np.array(informations), likelihood.penalty[0]
        )

    def warm_start(self, design: Design, weights: Array) -> WarmStart:
        """Step towards the fit at new weights, given for all the original rows."""
        draws, nothing = weights.take(self.rows), np.empty(0)
        dense = np.tensordot(draws, self.informations, 1) + self.penalty
        information = Information(design, dense, nothing, nothing, nothing, nothing)
        step = information.solve(draws @ self.gradients - self.penalty @ self.start.coef)
        step /= max(1, np.abs(step).max() / _LONGEST_FIRST_STEP)
        return WarmStart(self.start.coef + step, self.start.dispersion, information)
