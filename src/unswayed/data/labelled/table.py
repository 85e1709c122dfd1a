"""A CSV file of paths and labels, as a spreadsheet saves it."""

import csv
import os
import posixpath
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

from unswayed.data.labelled.inventory import Files
from unswayed.data.labelled.names import HEADINGS, clean_name, find_columns, headed, split_named
from unswayed.errors import UnswayedError

SUFFIXES = (".csv", ".tsv")
MOST_ROWS = 5_000_000
MOST_BYTES = 10**9

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


def list_table(path: Path) -> Files:
    try:
        _require_within_limits(path)
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _list_rows(path, file)
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UnswayedError(f"{path} is not text in UTF-8. Save it as CSV UTF-8.") from error
    except UnicodeEncodeError as error:
        raise UnswayedError(
            f"This locale cannot spell {error.object!a}. Set PYTHONUTF8=1."
        ) from error


def require_few_rows(count: int, table: Path) -> None:
    if count > MOST_ROWS:
        raise UnswayedError(f"{table} has over {MOST_ROWS:,} rows. Give it in parts.")


def _require_within_limits(path: Path) -> None:
    if path.stat().st_size > MOST_BYTES:
        raise UnswayedError(f"{path} has over {MOST_BYTES:,} bytes. Give it in parts.")
    with path.open("rb") as file:
        lines = sum(block.count(b"\n") for block in iter(lambda: file.read(2**20), b""))
    require_few_rows(lines - 1, path)


def _list_rows(path: Path, file: TextIO) -> Files:
    header_line, delimiter, header = _find_header(path, file)
    columns = find_columns(header, HEADINGS, path)
    inventory = Files(path.parent)
    listed: dict[str, int] = {}
    repeated = []
    for line, row in _rows(path, file, delimiter, header_line):
        place = f"Line {line} of {path}"
        if row == header:  # tables that were joined end to end
            continue
        if any(row[len(header) :]):
            raise UnswayedError(
                f"{place} has more cells than the header. Quote cells that contain {delimiter!r}."
            )
        row += [""] * len(header)
        cells: dict[str, object] = {role: row[column] for role, column in columns.items()}
        name = _locate(path.parent, str(cells.pop("path")), place)
        meaning = hash(
            tuple(split_named(str(v)) if r == "split" else clean_name(v) for r, v in cells.items())
        )
        key = posixpath.normpath(posixpath.join(inventory.files.root.as_posix(), name))
        if key not in listed:
            listed[key] = meaning
            inventory.files.append(name)
            inventory.add(place, cells)
        elif listed[key] == meaning:
            repeated.append(name)
        else:
            raise UnswayedError(
                f"{place} lists {name} again, with another {' or '.join(cells)}. Keep one row."
            )
    inventory.note("Images that are listed more than once count once", repeated)
    unused = (name for n, name in enumerate(header) if name and n not in columns.values())
    inventory.note("These columns are not used", unused)
    return inventory


def _find_header(path: Path, file: TextIO) -> tuple[int, str, list[str]]:
    """Reads up to the first line that heads a path and a label: its number, delimiter and cells."""
    for number, line in enumerate(islice(file, _TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = csv.reader(
                [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
            )
            header = [cell.strip() for cell in next(cells)]
            if headed("path", header) and headed("label", header):
                return number, delimiter, header[: max(n for n, c in enumerate(header) if c) + 1]
    raise UnswayedError(
        f"{path} has no header that names the columns path and label. Begin it with the line "
        "path,label and save it as CSV UTF-8."
    )


def _rows(path: Path, file: TextIO, delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UnswayedError(
            f"Line {line} of {path} is not CSV: {error}. Check its quotes."
        ) from error


def _locate(folder: Path, cell: str, place: str) -> str:
    """The spelling of `cell` that names a file. Whether any does is checked with the images."""
    if not cell or "\0" in cell:
        raise UnswayedError(f"{place} has no path. Give it one, or remove it.")
    if "://" in cell:
        raise UnswayedError(f"{place} has the address {cell}. Download it, and give its path.")
    name = cell.replace("\\", "/")
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name), cell)
    return next((s for s in spellings if os.path.isfile(folder / s)), name)  # noqa: PTH113
