"""The pages' effects, as predictions use them.

Content is compared within pages, so each page has a free effect ``u``. A small page's is mostly its
posts' luck, and a new page has none. Predictions therefore shrink them (Fay and Herriot, 1979):

    u = level + shares @ g + appeal + luck,   appeal ~ N(0, tau**2),   luck ~ N(0, v)

where ``shares`` is the page's mix of bins. That also recovers what differences between pages say of
the bins' rates, which the comparison within pages leaves unused.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from skherd._groups import distinct_rows, ratio, summing_matrix
from skherd._typing import Array
from skherd.engagement.dispersion import estimate_dispersion
from skherd.engagement.result import Predictor
from skherd.engagement.solver import BIN_SPREAD, Likelihood

_SILENT_VARIANCE = 2.0  # that of the logarithm of half an event


class Pages(NamedTuple):
    """Which control is the page, and each row's post where that is known."""

    control: int
    post: Array | None

    def take(self, rows: Array) -> "Pages":
        """Keep the given rows."""
        return Pages(self.control, None if self.post is None else self.post.take(rows))

    def shrink(self, predictor: Predictor, likelihood: Likelihood, rate: Array) -> Predictor:
        """Return the predictor with its pages shrunk, and with a rule for new ones."""
        _, page, n_pages, _ = likelihood.design.controls[self.control]
        assert page is not None
        adding = summing_matrix(page, n_pages, likelihood.weigh(likelihood.model.trials))
        shares = np.array([adding @ row for row in likelihood.model.shares]).T
        present = np.flatnonzero(np.bincount(page, minlength=n_pages))
        shares = shares[present] / shares[present].sum(axis=1, keepdims=True)
        luck = self._luck(likelihood, rate, page, n_pages)[present]
        found = predictor.controls[self.control][present]

        by_bin, appeal = _regress(found, luck, shares)
        trust = appeal / (appeal + luck)
        controls, effects = list(predictor.controls), np.zeros(n_pages)
        effects[present] = trust * found + (1 - trust) * (shares @ by_bin)
        controls[self.control] = effects
        # A new page's unknown appeal raises its mean rate above its median.
        return predictor._replace(controls=controls, new_pages=by_bin + appeal / 2)

    def _luck(self, likelihood: Likelihood, rate: Array, page: Array, n_pages: int) -> Array:
        """Return the variance of each page's effect, from the spread between its posts."""
        model, copies = likelihood.model, likelihood.weigh(np.ones(len(page)))
        counts, mean = model.counts, model.trials * rate
        engaged = np.bincount(page, copies * counts, n_pages) > 0
        pull = mean / (1 + model.dispersion * mean)
        if self.post is not None:
            post, rows = distinct_rows(page, [self.post])
            counts, mean, pull = (np.bincount(post, copies * x) for x in (counts, mean, pull))
            page, copies = page[rows], np.ones(len(rows))
        share = pull / np.bincount(page, copies * pull).take(page)
        # A page's own effect has taken up each post's share of its residual.
        squares = (counts - mean) ** 2 / np.maximum(1 - share, 0.5)
        spread = estimate_dispersion(squares - mean, mean, copies * engaged[page] * (share < 0.5))
        luck = np.bincount(page, copies * share**2 * (spread + ratio(np.ones(1), mean)), n_pages)
        return np.where(engaged, luck, _SILENT_VARIANCE)


def _regress(effects: Array, luck: Array, shares: Array) -> tuple[Array, float]:
    """Return ``level + g`` and ``tau**2``, by restricted maximum likelihood."""
    n_bins = shares.shape[1]
    prior = (np.eye(n_bins) - 1 / n_bins) / BIN_SPREAD**2

    def fit(appeal: float) -> tuple[float, Array]:
        weights = 1 / (appeal + luck)
        information, score = shares.T * weights @ shares + prior, (weights * effects) @ shares
        by_bin = np.linalg.solve(information, score)
        deviance = weights @ effects**2 - score @ by_bin - np.log(weights).sum()
        return deviance + np.linalg.slogdet(information)[1], by_bin

    if len(effects) == 1:
        return np.full(n_bins, effects[0]), 0.0
    options = {"xatol": 1e-8}
    spread = minimize_scalar(lambda sd: fit(sd**2)[0], bounds=(0, 3), options=options).x
    return fit(spread**2)[1], float(spread**2)
