"""Seeds."""

import numpy as np

from skherd._base.typing import Seed


def as_generator(random_state: Seed) -> np.random.Generator:
    """Accept scikit-learn's forms of ``random_state`` as well as NumPy's."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    return np.random.default_rng(random_state)
