"""Keeping a part on disk, so that each later pass reads only the arrays that it touches.

``joblib.load(mmap_mode="r")`` does this too, but its own overhead was two fifths of a fit's time.
"""

import mmap
import pickle
import tempfile
import weakref
from pathlib import Path
from typing import Generic

from skherd._base.parts import Item

_ALIGNMENT = 64


class StoredPart(Generic[Item]):
    """An object in a file that lasts as long as this does, and travels with it to other workers."""

    def __init__(self, item: Item, folder: Path | str | None) -> None:
        buffers, self.spans, self.folder = list[pickle.PickleBuffer](), [], folder
        head = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        with tempfile.NamedTemporaryFile(prefix="skherd-", dir=folder, delete=False) as file:
            self.path = Path(file.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            for data in (memoryview(head), *(buffer.raw() for buffer in buffers)):
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self.spans.append(slice(file.tell(), file.tell() + file.write(data)))

    def read(self) -> Item:
        """Return the object, with read-only arrays that are mapped from the file."""
        with self.path.open("rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        head, *buffers = (whole[span] for span in self.spans)
        return pickle.loads(head, buffers=buffers)

    def __reduce__(self) -> tuple[object, ...]:
        return StoredPart, (self.read(), self.folder)
