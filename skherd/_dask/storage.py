"""Keeping a part on disk, so that each later pass reads only the arrays that it touches.

``joblib.load(mmap_mode="r")`` does this too, but its own overhead was two fifths of a fit's time.
"""

import mmap
import pickle
import uuid
import weakref
from pathlib import Path

_ALIGNMENT = 64


def write(item: object, folder: Path) -> tuple[Path, list[slice]]:
    """Write an object's pickle, and apart from it each array's bytes. Return where they are."""
    path, buffers, spans = folder / uuid.uuid4().hex, list[pickle.PickleBuffer](), []
    head = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
    with path.open("wb") as file:
        for data in (memoryview(head), *(buffer.raw() for buffer in buffers)):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            spans.append(slice(file.tell(), file.tell() + file.write(data)))
    return path, spans


class StoredPart:
    """What `write` wrote, which is deleted once no task refers to it."""

    def __init__(self, path: Path, spans: list[slice]) -> None:
        self.path, self.spans = path, spans
        weakref.finalize(self, path.unlink, missing_ok=True)

    def read(self) -> object:
        """Return the object, with read-only arrays that are mapped from the file."""
        with self.path.open("rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        head, *buffers = (whole[span] for span in self.spans)
        return pickle.loads(head, buffers=buffers)
