"""Finding image files, and indexing folders that hold one sub-folder per class."""

import os
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from unswayed.data.formats import has_picture_suffix, is_picture
from unswayed.errors import UnswayedError, listing

_JUNK = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}


class FileList:
    """Paths below one root, packed so that each costs its relative name and eight bytes."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        self.root = root
        self.packed_names = bytearray()
        self._starts = array("q", [0])
        for name in names:
            self.append(name)

    def append(self, name: str) -> None:
        self.packed_names += os.fsencode(name) + b"\0"
        self._starts.append(len(self.packed_names))

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "FileList":
        whole = [path.absolute() for path in paths]
        root = Path(os.path.commonpath({path.parent for path in whole} or {Path()}))
        return cls(root, (path.relative_to(root).as_posix() for path in whole))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, row: int) -> Path:
        row = range(len(self))[row]
        name = self.packed_names[self._starts[row] : self._starts[row + 1] - 1]
        return self.root / os.fsdecode(bytes(name))

    def __iter__(self) -> Iterator[Path]:
        return map(self.__getitem__, range(len(self)))


@dataclass(frozen=True, eq=False)
class ClassIndex:
    """The pictures of some class folders, class by class. Labels are positions in `classes`."""

    files: FileList
    labels: Tensor
    classes: tuple[str, ...]
    empty: tuple[str, ...]
    """Classes without a picture, to tell the user about. They keep their place in `classes`."""


def find_pictures(folder: Path) -> list[Path]:
    """Every picture at any depth of `folder`, sorted, without hidden files and system litter."""
    return [folder / name for name in _walk(folder)]


def class_folders(root: Path) -> dict[str, list[str]]:
    """Class names in order, each with its folders: two Unicode spellings make one class."""
    folders: dict[str, list[str]] = {}
    for entry in _entries(root):
        if entry.is_dir():
            folders.setdefault(_normal(entry.name), []).append(entry.name)
    return dict(sorted(folders.items()))


def index_classes(root: Path, classes: Sequence[str] | None = None) -> ClassIndex:
    """Index `root/<class>/`: every class by name, or `classes`, which must all have pictures."""
    folders = class_folders(root)
    if not folders:
        raise UnswayedError(
            f"{root} has no class folders. Put each class's images in a folder named after it."
        )
    chosen = tuple(folders if classes is None else map(_normal, classes))
    require_classes(root, chosen)
    counts = [0] * len(chosen)

    def names() -> Iterator[str]:
        for label, name in enumerate(chosen):
            for folder in folders[name]:
                for picture in _walk(root / folder):
                    counts[label] += 1
                    yield f"{folder}/{picture}"

    files = FileList(root, names())
    empty = tuple(name for name, count in zip(chosen, counts, strict=True) if not count)
    if empty and (classes is not None or not files):
        raise UnswayedError(
            f"{root} has no images for {listing(empty)}. "
            "Add some, such as JPEG or PNG files, or unpack the data again."
        )
    return ClassIndex(files, torch.repeat_interleave(torch.tensor(counts)), chosen, empty)


def require_classes(root: Path, classes: Iterable[str]) -> None:
    """Raise unless each of `classes` has a folder in `root`."""
    folders = class_folders(root)
    if missing := [name for name in classes if _normal(name) not in folders]:
        raise UnswayedError(
            f"{root} has no folder for {listing(missing)}. "
            "Check the path, and that all the data is unpacked."
        )


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _walk(folder: Path) -> Iterator[str]:
    return (n for n in walk_files(folder) if has_picture_suffix(n) or is_picture(folder / n))


def walk_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Names relative to `folder`. Links are followed, except back to a folder being walked."""
    real = Path(os.path.realpath(folder))
    if real in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in walk_files(Path(entry), (*above, real)))
        else:
            yield entry.name


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name not in _JUNK]
    except OSError as error:
        raise UnswayedError(
            f"Cannot list {folder}: {error.strerror}. Give a folder that you may read."
        ) from error
    return sorted(kept, key=lambda entry: entry.name)
