"""Finding the files that a table names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from unswayed.data.folders import FileList, Place, read_tree
from unswayed.data.labelled.masks import find_masks
from unswayed.data.labelled.splits import split_within
from unswayed.errors import UnswayedError, listing

_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")  # which Label Studio gives a file


class Locator:
    """Paths count from the table's folder. If none leads to a file, files are sought by name.

    That suits a bare id, and a path on the machine that the table came from.
    """

    def __init__(self, table: Path, cells: Iterable[str]) -> None:
        self._folder = table.parent
        self._by_name: dict[str, list[PurePosixPath]] = defaultdict(list)
        self._folder_names: set[str] = set()
        self.folders: dict[str, None] = {}
        """Those in which files were found by name."""
        if not any(map(self._as_written, cells)):
            self._index(split_within(table.stem))

    def locate(self, cell: str, place: str) -> str:
        """Relative to the table's folder, or absolute. A missing file is named with the images."""
        if not cell or "\0" in cell:
            raise UnswayedError(f"{place} has no path. Give it one, or remove it.")
        if "://" in cell:
            raise UnswayedError(f"{place} has the address {cell}. Download it, and give its path.")
        name = cell.replace("\\", "/")
        return (self._search(name, place) if self._by_name else self._as_written(cell)) or name

    def _as_written(self, cell: str) -> str | None:
        name = cell.replace("\\", "/")
        try:
            os.fsencode(name)
        except UnicodeEncodeError as error:
            raise UnswayedError(f"This locale cannot spell {name!a}. Set PYTHONUTF8=1.") from error
        spellings = (name, _normal(name), unicodedata.normalize("NFD", name), cell)
        return next((s for s in spellings if os.path.isfile(self._folder / s)), None)  # noqa: PTH113

    def _index(self, split: str | None) -> None:
        """`train.csv` does not describe the pictures in `test/`."""
        for place, names, _ in read_tree(self._folder):
            if split and split_within(*place) not in (None, split):
                continue
            self._folder_names.update(map(_normal, place))
            for name in names:
                file = PurePosixPath(*place, name)
                for key in {file.name, file.stem}:
                    self._by_name[_normal(key)].append(file)

    def _search(self, cell: str, place: str) -> str | None:
        *folders, name = re.split(r"/|\?d=", _normal(cell))
        plain = _normal(unquote(name))
        keys = (name, plain, _UPLOAD_PREFIX.sub("", plain))
        found = next(filter(None, map(self._by_name.get, keys)), [])
        known = list(takewhile(self._folder_names.__contains__, reversed(folders)))
        found = [file for file in found if _lies_in(file, known)]
        if len(found) > 1:
            found = self._without_masks(found)
        if len(found) > 1:
            raise UnswayedError(
                f"{place} names {cell}, which could be {listing(list(map(str, found)))}. Write "
                "each path from the table's folder."
            )
        if not found:
            return None
        self.folders[str(self._folder / found[0].parent)] = None
        return str(found[0])

    def _without_masks(self, files: list[PurePosixPath]) -> list[PurePosixPath]:
        pictures: dict[Place, FileList] = {}
        for file in files:
            pictures.setdefault(file.parent.parts, FileList(self._folder / file.parent))
            pictures[file.parent.parts].append(file.name)
        masks = find_masks(pictures)
        return [file for file in files if (file.parent.parts, file.name) not in masks]


def _lies_in(file: PurePosixPath, folders: list[str]) -> bool:
    """`cat/1.jpg` is not `dog/1.jpg`. The `folders` go from the innermost outwards."""
    own = [_normal(part) for part in reversed(file.parent.parts)] or [""]
    return all(ours == theirs for ours, theirs in zip(own, folders, strict=False))


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)
