"""What each form of input is first turned into: pictures not yet decoded, and their labels."""

import io
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from unswayed.data.folders import FileList
from unswayed.data.labelled.columns import Cells, Columns
from unswayed.data.labelled.names import Names
from unswayed.data.labelled.several import require_single
from unswayed.data.labelled.unlabelled import Unlabelled, is_no_name, means_unlabelled
from unswayed.data.pictures import Content
from unswayed.errors import UnswayedError, listing


class Inventory(ABC):
    """Every picture of the input is an item, and those with a label are its rows."""

    def __init__(self) -> None:
        self.labels = Names("class")
        self.groups = Names("group")
        self.objects = Names("object", exact=True)
        """The physical thing in each row's picture. Empty if the data names none."""
        self.held_out = bytearray()
        self.notes: list[str] = []
        self.unlabelled = Unlabelled()
        self._items = array("q")
        self._label_headings: set[str] = set()

    def content(self, row: int) -> Content:
        """What `read_picture` takes. Several threads call this at once."""
        return self._content(self._items[row])

    def name(self, row: int) -> str:
        return self._name(self._items[row])

    def path(self, row: int) -> Path | None:
        """The absolute path of the row's file, if it has one of its own."""
        return None

    def __len__(self) -> int:
        return len(self._items)

    @property
    def item_count(self) -> int:
        return len(self) + len(self.unlabelled.items)

    def expect(self, columns: Columns) -> None:
        """The cells that follow come from `columns`."""
        self.labels.declare([n for n in columns.classes if not is_no_name(n)], columns.title)
        self._label_headings.add(columns.label_heading)
        for what, names in columns.notes():
            self.note(what, names)

    def add(self, place: str, cells: Cells) -> bool:
        """Take the next item, and say whether it has a label."""
        item = self.item_count
        if cells.label not in self.labels and means_unlabelled(cells.label):
            self.unlabelled.add(item, cells.label, place, cells.held_out)
            return False
        if cells.group is not None:
            self.groups.append(cells.group, place)
        if len(self.groups) not in (0, len(self) + 1):
            raise UnswayedError(
                f"Only some images have a group: see {place}. Give all or none one."
            )
        self.labels.append(cells.label, place)
        self.held_out.append(cells.held_out)
        self._items.append(item)
        if cells.object is not None or len(self.objects):
            self._add_object(cells.object or "", place)
        return True

    def finish(self) -> None:
        """Make the checks that need every label."""
        if self._label_headings:
            require_single(self.labels.undeclared(), self._label_headings)
        self.unlabelled.require_clear(self.labels.others(()))
        self.note(self.unlabelled.summary(), map(self._name, self.unlabelled.items))
        if self.unlabelled.items and not len(self):
            raise UnswayedError(f"No image has a label. {self.notes[-1]} Label some.")

    def note(self, what: str, names: Iterable[str]) -> None:
        if (listed := listing(list(names))) and (note := f"{what}: {listed}.") not in self.notes:
            self.notes.append(note)

    def _add_object(self, name: str, place: str) -> None:
        """A row without an id, this one or an earlier one, shows an object of its own."""
        for row in range(len(self.objects), len(self)):
            known = row == len(self) - 1 and not means_unlabelled(name)
            self.objects.append(name if known else f"the object in {self.name(row)}", place)

    @abstractmethod
    def _content(self, item: int) -> Content: ...

    @abstractmethod
    def _name(self, item: int) -> str: ...


class Files(Inventory):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self.files = FileList(root.absolute())

    @classmethod
    def of_one_class(cls, paths: Sequence[Path]) -> Self:
        inventory = cls(Path())
        inventory.files = FileList.of(paths)
        for _ in paths:
            inventory.add("A file", Cells("files"))
        return inventory

    def path(self, row: int) -> Path:
        return self.files[self._items[row]]

    def _content(self, item: int) -> Content:
        return self.files[item]

    def _name(self, item: int) -> str:
        return str(self.files[item])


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
        """The pictures from here to `end` are the rows of `title`."""
        self._parts.append((self.item_count, title))

    def store(self, content: bytes) -> None:
        try:
            self._starts.append(self._starts[-1] + self._file.write(content))
        except OSError as error:
            raise _no_room(error) from error

    def end(self) -> None:
        try:
            self._file.flush()
        except OSError as error:
            raise _no_room(error) from error

    def _content(self, item: int) -> Content:
        with self._lock:
            self._file.seek(self._starts[item])
            content = io.BytesIO(self._file.read(self._starts[item + 1] - self._starts[item]))
        content.name = self._name(item)
        return content

    def _name(self, item: int) -> str:
        first, title = self._parts[bisect_right(self._parts, item, key=lambda part: part[0]) - 1]
        return f"row {item - first} of {title}"


def _no_room(error: OSError) -> UnswayedError:
    return UnswayedError(
        f"Cannot copy the images to {tempfile.gettempdir()}: {error.strerror}. "
        "Make room there, or set TMPDIR to another folder."
    )
