"""The transformer from an event log to counts of earlier choices."""

from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skherd._base.checks import check_number, warn
from skherd._base.groups import is_sorted
from skherd._base.saving import SavedPlainly
from skherd._base.typing import Array, ColumnSpec, DaskFrame, TableLike
from skherd._tables.fitting import check_columns, fitting, read_as_fitted
from skherd._tables.labels import Labels, locate, read_labels
from skherd._tables.numbers import read_times, refuse
from skherd._tables.table import Table, is_dask
from skherd._tables.terms import term_name
from skherd.herding.counts import count_earlier
from skherd.herding.frames import assemble
from skherd.herding.history import LabelledLog, LogColumns, after_history
from skherd.herding.logs import check_classes, check_room, read_choices, read_classes, read_persons


@dataclass(eq=False, repr=False)
class EarlierChoices(OneToOneFeatureMixin, TransformerMixin, SavedPlainly):
    """Count, for each event, the strictly earlier events of its group that chose each class.

    Rows come back in the order given, and a data frame gives a data frame. A Dask frame gives a
    lazy one with the same partitions, and needs ``group``.

    Parameters
    ----------
    choice : column
        What each event chose. A blank counts for nobody, which is how to ask about an event
        that has yet to happen.
    time : column, optional
        Numbers or datetimes. Events with equal times do not see each other. By default, row
        order is time.
    group : columns, optional
        The thread, within which events see each other. Several columns stand for their
        combinations. By default there is one thread.
    person : column, optional
        Who acted. People do not see their own earlier events, though these take up room in a
        window. Each blank is a different stranger.
    window : int, optional
        Count only the last so many events. A tie cut by the window's edge counts in proportion.
    classes : list, optional
        The classes, in the order of the output. By default, the sorted choices seen in ``fit``.
    keep : columns, optional
        Columns to pass through after the counts, such as covariates.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class that each count column belongs to.
    columns_ : LogColumns
        The positions of the columns that have a role.

    Notes
    -----
    With ``time``, ``transform`` also counts the events seen in ``fit``, except at a (group, time)
    that the new table holds itself. The fitted transformer therefore stores each event's group,
    time, person and choice. Without ``time``, each table stands alone and no event is stored.
    After a fit on Dask it stores the lazy frame instead, whose files must stay in place.

    Dask joins the output to the input by their index, as in ``assign`` or a filter. That is
    refused if the index repeats; pass columns through ``keep`` instead.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"answer": ["a", "b", "a", "a"], "time": [1, 2, 2, 3]})
    >>> EarlierChoices("answer", time="time").fit_transform(log)
         a    b
    0  0.0  0.0
    1  1.0  0.0
    2  1.0  0.0
    3  2.0  1.0
    """

    choice: ColumnSpec
    _: KW_ONLY
    time: ColumnSpec = None
    group: ColumnSpec = None
    person: ColumnSpec = None
    window: int | None = None
    classes: ArrayLike | None = None
    keep: ColumnSpec = None
    columns_: LogColumns = field(init=False)
    _history_: LabelledLog | None = field(init=False)

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Learn the classes, and with ``time`` remember the events.

        Parameters
        ----------
        X : table
            The event log.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        if is_dask(X):
            self._fit_lazily(X)
        else:
            self._fit(X)
        return self

    def fit_transform(self, X: TableLike, y: object = None) -> TableLike:
        """Fit, and count within the same log.

        Parameters
        ----------
        X : table
            The event log.
        y : None
            Ignored.

        Returns
        -------
        table
            One column per class, then the kept columns.
        """
        if is_dask(X):
            return self.fit(X)._transform_lazily(X)
        table, log = self._fit(X)
        return self._count(table, log)

    def transform(self, X: TableLike) -> TableLike:
        """Count the earlier choices of each event.

        Parameters
        ----------
        X : table
            An event log with the columns seen in ``fit``.

        Returns
        -------
        table
            One column per class, then the kept columns.
        """
        if is_dask(X):
            return self._transform_lazily(X)
        table, earlier = read_as_fitted(self, X), None
        if hasattr(self, "_lazy_history_"):
            from skherd.herding.lazy import rows_of_groups

            first = self.columns_.group[0]
            earlier = rows_of_groups(self._lazy_history_, first, table.column(first))
        return self._count(table, self._with_history(table, earlier, read_choices))

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the library of the output.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            "default" keeps the input's.

        Returns
        -------
        self
            The transformer.
        """
        # scikit-learn's own conversion would round long ids, and lose categories.
        if transform is not None:
            self._library = transform
        return super().set_output(transform=transform)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the output columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input columns. By default, those seen in ``fit``.

        Returns
        -------
        ndarray of str
            The classes as text, then the kept columns.
        """
        kept = super().get_feature_names_out(input_features)[self.columns_.keep]
        return np.array([*map(str, self.classes_.tolist()), *map(term_name, kept)], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        return twin.set_output(transform=getattr(self, "_library", None))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "person" in state else _from_format_1(state))

    def _fit(self, X: TableLike) -> tuple[Table, LabelledLog]:
        with fitting(self):
            table = Table(X)
            column = self._find_columns(table, X)
            choices = read_choices(column)
            self.classes_ = choices.levels if self.classes is None else read_classes(self.classes)
            self._check_output(column)
            if not (table.is_frame or is_sorted(self.classes_)):
                message = "classes is not sorted, and an array's columns carry no names."
                warn(f"{message} Give HerdingClassifier the same classes.")
            log = self._read(table, column, choices)
            self._history_ = None if log.time is None else log._replace(time=log.time.copy())
            return table, log

    def _fit_lazily(self, X: DaskFrame) -> None:
        from skherd._dask.source import header_of
        from skherd.herding.lazy import find_classes, require_group

        with fitting(self):
            column = self._find_columns(header_of(X), X)
            require_group(bool(self.columns_.group))
            given = self.classes
            self.classes_ = find_classes(X[column.name]) if given is None else read_classes(given)
            self._check_output(column)
            self._history_ = None
            if self.columns_.time is not None:
                self._lazy_history_ = X

    def _transform_lazily(self, X: DaskFrame) -> TableLike:
        from skherd.herding.lazy import count_by_thread, require_group

        check_is_fitted(self)
        check_columns(self, X, reset=False)
        require_group(bool(self.columns_.group))
        if self._output_library() != "default":
            raise ValueError(
                "set_output would load the Dask frame whole. Use transform='default', and call "
                ".compute() on the result if it fits in memory."
            )
        # The tasks get a copy, which a later fit leaves as it is.
        twin, names = copy(self), list(X.columns)
        history = twin.__dict__.pop("_lazy_history_", None)

        def count(rows: pd.DataFrame, earlier: pd.DataFrame) -> Array:
            read = partial(read_labels, allow_blank=True)
            past = Table(earlier, names) if len(earlier) else None
            log = twin._with_history(Table(rows, names), past, read)
            return count_earlier(log.encoded(), len(twin.classes_), twin.window)[:, -len(rows) :].T

        output = self.get_feature_names_out().tolist()
        return count_by_thread(count, X, history, self.columns_, output)

    def _find_columns(self, table: Table, X: TableLike) -> pd.Series:
        """Find the roles, and return the column of choices."""
        check_number("window", self.window, minimum=1, integer=True, other=[None])
        check_columns(self, X)
        if self.choice is None:
            raise ValueError("choice must name the column of choices, not None.")
        self.columns_ = LogColumns(*table.select_roles(LogColumns, vars(self)))
        return table.column(self.columns_.choice)

    def _with_history(
        self, table: Table, earlier: Table | None, encode: Callable[[pd.Series], Labels]
    ) -> LabelledLog:
        """Read a table, after the ``earlier`` rows or else after the remembered events."""

        def read(rows: Table) -> LabelledLog:
            column = rows.column(self.columns_.choice)
            return self._read(rows, column, encode(column))

        log, history = read(table), self._history_ if earlier is None else read(earlier)
        return log if history is None else after_history(log, history, self.columns_, table.names)

    def _output_library(self) -> str:
        return getattr(self, "_library", get_config()["transform_output"])

    def _check_output(self, column: pd.Series) -> None:
        if len(self.classes_) == 0:
            raise ValueError(f"Column {column.name!r} holds only blanks. Pass classes=.")
        if self.columns_.choice in self.columns_.keep:
            raise ValueError(
                f"keep would pass on {column.name!r}, the answer itself. Leave it out."
            )
        names = pd.Index(self.get_feature_names_out())
        if names.has_duplicates:
            name = names[names.duplicated()][0]
            raise ValueError(f"Column {name!r} in keep has the name of a class. Rename it.")

    def _read(self, table: Table, column: pd.Series, choices: Labels) -> LabelledLog:
        check_classes(column.name, self.classes_, len(column))
        codes = choices.codes
        if choices.levels is not self.classes_:
            positions = locate(column.name, choices.levels, self.classes_)
            codes = np.append(positions, -1).take(codes)
            self._report_unknown(column, (codes < 0) & (choices.codes >= 0))
        _, time, group, person, _ = self.columns_
        groups = [read_labels(table.column(position)) for position in group]
        times, clock = (None, "") if time is None else read_times(table.column(time))
        persons = None if person is None else read_persons(table.column(person))
        return LabelledLog(codes.astype(np.int16), times, clock, groups, persons)

    def _report_unknown(self, column: pd.Series, unknown: Array) -> None:
        if not unknown.any():
            return
        if self.classes is not None:
            refuse(column, unknown, "a choice that is not in classes", "Add it, or make it blank.")
        warn(
            f"Column {column.name!r} has a choice that fit never saw, "
            f"{column[unknown].tolist()[0]!r:.60}. It counts for nobody. To count it, "
            "pass classes=."
        )

    def _count(self, table: Table, log: LabelledLog) -> TableLike:
        check_room(len(log.choice), len(self.classes_), "Merge rare classes, or pass a Dask frame.")
        counts = count_earlier(log.encoded(), len(self.classes_), self.window)[:, -table.n_rows :]
        names = self.get_feature_names_out().tolist()
        return assemble(table, counts, self.columns_.keep, names, self._output_library())


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a transformer saved in format 1, as they are saved now."""
    saved = saved | {"person": None}
    if library := saved.get("_sklearn_output_config", {}).get("transform"):
        saved["_library"] = library
    if (old := saved.pop("_state_", None)) is None:
        return saved
    group, history = [] if old["group"] is None else [old["group"]], None
    if "history" in old:
        choice, codes, time = old["history"]
        groups = [Labels(codes, old["groups"])] if group else []
        history = LabelledLog(choice, time, old["clock"], groups, None)
    columns = LogColumns(old["choice"], old["time"], group, None, old["keep"])
    return saved | {"columns_": columns, "_history_": history}
