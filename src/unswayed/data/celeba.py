"""CelebA-HQ (Karras et al., 2018): CelebAMask-HQ's attributes, and the LwP authors' lists."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from unswayed.data.examples import Examples
from unswayed.data.files import ImageFiles
from unswayed.data.folders import FileList
from unswayed.errors import UnswayedError, listing

IMAGES = "CelebA-HQ-img"
ANNOTATIONS = "CelebAMask-HQ-attribute-anno.txt"
LISTS = ("celeba_train_1.txt", "celeba_train_2.txt", "celeba_train_3.txt", "celeba_test.txt")
ATTRIBUTES = ("Male", "Heavy_Makeup", "Blond_Hair", "Black_Hair")
_PARENTS = ("", "CelebAMask-HQ", "celebA-HQ", "CELEBA-BIASED")
"""Where the archive and the authors' repository keep these files."""


@dataclass(frozen=True, eq=False)
class Faces:
    """Rows are positions in `names`. There are `attributes` beyond Male, or `lists`, or both."""

    folder: Path
    names: list[str]
    attributes: dict[str, Tensor]
    """A mask over the rows for each attribute that is known."""
    lists: list[Tensor]
    """The rows of each of `LISTS`, or nothing."""

    def source(self, size: int) -> ImageFiles:
        return ImageFiles(FileList(self.folder, self.names), size, crop_pct=1)

    def decoded(self, examples: Examples) -> Examples:
        """Rows of `source`, in memory: decoding megapixel files every epoch would dominate."""
        names = [self.names[row] for row in examples.rows.tolist()]
        if missing := [name for name in names if not (self.folder / name).is_file()]:
            raise UnswayedError(f"{self.folder} lacks {listing(missing)}. Unpack all the images.")
        return Examples.of(examples.images(), examples.labels, examples.groups)


def read_faces(root: Path) -> Faces:
    """Reads the annotations and the lists, and no image."""
    folder, annotations = _find(root, IMAGES), _find(root, ANNOTATIONS)
    paths = [path for name in LISTS if (path := _find(root, name))]
    if not folder or not (annotations or paths):
        raise UnswayedError(
            f"{root} has no {ANNOTATIONS if folder else IMAGES + '/'}. Give --data the folder of "
            f"CelebAMask-HQ, which holds {IMAGES}/ and {ANNOTATIONS}."
        )
    if paths and (missing := [name for name in LISTS if not _find(root, name)]):
        raise UnswayedError(
            f"{root} has {paths[0].name} but not {listing(missing)}. Give all four lists, or none."
        )
    lists = [_read_list(path) for path in paths]
    table = _read_annotations(annotations) if annotations else {}
    listed_in: dict[str, Path] = {}
    for path, entries in zip(paths, lists, strict=True):
        for name, male in entries:
            if name in listed_in:
                raise UnswayedError(
                    f"{name} is in {listed_in[name].name} and again in {path}. List it once."
                )
            listed_in[name] = path
            if annotations and (name not in table or table[name][0] != male):
                problem = "has another Male value" if name in table else "is missing"
                raise UnswayedError(
                    f"{name}, from {path}, {problem} in {annotations}. Use the published files."
                )
            table.setdefault(name, [male])
    # A fixed order, so that sorting a file's rows does not change the stream.
    names = sorted(table, key=lambda name: (len(name), name))
    row_of = {name: row for row, name in enumerate(names)}
    columns = torch.tensor([table[name] for name in names]).T
    rows = [torch.tensor(sorted(row_of[name] for name, _ in entries)) for entries in lists]
    return Faces(folder, names, dict(zip(ATTRIBUTES, columns, strict=False)), rows)


def _find(root: Path, name: str) -> Path | None:
    return next((path for parent in _PARENTS if (path := root / parent / name).exists()), None)


def _read_annotations(path: Path) -> dict[str, list[bool]]:
    """Each file's `ATTRIBUTES`, from a count, a line of names, and rows of a file and its ±1s."""
    lines = _fields(path)
    count = lines.pop(0)[1][0] if len(lines) > 1 and len(lines[0][1]) == 1 else ""
    (number, header), *rows = lines
    if missing := [name for name in ATTRIBUTES if header.count(name) != 1]:
        raise _bad_line(path, number, f"attribute names, with {listing(missing)} once")
    if re.search("image|file|name|path", header[0].lower()):
        header = header[1:]  # some copies give the column of files a heading
    columns = [header.index(name) for name in ATTRIBUTES]
    table = {}
    for number, (name, *values) in rows:
        if len(values) != len(header) or not set(values) <= {"1", "-1"} or name in table:
            raise _bad_line(path, number, f"a new file name, then {len(header)} values of 1 or -1")
        table[name] = [values[column] == "1" for column in columns]
    if not table or (count.isdecimal() and int(count) != len(table)):
        raise UnswayedError(
            f"{path} has {len(table):,} rows, and should have {count or 'some'}. Copy it again, "
            "or correct the count on its first line."
        )
    return table


def _read_list(path: Path) -> list[tuple[str, bool]]:
    """Each file's name, without its folders, and whether it is labelled male."""
    entries = []
    for number, fields in _fields(path):
        if len(fields) != 2 or fields[1] not in ("0", "1"):
            raise _bad_line(path, number, f"a path and 0 or 1, such as {IMAGES}/52.jpg,1")
        entries.append((re.split(r"[/\\]", fields[0])[-1], fields[1] == "1"))
    return entries


def _fields(path: Path) -> list[tuple[int, list[str]]]:
    """The lines that hold anything, numbered, and split at spaces, commas and semicolons."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8"
        raise UnswayedError(f"Cannot read {path}: {cause}. Save it as UTF-8 text.") from error
    split = (re.findall(r'[^\s,;"]+', line) for line in lines)
    if numbered := [(number, fields) for number, fields in enumerate(split, 1) if fields]:
        return numbered
    raise UnswayedError(f"{path} is empty. Copy it again.")


def _bad_line(path: Path, number: int, expected: str) -> UnswayedError:
    return UnswayedError(f"Line {number} of {path} should hold {expected}. Correct or remove it.")
