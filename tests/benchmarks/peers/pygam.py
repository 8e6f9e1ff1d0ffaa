import numpy as np
from pygam import LinearGAM, f, s

from tests.benchmarks.timing import timed

TOLERANCE = 0.05  # another basis and another smoothing; the noise itself is 0.54


def fit_bin(panel):
    """Fit one bin at one smoothing value."""
    codes = [panel[name].factorize()[0] for name in ("page", "type", "age")]
    X, y = np.column_stack([*codes, np.log1p(panel["fans"])]), np.log1p(panel["shown"])
    terms = f(0, penalties=None) + f(1, penalties=None) + f(2, penalties=None) + s(3, n_splines=10)
    seconds, model = timed(lambda: LinearGAM(terms).fit(X, y))
    return seconds, model.predict(X)
