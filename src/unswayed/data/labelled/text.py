"""Tables in text: CSV as a spreadsheet saves it, and JSON Lines."""

import csv
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from unswayed.data.formats import has_picture_suffix
from unswayed.data.labelled.columns import NoLabelsError, Row, headed
from unswayed.data.labelled.records import Records, require_few_rows
from unswayed.errors import UnswayedError

MOST_BYTES = 10**9

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


class Csv(Records):
    def __init__(self, path: Path, chosen: Mapping[str, str]) -> None:
        super().__init__(path)
        _require_within_limits(path)
        with _opened(path) as file:
            lines = list(islice(file, _TITLE_LINES))
        self._above, self._delimiter, self.header = _find_header(path, lines, chosen)

    def rows(self, wanted: list[int]) -> Iterator[tuple[str, Row]]:
        width = len(self.header)
        for place, row in self._filled_rows():
            if any(self._swallows_rows(cell) for cell in row if "\n" in cell or "\r" in cell):
                raise UnswayedError(
                    f"{place} opens a quote that takes in the next rows. Check its quotes."
                )
            if any(row[width:]):
                raise UnswayedError(
                    f"{place} has more cells than the header. Give each image one label, and "
                    f"quote cells that contain {self._delimiter!r}."
                )
            if row[:width] != self.header:  # of tables that were joined end to end
                yield place, row + [""] * (width - len(row))

    def _filled_rows(self) -> Iterator[tuple[str, list[str]]]:
        with _opened(self.path) as file:
            lines = islice(file, self._above, None)
            reader = csv.reader(
                lines, delimiter=self._delimiter, skipinitialspace=True, strict=True
            )
            line = self._above + 1
            try:
                for row in reader:
                    if any(cells := [cell.strip() for cell in row]):
                        yield f"Line {line} of {self.path}", cells
                    line = self._above + reader.line_num + 1
            except csv.Error as error:
                raise UnswayedError(
                    f"Line {line} of {self.path} is not CSV: {error}. Check its quotes."
                ) from error

    def _swallows_rows(self, cell: str) -> bool:
        """Whether a later line of `cell` reads as a row, and not as the rest of a remark."""
        for line in cell.splitlines()[1:]:
            cells = line.split(self._delimiter)
            terse = len(cells) == len(self.header) and f"{self._delimiter} " not in line
            if terse or (len(cells) > 1 and any(map(has_picture_suffix, cells))):
                return True
        return False


class JsonLines(Records):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        _require_within_limits(path)
        self.header = list(dict.fromkeys(key for _, row in self._objects() for key in row))

    def rows(self, wanted: list[int]) -> Iterator[tuple[str, Row]]:
        return ((place, list(map(row.get, self.header))) for place, row in self._objects())

    def _objects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        with _opened(self.path) as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                place = f"Line {number} of {self.path}"
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError):
                    row = None
                if not isinstance(row, dict):
                    raise UnswayedError(
                        f"{place} is not a JSON object. Write one on each line, such as "
                        '{"file_name": "1.jpg", "label": "dog"}.'
                    )
                yield place, row


def _find_header(path: Path, lines: list[str], chosen: Mapping[str, str]) -> _Header:
    """The first line that heads both a path and a label, or else the widest that heads either."""
    candidates = []
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader(
                [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
            )
            cells = [cell.strip() for cell in next(reader)]
            while cells and not cells[-1]:
                cells.pop()
            has = [headed(r, cells, chosen) or headed(r, cells, {}) for r in ("path", "label")]
            if all(has):
                return _Header(number, delimiter, cells)
            if any(has):
                candidates.append(_Header(number, delimiter, cells))
    if not candidates:
        raise NoLabelsError(
            f"{path} has no header that names the columns {chosen.get('path', 'path')} and "
            f"{chosen.get('label', 'label')}. Begin it with the line path,label and save it as "
            "CSV UTF-8, or name its own headings with --column ROLE=HEADING.",
            plausible=False,
        )
    return max(candidates, key=lambda header: len(header.cells))


def _require_within_limits(path: Path) -> None:
    with _opened(path) as file:
        if path.stat().st_size > MOST_BYTES:
            raise UnswayedError(f"{path} has over {MOST_BYTES:,} bytes. Give it in parts.")
        lines = sum(block.count("\n") for block in iter(lambda: file.read(2**20), ""))
    require_few_rows(lines - 1, path)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UnswayedError(f"{path} is not text in UTF-8. Save it as CSV UTF-8.") from error
