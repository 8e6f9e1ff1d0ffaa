"""The arguments of ``fit``, as a source of parts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from numpy.typing import ArrayLike

from skherd._base.parts import Parts
from skherd._base.typing import Positions, TableLike
from skherd._tables.sample import Sample, read_sample
from skherd._tables.table import Table, is_dask


class Source:
    """Rows in memory. `skherd._dask.source` has the lazy kind.

    A fit finds its roles in ``header``, takes its levels from `outline`, and then encodes each of
    `parts` by those levels. In memory, all three are the whole table.
    """

    is_lazy = False

    def __init__(self, sample: Sample) -> None:
        self.sample, self.header, self.n_rows = sample, sample.table, sample.table.n_rows

    def outline(self, labels: Positions, terms: Positions = (), others: Positions = ()) -> Sample:
        """Return rows that show every level of ``labels``, and the levels or range of ``terms``.

        They also have the ``others``, such as ids.
        """
        return self.sample

    def parts(self, columns: Positions, together: Sequence[int] = ()) -> Parts[Sample]:
        """Return at least the given columns. Rows that agree in ``together`` share a part."""
        return Parts([self.sample])

    def with_outcomes(self, positions: list[int]) -> "Source":
        """Return the same rows, with some of their columns as y."""
        return Source(self.sample._replace(y=[*map(self.header.column, positions)], is_flat=False))

    def require_memory(self, feature: str, cure: str) -> None:
        """Refuse a feature that needs all rows at once, unless they are in memory."""


@contextmanager
def open_source(
    X: TableLike,
    y: TableLike | None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Iterator[Source]:
    """Line up the arguments, for as long as a fit takes."""
    if groups is None and is_dask(X):
        from skherd._dask.parts import open_workspace
        from skherd._dask.source import DaskSource

        with open_workspace() as workspace:
            yield DaskSource(X, y, sample_weight, workspace)
    else:
        yield Source(read_sample(Table(X), y, sample_weight, groups))
