"""Parts that are tasks on Dask's local scheduler, or on the active client."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed
from tqdm.auto import tqdm

from skherd._base.parts import Item, Parts, Result, add
from skherd._base.threads import single_threaded_blas
from skherd._dask.storage import StoredPart

_FAN_IN = 4
_QUIET_SECONDS = 5


class Workspace(NamedTuple):
    """A fit's progress bar, and the folder in which the local scheduler keeps parts."""

    progress: tqdm
    folder: Path


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    """Make a workspace, and clear it away afterwards."""
    with (
        tqdm(desc="skherd", unit=" passes over the data", delay=_QUIET_SECONDS) as progress,
        TemporaryDirectory(prefix="skherd-", dir=dask.config.get("temporary-directory")) as folder,
    ):
        yield Workspace(progress, Path(folder))


class DaskParts(Parts[Item]):
    """Parts that exist only while a task works on them."""

    is_lazy = True

    def __init__(self, items: Sequence[Delayed], workspace: Workspace) -> None:
        self.items, self.workspace = items, workspace

    def map(self, function: Callable[..., Result], *others: Parts[object]) -> "DaskParts[Result]":
        """Add a step to each part's tasks."""
        # One node holds the function as data, so that the arrays it refers to are sent only once.
        shared = delayed(SimpleNamespace(function=function), traverse=False)
        tasks = list(map(partial(delayed(_apply), shared), self.items, *(p.items for p in others)))
        return DaskParts(tasks, self.workspace)

    def keep(self) -> "DaskParts[Item]":
        """Store the parts on the cluster, which rebuilds any that it loses, or else on disk."""
        if hasattr(get_scheduler(), "__self__"):  # the method of a client
            return DaskParts(dask.persist(*self.items), self.workspace)
        stored = self.collect(partial(StoredPart, folder=self.workspace.folder))
        return DaskParts(list(map(delayed(StoredPart.read), stored)), self.workspace)

    def collect(self, function: Callable[..., Result], *others: Parts[object]) -> list[Result]:
        """Pass over the data."""
        return self._compute(self.map(function, *others).items)

    def sum(self, function: Callable[..., Result], *others: Parts[object]) -> Result:
        """Pass over the data, adding a few parts at a time."""
        tasks = self.map(function, *others).items
        while len(tasks) > 1:
            tasks = [delayed(add)(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        return self._compute(tasks)[0]

    def first(self) -> Item:
        """Fetch the first part."""
        return self._compute(self.items[:1])[0]

    def whole(self) -> Item:
        """Refuse. A fit should have said so sooner, through `Source.require_memory`."""
        raise TypeError("This needs all rows in memory. Call .compute() on the Dask frame first.")

    def _compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        results = dask.compute(*tasks)
        self.workspace.progress.update()
        return list(results)

    def __reduce__(self) -> tuple[object, ...]:
        # An object that holds parts may go to a worker with a function, but its parts stay here.
        return Parts, ([],)


def _apply(step: SimpleNamespace, *items: object) -> object:
    with single_threaded_blas():
        return step.function(*items)
