"""From a raw export to a ranked table."""

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from skherd._base.checks import as_generator, warn
from skherd._base.groups import combine, one_row_each
from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, ColumnSpec, Seed, TableLike
from skherd._tables.table import Table
from skherd.exports.cleaning import MAX_BINS, CleanExport, ExportRoles, clean_export
from skherd.ranking.cells import lay_out
from skherd.ranking.model import MixedLogit, effects_of
from skherd.ranking.prices import common_prices
from skherd.ranking.rates import estimate_rates
from skherd.ranking.spreads import find_posterior

SAMPLING_ONLY, SAMPLING_AND_POSTS = "sampling only", "sampling and posts"


def rank_content(
    table: TableLike,
    content: ColumnSpec,
    *,
    impressions: ColumnSpec,
    outcome: ColumnSpec,
    bins: ColumnSpec = None,
    post: ColumnSpec = None,
    within: ColumnSpec = None,
    spend: ColumnSpec = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Rank ads, texts or versions by the rate that they would get from the same audience.

    The export is cleaned as by `tidy_export`. Rates are shrunk towards each other as far as their
    noise calls for, so the winner's rate is one that it can be expected to deliver.

    Parameters
    ----------
    table : data frame
        A raw export, or a row for each version of an A/B test.
    content : columns
        What to rank. Each value, or combination of values, is a *level*.
    impressions : column
        The number of views.
    outcome : column
        The number of views that led to a click, a like or the like.
    bins : columns, optional
        The audience's breakdown, such as age and gender. Without it, rates are not adjusted.
    post : columns, optional
        What tells a level's posts apart, such as the ad set or the ad's id. The spread between
        posts widens the intervals. Levels that share a label are compared within it. By default,
        all of a level's rows are added up as one post.
    within : columns, optional
        Rank inside each of these tests or campaigns, at its own mix of bins.
    spend : column, optional
        The money spent.
    random_state : int, Generator or RandomState, optional
        Seeds the draws behind the intervals and ``p_best``. The rates and the order need none.

    Returns
    -------
    DataFrame
        A row per level, best first, indexed by ``within`` and ``content``.

        - ``impressions``, ``outcomes`` and ``raw_rate`` are as observed.
        - ``rate`` is a typical post's outcomes per impression at the common mix of bins, and
          ``ci_low`` and ``ci_high`` are its 95% interval.
        - ``p_best`` is the chance that the level's rate is the highest.
        - With ``spend``, ``raw_cost`` is the spend per outcome as observed, and
          ``cost_per_result`` is the same at the common mix: an impression's price over ``rate``.
        - ``noise`` says what the intervals allow for. It is "sampling and posts", or "sampling
          only" if no level has several posts. A second run may then differ by more than they say.

    Examples
    --------
    >>> import pandas as pd
    >>> test = pd.DataFrame({"version": ["A", "B"], "seen": [9000, 9000], "taps": [180, 225]})
    >>> ranking = rank_content(test, "version", impressions="seen", outcome="taps", random_state=0)
    >>> ranking.reset_index()[["version", "raw_rate", "rate", "p_best", "noise"]].round(
    ...     {"rate": 4, "p_best": 2}
    ... )
      version  raw_rate    rate  p_best          noise
    0       B     0.025  0.0245    0.97  sampling only
    1       A     0.020  0.0206    0.03  sampling only
    """
    data = Table(table)
    groups, levels = data.select(within, "within"), data.select(content, "content")
    shown, result = data.select_one(impressions, "impressions"), data.select_one(outcome, "outcome")
    if not (data.is_frame and levels) or shown is None or result is None:
        raise ValueError(
            "table must be a data frame, with columns for content, impressions and outcome."
        )
    ranked = groups + levels
    keys = ranked + [i for i in data.select(post, "post") if i not in ranked]
    money = data.select_one(spend, "spend")
    roles = ExportRoles(keys, data.select(bins, "bins"), shown, [result], money)
    clean = clean_export(data, roles, MAX_BINS)

    group, level, label = (
        combine(np.zeros_like(clean.post), *clean.keys[part])
        for part in (slice(len(groups)), slice(len(ranked)), slice(len(ranked), None))
    )
    with single_threaded_blas():
        columns = _estimate(clean, group, level, label, as_generator(random_state))
    examples = one_row_each(level)
    rows = clean.post_rows[clean.post[examples]]
    labels = [pd.Index(data.column(i).iloc[rows].to_numpy(), name=data.names[i]) for i in ranked]
    index = pd.MultiIndex.from_arrays(labels) if len(labels) > 1 else labels[0]
    return pd.DataFrame(columns, index).iloc[np.lexsort((-columns["rate"], group[examples]))]


def _estimate(
    clean: CleanExport, group: Array, level: Array, label: Array, rng: np.random.Generator
) -> dict[str, Array]:
    ((name, outcomes),) = clean.outcomes.items()
    if not 0 < outcomes.sum() <= clean.impressions.sum():
        raise ValueError(
            f"Column {name!r} adds up to {outcomes.sum():,.0f}, on {clean.impressions.sum():,.0f} "
            "impressions. To rank, the outcome must count some of the impressions."
        )
    cells = lay_out(group, level, label, clean.bin, clean.impressions, outcomes)
    model = MixedLogit(effects_of(cells), cells.impressions, cells.outcomes)
    posterior = find_posterior(model)
    converged = posterior.converged
    shown, results = np.bincount(level, clean.impressions), np.bincount(level, outcomes)
    columns = {"impressions": shown, "outcomes": results, "raw_rate": _per(results, shown)}
    columns |= estimate_rates(cells, model, posterior, rng)
    if clean.spend is not None:
        prices, are_settled = common_prices(cells, clean.spend[cells.source])
        converged &= are_settled
        columns["raw_cost"] = _per(np.bincount(level, clean.spend), results)
        columns["cost_per_result"] = prices / columns["rate"]
    if not converged:
        message = "The ranking did not converge, so it may be wrong. Use fewer bins, or merge some."
        warn(message, ConvergenceWarning)
    noise = SAMPLING_AND_POSTS if cells.has_several_posts else SAMPLING_ONLY
    return columns | {"noise": np.full(len(shown), noise)}


def _per(amount: Array, count: Array) -> Array:
    return amount / np.where(count > 0, count, np.nan)
