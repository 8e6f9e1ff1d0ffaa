"""A clean export as the model's cells: one for each post and bin."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from skherd._base.arrays import ratio, summing_matrix
from skherd._base.checks import check_limit
from skherd._base.groups import combine, one_row_each
from skherd._base.typing import Array

_MAX_MISSED = 500_000


class PostBins(NamedTuple):
    """Each cell's codes and counts, sorted by group, level, post and bin.

    A level belongs to one group, and a post to one level. ``pair`` codes the level and the bin
    together. ``placement`` is the post's label, if levels share any. ``source`` is the cell's row
    in the clean export, or for an added cell that of another of its level.
    """

    group: Array
    level: Array
    post: Array
    bin: Array
    pair: Array
    placement: Array | None
    impressions: Array
    outcomes: Array
    source: Array

    @property
    def has_several_posts(self) -> bool:
        """Whether any level has more than one post."""
        return bool(self.post.max() > self.level.max())

    def steering(self) -> Array:
        """Return the log of each bin's impressions in its level over those in its group, centred.

        A bin that a level never reached was ruled out by the advertiser, and says nothing of the
        platform's choice. So a bin of ``n`` impressions counts with the weight ``n / (n + 5)``.
        """
        audience = combine(self.group, self.bin)
        own, common = (np.bincount(key, self.impressions)[key] for key in (self.pair, audience))
        logs, reached = np.log((own + 1) / (common + 1)), own / (own + 5)
        weights = reached * common / np.bincount(self.pair)[self.pair]
        means = ratio(np.bincount(self.level, weights * logs), np.bincount(self.level, weights))
        return reached * (logs - means[self.level])


def lay_out(
    group: Array, level: Array, label: Array, bins: Array, impressions: Array, outcomes: Array
) -> PostBins:
    """Keep the cells that were shown, and add an empty one where a level missed a bin."""
    is_kept = impressions > 0
    is_kept[one_row_each(level)[np.bincount(level, impressions) == 0]] = True
    kept = np.flatnonzero(is_kept)
    examples = kept[one_row_each(level[kept])]
    seen = sparse.csr_array((np.ones(len(kept)), (level[kept], bins[kept])))
    membership = summing_matrix(group[examples], group.max() + 1)
    in_group = membership @ seen > 0
    n_missed = in_group.sum(axis=1)[group[examples]].sum() - seen.nnz
    cure = "Use fewer bins, or rank within campaigns."
    check_limit(n_missed, _MAX_MISSED, "pairs of a level and a bin that it missed", cure)
    missed = sparse.coo_array((membership.T @ in_group) > (seen > 0))

    source = np.append(kept, examples[missed.row])
    bins = combine(np.append(bins[kept], missed.col))
    post = combine(level[source], label[source])
    order = np.lexsort((bins, post))
    source, bins, post = source[order], bins[order], post[order]
    group, level = group[source], level[source]
    placement = combine(group, label[source])
    # Shared by two levels, and more than the group under another name.
    has_placements = group.max() < placement.max() < post.max()
    shown = impressions[source] * (order < len(kept))
    return PostBins(
        group,
        level,
        post,
        bins,
        combine(level, bins),
        placement if has_placements else None,
        shown,
        np.minimum(outcomes[source], shown),
        source,
    )
