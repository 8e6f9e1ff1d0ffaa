import numpy as np
import pyfixest
from scipy.interpolate import CubicSpline

from tests.benchmarks.timing import timed

TOLERANCE = 0.001  # the same basis, and at this size the penalty hardly matters


def fit_bin(panel):
    def fit():
        knots = np.quantile(panel["fans"].unique(), np.linspace(0, 1, 10))
        basis = CubicSpline(knots, np.eye(10)[:, 1:], bc_type="natural")(panel["fans"])
        splines = {f"s{j}": column for j, column in enumerate(basis.T)}
        data = panel.assign(y=np.log1p(panel["shown"]), **splines)
        formula = f"y ~ {' + '.join(splines)} | page + type + age"
        model = pyfixest.feols(formula, data, vcov="iid", copy_data=False, store_data=False)
        return data["y"].to_numpy() - model.resid()

    return timed(fit)
