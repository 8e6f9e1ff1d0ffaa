"""Names for the types that signatures use."""

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

if TYPE_CHECKING:
    import dask.dataframe as dd

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = slice | Array
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Matrix: TypeAlias = Array | sparse.sparray
TableLike: TypeAlias = IntoDataFrame | ArrayLike | sparse.sparray
ColumnSpec: TypeAlias = Hashable | Iterable[Hashable] | slice | Callable[[TableLike], object]
Positions: TypeAlias = Iterable[int | None]  # of columns; None is a role that names none
DaskFrame: TypeAlias = "dd.DataFrame"
