"""What each form of input is first turned into: pictures not yet decoded, and their labels."""

import io
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path

from unswayed.data.folders import FileList
from unswayed.data.labelled.names import Names, split_named
from unswayed.data.pictures import Content
from unswayed.errors import UnswayedError, listing


class Inventory(ABC):
    def __init__(self) -> None:
        self.labels = Names("class")
        self.groups = Names("group")
        self.held_out = bytearray()
        self.notes: list[str] = []

    @abstractmethod
    def content(self, row: int) -> Content:
        """What `read_picture` takes. Several threads call this at once."""

    @abstractmethod
    def name(self, row: int) -> str: ...

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, place: str, cells: dict[str, object]) -> None:
        """Label the next picture. `cells` has its label, and perhaps its group and split."""
        self.labels.append(cells["label"], place)
        if "group" in cells:
            self.groups.append(cells["group"], place)
        split = split_named(str(cells.get("split", "train")))
        if split is None:
            raise UnswayedError(
                f"{place} has the split {cells['split']!r}. Write train, val or test, or rename "
                "that column."
            )
        self.held_out.append(split != "train")

    def note(self, what: str, names: Iterable[str]) -> None:
        if listed := listing(list(names)):
            self.notes.append(f"{what}: {listed}.")


class Files(Inventory):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self.files = FileList(root.absolute(), ())

    def content(self, row: int) -> Content:
        return self.files[row]

    def name(self, row: int) -> str:
        return str(self.files[row])


class Spooled(Inventory):
    """Encoded pictures that arrive in sequence, copied to a temporary file for random access."""

    def __init__(self) -> None:
        super().__init__()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)
        self._lock = threading.Lock()
        self._starts = array("q", [0])
        self._parts: list[tuple[int, str]] = []

    def begin(self, title: str) -> None:
        """The pictures that follow are the rows of `title`."""
        self._parts.append((len(self), title))

    def store(self, content: bytes) -> None:
        try:
            self._starts.append(self._starts[-1] + self._file.write(content))
            self._file.flush()
        except OSError as error:
            raise UnswayedError(
                f"Cannot copy the images to {tempfile.gettempdir()}: {error.strerror}. "
                "Make room there, or set TMPDIR to another folder."
            ) from error

    def content(self, row: int) -> Content:
        with self._lock:
            self._file.seek(self._starts[row])
            content = io.BytesIO(self._file.read(self._starts[row + 1] - self._starts[row]))
        content.name = self.name(row)
        return content

    def name(self, row: int) -> str:
        first, title = self._parts[bisect_right(self._parts, row, key=lambda part: part[0]) - 1]
        return f"row {row - first} of {title}"
