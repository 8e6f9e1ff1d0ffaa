"""Refusing a join that would pair a lazy result with the wrong rows.

Dask matches by position only frames that come from one source without a shuffle. Others it
shuffles by their index, after which rows with equal labels meet in any order. No public hook
sees that join, so this is a step in Dask's query plan, which vanishes where there is none.
"""

from weakref import ref

import dask.dataframe as dd
import pandas as pd
from dask._expr import Expr as Step
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Expr, MaybeAlignPartitions


def guard_joins(result: dd.DataFrame, labels: dd.Series) -> dd.DataFrame:
    """Return the result, which fails if it is joined and the ``labels`` of its index repeat."""
    return result if result.known_divisions else new_collection(_Guard(result, labels))


class _Guard(Expr):
    _parameters = ["frame", "labels"]  # noqa: RUF012

    @property
    def _meta(self) -> pd.DataFrame:
        return self.frame._meta

    def _divisions(self) -> tuple[None, ...]:
        return self.frame.divisions

    def _lower(self) -> Expr:
        return self.frame

    def _simplify_up(self, parent: Step, dependents: dict[str, list[ref[Step]]]) -> Step | None:
        steps: list[Step] = [self]
        for step in steps:
            known = {own._name for own in steps}
            users = (user() for user in dependents[step._name])
            steps += [user for user in users if user is not None and user._name not in known]
        if not any(isinstance(step, MaybeAlignPartitions) for step in steps):
            return None
        most = new_collection(self.labels).value_counts().max()
        checked = new_collection(self.frame).map_partitions(_unless_repeated, most, meta=self._meta)
        return parent.substitute(self, checked.expr)


def _unless_repeated(part: pd.DataFrame, most: int) -> pd.DataFrame:
    if most > 1:
        raise ValueError(
            "The index of the Dask frame repeats, so Dask cannot match the counts, or predictions "
            "from them, with their rows. Carry the columns that you need through keep=, or give "
            "the frame a unique index first."
        )
    return part
