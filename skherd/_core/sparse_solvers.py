"""Solving with information that is too wide to hold densely."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, cg, splu

from skherd._base.arrays import inverse_root
from skherd._base.checks import FitFailed
from skherd._base.typing import Array

_DAMPING = 1e-10  # stops rounding error growing in the directions that fixed effects share
_CG_STEPS = 1000


def crossed_solver(block: sparse.csr_array) -> Callable[[Array], Array]:
    """Return a function that solves with the block of several fixed effects.

    Levels that link up in long chains are slow to iterate over, but they can be ordered into a
    narrow band, which is quick to factorise. Where levels mix well, it is the other way round.
    """
    unit = inverse_root(block.diagonal())
    scaled = sparse.csr_array(block * unit * unit[:, None] + _DAMPING * sparse.eye_array(len(unit)))
    place = np.argsort(reverse_cuthill_mckee(scaled, symmetric_mode=True))
    band = place - np.minimum.reduceat(place[scaled.indices], scaled.indptr[:-1])
    if np.square(band, dtype=float).sum() > _CG_STEPS * scaled.nnz:
        return lambda vector: unit * conjugate_gradients(scaled, unit * vector, 1e-8)
    factors = splu(scaled.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def solve(vector: Array) -> Array:
        damped = factors.solve(unit * vector)
        return unit * (damped + _DAMPING * factors.solve(damped))  # undoes the damping's bias

    return solve


def conjugate_gradients(
    matrix: sparse.csr_array | LinearOperator, vector: Array, tolerance: float
) -> Array:
    """Solve to a relative tolerance, or fail."""
    solution, status = cg(matrix, vector, rtol=tolerance)
    if status != 0:
        raise FitFailed(
            f"The solve for {len(vector):,} levels and sparse terms did not converge. Drop a "
            "control, merge its rare levels, or raise alpha."
        )
    return solution
