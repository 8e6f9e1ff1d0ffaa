"""The transformer from an event log to counts of earlier choices."""

import warnings
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skherd._columns.labels import Labels, locate, read_labels
from skherd._columns.numbers import read_times, refuse
from skherd._columns.table import Table
from skherd._columns.terms import term_name
from skherd._fitting import check_columns, check_number, fitting, read_as_fitted
from skherd._groups import is_sorted
from skherd._typing import Array
from skherd.herding.counts import Log, count_earlier
from skherd.herding.logs import check_class_count, read_choices, read_classes


class EarlierChoices(TransformerMixin, BaseEstimator):
    """Count, for each event, the strictly earlier events of its group that chose each class.

    Rows come back in the order given, and a data frame gives a data frame.

    Parameters
    ----------
    choice : column
        What each event chose. A blank counts for nobody, which is how to ask about an event
        that has yet to happen.
    time : column, optional
        Numbers or datetimes. Events with equal times do not see each other. By default, row
        order is time.
    group : column, optional
        The thread, within which events see each other. By default there is one.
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

    Notes
    -----
    With ``time``, ``transform`` also counts the events seen in ``fit``, except at a (group, time)
    that the new table holds itself. The fitted transformer therefore stores each event's group,
    time and choice. Without ``time``, each table stands alone and no event is stored.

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

    def __init__(
        self,
        choice: Any,
        *,
        time: Any = None,
        group: Any = None,
        window: int | None = None,
        classes: Any = None,
        keep: Any = None,
    ) -> None:
        self.choice = choice
        self.time = time
        self.group = group
        self.window = window
        self.classes = classes
        self.keep = keep

    def fit(self, X: Any, y: Any = None) -> Self:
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
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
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
        table, log = self._fit(X)
        return self._output(table, count_earlier(log, len(self.classes_), self.window))

    def transform(self, X: Any) -> Any:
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
        table = read_as_fitted(self, X)
        state = self._state_
        column = table.column(state["choice"])
        log, groups, clock = self._read(table, column, read_choices(column))
        if log.time is not None:
            if clock != state["clock"]:
                raise ValueError(
                    f"Column {table.names[state['time']]!r} holds {clock}, but in fit it held "
                    f"{state['clock']}. Store both alike."
                )
            name = None if state["group"] is None else table.names[state["group"]]
            log = _after_history(log, locate(name, groups, state["groups"]), state)
        counts = count_earlier(log, len(self.classes_), self.window)
        return self._output(table, counts[:, -table.n_rows :])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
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
        check_is_fitted(self)
        seen = getattr(self, "feature_names_in_", None)
        names = seen if input_features is None else input_features
        if names is not None and len(names) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        if seen is not None and not np.array_equal(np.asarray(names), seen):
            raise ValueError("input_features is not equal to feature_names_in_.")
        kept = [term_name(i if names is None else names[i]) for i in self._state_["keep"]]
        return np.array([*map(str, self.classes_.tolist()), *kept], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Any) -> tuple[Table, Log]:
        with fitting(self):
            check_number("window", self.window, minimum=1, integer=True, other=[None])
            table = Table(X)
            check_columns(self, X)
            roles = ("choice", "time", "group")
            state: dict[str, Any] = {r: table.select_one(getattr(self, r), r) for r in roles}
            if state["choice"] is None:
                raise ValueError("choice must name the column of choices, not None.")
            self._state_: dict[str, Any] = state | {"keep": table.select(self.keep, "keep")}
            column = table.column(state["choice"])
            choices = read_choices(column)
            self.classes_ = choices.levels if self.classes is None else read_classes(self.classes)
            self._check_output(column)
            if not (table.is_frame or is_sorted(self.classes_)):
                message = "classes is not sorted, and an array's columns carry no names."
                warnings.warn(f"{message} Give HerdingClassifier the same classes.", stacklevel=2)
            log, groups, clock = self._read(table, column, choices)
            if log.time is not None:
                history = (log.choice, log.group, log.time.copy())
                self._state_ |= {"history": history, "groups": groups, "clock": clock}
            return table, log

    def _check_output(self, column: pd.Series) -> None:
        if len(self.classes_) == 0:
            raise ValueError(f"Column {column.name!r} holds only blanks. Pass classes=.")
        if self._state_["choice"] in self._state_["keep"]:
            raise ValueError(
                f"keep would pass on {column.name!r}, the answer itself. Leave it out."
            )
        names = pd.Index(self.get_feature_names_out())
        if names.has_duplicates:
            name = names[names.duplicated()][0]
            raise ValueError(f"Column {name!r} in keep has the name of a class. Rename it.")

    def _read(self, table: Table, column: pd.Series, choices: Labels) -> tuple[Log, Array, str]:
        check_class_count(column, self.classes_)
        codes = choices.codes
        if choices.levels is not self.classes_:
            positions = locate(column.name, choices.levels, self.classes_)
            codes = np.append(positions, -1).take(codes)
            self._report_unknown(column, (codes < 0) & (choices.codes >= 0))
        group, time = self._state_["group"], self._state_["time"]
        groups = Labels.single(table.n_rows) if group is None else read_labels(table.column(group))
        times, clock = (None, "") if time is None else read_times(table.column(time))
        return Log(codes.astype(np.int16), groups.codes, times), groups.levels, clock

    def _report_unknown(self, column: pd.Series, unknown: Array) -> None:
        if not unknown.any():
            return
        if self.classes is not None:
            refuse(column, unknown, "a choice that is not in classes", "Add it, or make it blank.")
        warnings.warn(
            f"Column {column.name!r} has a choice that fit never saw, "
            f"{column[unknown].tolist()[0]!r:.60}. It counts for nobody. To count it, "
            "pass classes=.",
            stacklevel=2,
        )

    def _output(self, table: Table, counts: Array) -> Any:
        keep, names = self._state_["keep"], self.get_feature_names_out().tolist()
        if not table.is_frame:
            kept = [table.column(position).to_numpy() for position in keep]
            kept = [part.astype(object) if part.dtype.kind != "f" else part for part in kept]
            return np.column_stack([counts.T, *kept]) if kept else counts.T
        counted, kept_names = names[: len(counts)], names[len(counts) :]
        if isinstance(table.data, pd.DataFrame):
            frame = pd.DataFrame(counts.T, index=table.data.index, columns=counted, copy=False)
            for name, position in zip(kept_names, keep, strict=True):
                frame[name] = table.column(position).array.copy()
            return frame
        columns = dict(zip(counted, counts, strict=True))
        frame = nw.from_dict(columns, backend=table.data.implementation)
        return frame.with_columns(*map(table.data.get_column, kept_names)).to_native()


def _after_history(log: Log, old_codes: Array, state: dict[str, Any]) -> Log:
    """Put before a log the remembered events of its groups, at times that it does not hold."""
    choice, group, time = state["history"]
    new_codes = np.full(len(state["groups"]) + 1, -1)
    new_codes[old_codes] = np.arange(len(old_codes))
    group = new_codes.take(group)
    rows = np.flatnonzero(group >= 0)
    choice = np.concatenate([choice[rows], log.choice])
    group = np.concatenate([group[rows], log.group])
    time = np.concatenate([time[rows], log.time])
    moments = pd.Index(pd.factorize(time)[0] * len(old_codes) + group)
    kept = ~moments.isin(moments[len(rows) :])
    kept[len(rows) :] = True
    return Log(choice[kept], group[kept], time[kept])
