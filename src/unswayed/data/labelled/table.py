"""Tables of paths and labels."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from unswayed.data.labelled.columns import Row
from unswayed.data.labelled.inventory import Files
from unswayed.data.labelled.locating import Locator
from unswayed.data.labelled.parquet import Parquet
from unswayed.data.labelled.records import Records
from unswayed.data.labelled.text import Csv, JsonLines
from unswayed.errors import UnswayedError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


def list_tables(
    root: Path,
    tables: Sequence[Path],
    chosen: Mapping[str, str],
    is_held_out: Callable[[str], bool] = lambda _: False,
) -> Files:
    """The rows of `tables`, which lie in `root`. `is_held_out` goes by a file's name from there."""
    inventory = Files(root)
    listed: dict[str, int] = {}
    repeated = []
    for table in tables:
        records = _records(table, chosen)
        columns = records.columns(chosen)
        inventory.expect(columns)
        path, folder = columns.roles["path"], table.parent.relative_to(root).as_posix()
        locator = Locator(table, (_text(row, path) for _, row in records.rows([path])))
        for place, row in records.rows(columns.used):
            name = posixpath.join(folder, locator.locate(_text(row, path), place))
            cells = columns.cells(row, place, is_held_out(posixpath.normpath(name)))
            key = posixpath.normpath(posixpath.join(inventory.files.root.as_posix(), name))
            if key not in listed:
                listed[key] = hash(cells)
                inventory.files.append(name)
                inventory.add(place, cells)
            elif listed[key] == hash(cells):
                repeated.append(_text(row, path))
            else:
                roles = dict.fromkeys(("label", *(r for r in columns.roles if r != "path")))
                raise UnswayedError(
                    f"{place} lists {_text(row, path)} again, with another {' or '.join(roles)}. "
                    "Keep one row: an image cannot have several labels."
                )
        inventory.note("The table's images were found by name in", locator.folders)
    inventory.note("Images that are listed more than once count once", repeated)
    return inventory


def _records(table: Path, chosen: Mapping[str, str]) -> Records:
    match table.suffix.lower():
        case ".parquet":
            return Parquet(table)
        case ".jsonl" | ".ndjson":
            return JsonLines(table)
    return Csv(table, chosen)


def _text(row: Row, column: int) -> str:
    return "" if row[column] is None else str(row[column])
