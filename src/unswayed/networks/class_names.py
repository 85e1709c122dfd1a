"""The names of a classifier's outputs, in the forms that people list them in."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from unswayed.errors import UnswayedError
from unswayed.networks.foreign_files import read_json, read_text

_NUMBER, _NAME = r"(?P<number>[0-9]{1,6})", r"(?P<name>\S.*?)"
NUMBERED_LINES = (
    # The names 16:9, 1.5 mm and 3-way have no number in front.
    re.compile(rf"[\[(]?{_NUMBER}(?P<gap>\s*(?:[:,;=|)\]](?!\d)|[.-]\s|->)\s*|\s+){_NAME}"),
    re.compile(rf"{_NAME}(?P<gap>\s*(?<!\d)[:,;=|]\s*|\s+){_NUMBER}"),
)


def class_names(given: Any) -> tuple[str, ...]:
    """From a file, a sequence, or a mapping between names and rows in either direction."""
    if isinstance(given, str | Path):
        given = _read(Path(given).expanduser())
    if isinstance(given, Mapping):
        inverted = all(isinstance(row, int) for row in given.values())
        pairs = zip(given.values(), given, strict=True) if inverted else given.items()
        by_row = {str(row): name for row, name in pairs}
        given = [by_row.get(str(row)) for row in range(len(given))]
    listed = isinstance(given, Sequence) and not isinstance(given, str)
    if not listed or not all(isinstance(name, str | int) and str(name).strip() for name in given):
        raise UnswayedError(
            "The class names must be a list of names, or a mapping between names and the rows "
            "0, 1, 2 and so on, with none left out. Give them with --classes."
        )
    return _distinct([unicodedata.normalize("NFC", str(name).strip()) for name in given])


def _read(path: Path) -> Any:
    if path.suffix.lower() == ".json":
        return read_json(path)
    text = read_text(path).strip()
    if text.startswith(("{", "[")):  # a printed dictionary or list
        with suppress(SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
            return ast.literal_eval(text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    for pattern in NUMBERED_LINES:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if len(matches) == len(lines) > 0 and (names := _without_numbers(matches, path)):
            return names
    return lines


def _without_numbers(lines: list[re.Match[str]], path: Path) -> list[str] | None:
    """The names in the order of their numbers, or None if the numbers belong to the names."""
    lines = sorted(lines, key=lambda line: int(line["number"]))
    numbers = [int(line["number"]) for line in lines]
    names = [re.sub(r"""^(["'])(.+)\1,?$""", r"\2", line["name"]) for line in lines]
    spaced = all(not line["gap"].strip(" ") for line in lines)
    if spaced and len(names) > 1 == len({name.removesuffix("s") for name in names}):
        return None  # 1 star, 2 stars
    from_zero, from_one = (numbers == list(range(n, n + len(lines))) for n in (0, 1))
    if from_zero or (from_one and not spaced):
        return names
    if spaced and not from_one and numbers[:2] != [0, 1]:
        return None  # 7 up, 12 pack
    raise UnswayedError(
        f"{path} has a number on every line, as in {lines[0][0]!r}, which may be a row or part of "
        "the name. Number the rows 0, 1, 2 and so on, or give --classes a JSON list of exact names."
    )


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Rows that share a name, as ImageNet's two cranes do, gain their numbers."""
    counts = Counter(names)
    distinct = [name if counts[name] == 1 else f"{name} ({row})" for row, name in enumerate(names)]
    if len(names) > 1 == len(counts) or len(set(distinct)) < len(names):
        raise UnswayedError(
            f"The class name {counts.most_common()[0][0]!r} is given twice. Give each row its own "
            "with --classes."
        )
    return tuple(distinct)
