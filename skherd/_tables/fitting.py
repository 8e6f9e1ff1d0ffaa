"""What all estimators do: check parameters and columns, and leave nothing of a failed fit."""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager

import narwhals.stable.v2 as nw
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from skherd._base.threads import single_threaded_blas
from skherd._base.typing import Array, TableLike
from skherd._tables.table import Table, is_dask


@contextmanager
def fitting(estimator: BaseEstimator) -> Iterator[None]:
    """Wrap the body of ``fit``, so that it ends with a whole new fit or with none."""
    _forget_fit(estimator)
    try:
        with single_threaded_blas():
            yield
    except BaseException:
        _forget_fit(estimator)
        raise


def check_columns(estimator: BaseEstimator, X: TableLike, *, reset: bool = True) -> None:
    """Record or check the names and the number of columns, as scikit-learn does."""
    if is_dask(X):
        X = pd.DataFrame(columns=X.columns)
    elif not isinstance(X, pd.DataFrame) and nw.dependencies.is_into_dataframe(X):
        # Which other frames scikit-learn can read names from depends on both their versions.
        X = pd.DataFrame(columns=nw.from_native(X).columns)
    validate_data(estimator, X, reset=reset, skip_check_array=True)


def column_names(estimator: BaseEstimator) -> list[Hashable]:
    """Return the names of the columns seen in ``fit``, or else their positions."""
    return list(getattr(estimator, "feature_names_in_", range(estimator.n_features_in_)))


def read_as_fitted(
    estimator: BaseEstimator, X: TableLike, needed: Collection[int] | None = None
) -> Table:
    """Return the table for a prediction, with the columns of ``fit``.

    Given the positions that are ``needed``, a data frame may lack the others or have more.
    """
    check_is_fitted(estimator)
    table, names = Table(X), list(getattr(estimator, "feature_names_in_", []))
    missing = [names[i] for i in sorted(needed or ()) if names and names[i] not in table.positions]
    if needed is not None and names and not missing and {*names} != {*table.names}:
        return table.with_columns(names)
    try:
        check_columns(estimator, X, reset=False)
    except ValueError as error:
        if missing:
            error.add_note(f"Of the missing columns, a prediction needs only {missing!r:.300}.")
        elif names:
            error.add_note(
                "Unused columns may be blank: X.reindex(columns=model.feature_names_in_)."
            )
        raise
    return table


def for_each_row(
    predict: Callable[[TableLike], Array | pd.DataFrame], X: TableLike, columns: pd.Index | None
) -> Array | pd.DataFrame:
    """Predict a table, or lazily each partition of a Dask frame, under the given columns."""
    if not is_dask(X):
        return predict(X)
    from skherd._dask.frames import map_rows

    return map_rows(predict, X, columns)


def _forget_fit(estimator: BaseEstimator) -> None:
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)
