"""The content's errors: by the jackknife for free terms, and by the posterior for shrunken ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.groups import ratio
from skherd._base.parts import Parts
from skherd._base.summary import Estimates
from skherd._base.typing import Array
from skherd._core.expansion import Expansion
from skherd._core.jackknife import Shifts, jackknife, standard_errors
from skherd._core.objective import Objective
from skherd._core.ridge import Cells, Posterior


class TermErrors(NamedTuple):
    """The shifts of the free terms, and the errors and degrees of freedom of the others.

    ``posterior`` is all the terms' covariance, up to a factor, if there is a ridge and room for it.
    """

    is_free: Array
    ways: list[Parts[Shifts]]
    std_err: Array
    dof: Array
    posterior: Array | None = None

    def estimates(self, coef: Array, bias: Array) -> Estimates:
        """Attach the errors to their estimates."""
        errors = np.empty((2, len(coef)))
        errors[:, ~self.is_free] = self.std_err, self.dof
        if self.ways:
            errors[:, self.is_free] = standard_errors(self.ways)
        return Estimates(coef, np.where(np.isfinite(coef), errors[0], np.inf), errors[1], bias)

    def plus(self, other: "TermErrors") -> "TermErrors":
        """Return the errors of each term plus its counterpart: for shrunken ones, a bound."""
        ways = [
            own.map(Shifts.plus, theirs) for own, theirs in zip(self.ways, other.ways, strict=True)
        ]
        std_err, dof = self.std_err + other.std_err, np.minimum(self.dof, other.dof)
        return TermErrors(self.is_free, ways, std_err, dof)


class ErrorMethod(NamedTuple):
    """The jackknife's ``keys``, the ridge's ``cells``, and whether the data picked the ridge."""

    keys: list[Array]
    cells: Cells | None
    is_chosen: bool

    def __call__(
        self,
        objective: Objective,
        near: Expansion,
        coef: Array,
        further: sparse.csr_array | None = None,
    ) -> tuple[TermErrors, list[Parts[Shifts]]]:
        """Return the content's errors, and the jackknife's shifts of ``further @ coef``."""
        design, ridge = objective.design, objective.penalty.ridge
        is_free = ridge[design.content] == 0
        targets, n_free = design.content_targets[is_free], np.count_nonzero(is_free)
        if further is not None:
            targets = sparse.vstack([targets, further], format="csr")
        ways = jackknife(objective, near, coef, targets, self.keys) if targets.shape[0] else []
        own = [way.map(lambda own: own.select(slice(n_free))) for way in ways if n_free]
        errors = TermErrors(is_free, own, np.empty(0), np.empty(0))
        if self.cells is not None:
            posterior = Posterior.of(objective, near.system, coef, self.cells)
            std_err, dof = posterior.errors(ridge, self.cells, self.is_chosen)
            root = near.system.inverse.root[design.content] if design.can_be_formed else None
            errors = TermErrors(is_free, own, std_err, dof, None if root is None else root @ root.T)
        return errors, [way.map(lambda own: own.select(slice(n_free, None))) for way in ways]


def correlations(outcomes: Sequence[TermErrors]) -> tuple[Array, Array]:
    """Mark the terms whose correlations can be given, and give them across all outcomes."""
    first, n = outcomes[0], len(outcomes[0].is_free)
    if first.posterior is not None:
        covered, matrix = np.ones(n, dtype=bool), np.full((n * len(outcomes),) * 2, np.nan)
        for i, errors in enumerate(outcomes):
            matrix[i * n : i * n + n, i * n : i * n + n] = errors.posterior
    else:
        covered, matrix = first.is_free, np.zeros((np.sum(first.is_free) * len(outcomes),) * 2)
        for way, *others in [*zip(*(errors.ways for errors in outcomes), strict=True)][:2]:
            matrix += way.sum(_cross_products, *others)
    scale = np.sqrt(matrix.diagonal())
    return covered, ratio(matrix, np.outer(scale, scale))


def _cross_products(*outcomes: Shifts) -> Array:
    shifts = np.hstack([own.values for own in outcomes])
    return (shifts.T * outcomes[0].copies) @ shifts
