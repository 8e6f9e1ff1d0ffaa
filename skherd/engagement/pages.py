"""The pages' effects, as predictions use them.

Content is compared within pages, so each page has a free effect ``u``. A small page's is mostly its
posts' luck, and a new page has none. Predictions therefore shrink them (Fay and Herriot, 1979):

    u = level + shares @ g + appeal + luck,   appeal ~ N(0, tau**2),   luck ~ N(0, v)

where ``shares`` is the page's mix of bins. That also recovers what differences between pages say of
the bins' rates, which the comparison within pages leaves unused.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from skherd._base.arrays import ratio, summing_matrix
from skherd._base.groups import distinct_rows, is_constant_within, one_row_each
from skherd._base.parts import Parts
from skherd._base.threads import map_threads
from skherd._base.typing import Array
from skherd.engagement.dispersion import estimate_dispersion
from skherd.engagement.model import EngagementPart, Likelihood
from skherd.engagement.result import Predictor
from skherd.engagement.solver import BIN_SPREAD

_SILENT_VARIANCE = 2.0  # that of the logarithm of half an event


class Posts(NamedTuple):
    """Each post's page, copies, counts and fitted mean, and its pull on its page's effect."""

    page: Array
    copies: Array
    counts: Array
    mean: Array
    pull: Array


class Pages(NamedTuple):
    """Which control is the page, and each row's post where that is known."""

    control: int
    posts: Parts[Array | None]

    def shrink(self, predictor: Predictor, fitted: Likelihood, rates: Parts[Array]) -> Predictor:
        """Return the predictor with its pages shrunk, and with a rule for new ones."""
        shares = fitted.parts.sum(partial(_trials_by_bin, self.control))
        present = np.flatnonzero(shares.sum(axis=1))
        shares = shares[present] / shares[present].sum(axis=1, keepdims=True)
        controls, found = list(predictor.controls), predictor.controls[self.control]
        posts = fitted.parts.map(partial(_by_post, self.control), rates, self.posts).keep()
        luck = _luck(posts, len(found))[present]

        by_bin, appeal = _regress(found[present], luck, shares)
        trust = appeal / (appeal + luck)
        controls[self.control] = effects = np.zeros(len(found))
        effects[present] = trust * found[present] + (1 - trust) * (shares @ by_bin)
        # A new page's unknown appeal raises its mean rate above its median.
        return predictor._replace(controls=controls, new_pages=by_bin + appeal / 2)


def _trials_by_bin(control: int, part: EngagementPart) -> Array:
    _, page, n_pages, _ = part.design.controls[control]
    assert page is not None
    adding = summing_matrix(page, n_pages, part.weigh(part.model.trials))
    return np.array(map_threads(adding.dot, list(part.model.shares), part.n_jobs)).T


def _by_post(control: int, part: EngagementPart, rate: Array, post: Array | None) -> Posts:
    page, mean = part.design.controls[control].codes, part.model.trials * rate
    assert page is not None
    amounts = part.model.counts, mean, mean / (1 + part.model.dispersion * mean)
    if post is None:
        return Posts(page, part.weigh(np.ones(len(page))), *amounts)
    rows = one_row_each(post)
    if not is_constant_within(page, post, rows):  # each page numbers its own posts
        post, rows = distinct_rows(page, [post])
    sums = (np.bincount(post, part.weigh(amount)) for amount in amounts)
    return Posts(page[rows], 1.0 * (np.bincount(post) > 0), *sums)


def _luck(posts: Parts[Posts], n_pages: int) -> Array:
    """Return the variance of each page's effect, from the spread between its posts."""

    def by_page(own: Posts, *amounts: Array) -> list[Array]:
        return [np.bincount(own.page, own.copies * amount, n_pages) for amount in amounts]

    def share(own: Posts) -> Array:
        return ratio(own.pull, pulls.take(own.page))

    def excess(own: Posts) -> tuple[Array, Array, Array]:
        # A page's own effect has taken up each post's share of its residual.
        squares = (own.counts - own.mean) ** 2 / np.maximum(1 - share(own), 0.5)
        is_telling = (counts.take(own.page) > 0) & (share(own) < 0.5)
        return squares - own.mean, own.mean, own.copies * is_telling

    counts, pulls = posts.sum(lambda own: by_page(own, own.counts, own.pull))
    spread = estimate_dispersion(posts.map(excess))
    [luck] = posts.sum(lambda own: by_page(own, share(own) ** 2 * (spread + ratio(1, own.mean))))
    return np.where(counts > 0, luck, _SILENT_VARIANCE)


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
