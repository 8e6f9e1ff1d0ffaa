"""The content's errors: by the jackknife for free terms, and by the posterior for shrunken ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.arrays import ratio
from skherd._base.typing import Array
from skherd._core.jackknife import Regression, jackknife
from skherd._core.ridge import Cells, Posterior


class Correlations(NamedTuple):
    """The correlations of the errors of the ``covered`` terms, outcome after outcome."""

    covered: Array
    matrix: Array


class ContentErrors(NamedTuple):
    """Arrays of two rows: standard errors, and their degrees of freedom.

    They are of the content in each of the ``outcomes``, in the ``common`` regression, and in the
    ``totals`` of each outcome and the common one. ``further`` are of each outcome's own targets.
    """

    outcomes: Array
    common: Array | None
    totals: Array
    further: list[Array]
    correlations: Correlations


class ErrorMethod(NamedTuple):
    """The jackknife's ``keys``, the ridge's ``cells``, and whether the data picked the ridge."""

    keys: Sequence[Array] = ()
    cells: Cells | None = None
    is_chosen: bool = False

    def __call__(self, outcomes: list[Regression], common: Regression | None) -> ContentErrors:
        """Work out the errors of regressions with the same content, on the same clusters."""
        fits = [*outcomes, common] if common else outcomes
        objective, n = outcomes[0].objective, len(outcomes)
        is_free = objective.penalty.ridge[objective.design.content] == 0
        n_free, n_sets = int(is_free.sum()), len(fits) + bool(common) * n

        def with_content(fit: Regression) -> Regression:
            free = fit.objective.design.content_targets[is_free]
            return fit._replace(targets=sparse.vstack([free, fit.targets], format="csr"))

        def combine(shifts: Sequence[Array]) -> Array:
            free, further = zip(*(np.split(own, [n_free], axis=-1) for own in shifts), strict=True)
            totals = [own + free[-1] for own in free[: n_sets - len(free)]]
            return np.concatenate([*free, *totals, *further], axis=-1)

        errors, matrix = jackknife([*map(with_content, fits)], combine, n * n_free, self.keys)
        free, further = np.split(errors, [n_sets * n_free], axis=1)
        content, covered = np.empty((n_sets, 2, len(is_free))), is_free
        content[:, :, is_free] = free.reshape(2, n_sets, n_free).swapaxes(0, 1)
        if (cells := self.cells) is not None:
            shrunk = [
                Posterior.of((own, coef, near.system), cells).errors(own, cells, self.is_chosen)
                for own, near, coef, _ in fits
            ]
            # The error of a sum is at most the sum of the errors.
            std_err, dof = shrunk[-1]
            shrunk += [(own + std_err, np.minimum(own_dof, dof)) for own, own_dof in shrunk[:-1]]
            content[:, :, ~is_free] = shrunk[:n_sets]
            if objective.design.can_be_formed:
                covered, matrix = np.ones_like(is_free), _posterior_covariance(outcomes)
        scale = np.sqrt(matrix.diagonal())
        correlations = Correlations(covered, ratio(matrix, np.outer(scale, scale)))
        of_common, by_outcome = content[n] if common else None, np.split(further, n, axis=1)
        return ContentErrors(content[:n], of_common, content[n + 1 :], by_outcome, correlations)


def _posterior_covariance(outcomes: list[Regression]) -> Array:
    """Return each outcome's, up to a factor. That between outcomes is not known."""
    roots = [fit.near.system.inverse.root[fit.objective.design.content] for fit in outcomes]
    unknown = np.full((len(roots[0]),) * 2, np.nan)
    return np.block([[a @ a.T if a is b else unknown for b in roots] for a in roots])
