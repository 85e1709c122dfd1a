"""Finding image files, folder by folder."""

import os
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from unswayed.data.formats import has_picture_suffix, is_picture
from unswayed.errors import UnswayedError, listing

_JUNK = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}
_LITTER = re.compile(r"(readme|licen[cs]e)(\..*)?|thumbs\.db|desktop\.ini|icon\r", re.IGNORECASE)

Place = tuple[str, ...]
"""A folder, by its parts below a root."""


class FileList:
    """Paths below one root, packed so that each costs its relative name and eight bytes."""

    def __init__(self, root: Path, names: Iterable[str] = ()) -> None:
        self.root = root
        self.packed_names = bytearray()
        self._starts = array("q", [0])
        for name in names:
            self.append(name)

    def append(self, name: str) -> None:
        self.packed_names += os.fsencode(name) + b"\0"
        self._starts.append(len(self.packed_names))

    def extend(self, place: Place, names: Sequence[str]) -> None:
        """Append files of one folder, much faster than one by one."""
        prefix = "".join(f"{part}/" for part in place)
        packed = os.fsencode("".join([f"{prefix}{name}\0" for name in names]))
        lengths = [len(name) + 1 for name in packed.split(b"\0")[:-1]]
        self._starts.extend(islice(accumulate(lengths, initial=self._starts[-1]), 1, None))
        self.packed_names += packed

    def names(self) -> list[str]:
        return os.fsdecode(bytes(self.packed_names)).split("\0")[:-1]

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


class Batch(NamedTuple):
    """Files that follow one another in a folder."""

    place: Place
    pictures: list[str]
    others: list[str]


class ClassIndex(NamedTuple):
    files: FileList
    labels: Tensor


def read_tree(root: Path, place: Place = ()) -> Iterator[Batch]:
    """The files at any depth of `root`, or of its folder `place`, without system litter."""
    for found, names in _walk(root.joinpath(*place), place):
        batch, folder = Batch(found, [], []), root.joinpath(*found)
        for name in names:
            if has_picture_suffix(name):
                batch.pictures.append(name)
            elif not _LITTER.fullmatch(name):
                (batch.pictures if is_picture(folder / name) else batch.others).append(name)
        yield batch


def find_pictures(folder: Path) -> list[Path]:
    """Every picture at any depth of `folder`, sorted."""
    return [
        folder.joinpath(*place, name) for place, names, _ in read_tree(folder) for name in names
    ]


def walk_files(folder: Path) -> Iterator[str]:
    """Every file's name relative to `folder`, a broken link's too, but no hidden one's."""
    return ("/".join((*place, name)) for place, names in _walk(folder, ()) for name in names)


def class_folders(root: Path) -> dict[str, list[str]]:
    """Class names in order, each with its folders: two Unicode spellings make one class."""
    folders: dict[str, list[str]] = {}
    for entry in filter(_is_folder, _visible(root)):
        folders.setdefault(_normal(entry.name), []).append(entry.name)
    return dict(sorted(folders.items()))


def hidden_folders(root: Path) -> list[str]:
    return [entry.name for entry in _entries(root) if _is_hidden(entry) and _is_folder(entry)]


def index_classes(root: Path, classes: Sequence[str]) -> ClassIndex:
    """The pictures in `root/<class>/` of known `classes`, labelled by their positions."""
    files, counts = FileList(root), []
    for spellings in require_classes(root, classes):
        before = len(files)
        for folder in spellings:
            for batch in read_tree(root, (folder,)):
                files.extend(batch.place, batch.pictures)
        counts.append(len(files) - before)
    if empty := [name for name, count in zip(classes, counts, strict=True) if not count]:
        raise UnswayedError(
            f"{root} has no images for {listing(empty)}. "
            "Add some, such as JPEG or PNG files, or unpack the data again."
        )
    return ClassIndex(files, torch.repeat_interleave(torch.tensor(counts)))


def require_classes(root: Path, classes: Sequence[str]) -> list[list[str]]:
    """The folders that each of `classes` has in `root`."""
    folders = class_folders(root)
    if not folders:
        raise UnswayedError(
            f"{root} has no class folders. Put each class's images in a folder named after it."
        )
    if missing := [name for name in classes if _normal(name) not in folders]:
        raise UnswayedError(
            f"{root} has no folder for {listing(missing)}. "
            "Check the path, and that all the data is unpacked."
        )
    return [folders[_normal(name)] for name in classes]


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _walk(
    folder: Path, place: Place, above: tuple[str, ...] = ()
) -> Iterator[tuple[Place, list[str]]]:
    """Links are followed, except back to a folder being walked."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for are_folders, entries in groupby(_visible(folder), _is_folder):
        names = [entry.name for entry in entries]
        if are_folders:
            for name in names:
                yield from _walk(folder / name, (*place, name), (*above, real))
        else:
            yield place, names


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    """A folder such as `.22` is named after a number."""
    return entry.name[0] == "." and not (entry.name[1].isdigit() and _is_folder(entry))


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    return [e for e in _entries(folder) if e.name not in _JUNK and not _is_hidden(e)]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise UnswayedError(
            f"Cannot list {folder}: {error.strerror}. Give a folder that you may read."
        ) from error
