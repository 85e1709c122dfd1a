"""A file of rows under headings, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from unswayed.data.labelled.columns import Columns, Row
from unswayed.data.labelled.names import clean_name
from unswayed.errors import UnswayedError

MOST_ROWS = 5_000_000
_MOST_CATEGORIES = 1000


class Records(ABC):
    header: list[str]
    names: Mapping[str, Sequence[str]] = {}
    """For each heading whose numbers have names, those names."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def rows(self, wanted: list[int]) -> Iterator[tuple[str, Row]]:
        """Each row with its place, for messages. It has at least the `wanted` columns."""

    def columns(self, chosen: Mapping[str, str]) -> Columns:
        return Columns(str(self.path), self.header, chosen, self.values, self.names)

    def values(self, wanted: list[int]) -> dict[int, set[str]]:
        """The distinct values of those columns that look like categories."""
        found: dict[int, set[str]] = {column: set() for column in wanted}
        count = 0
        for _, row in self.rows(wanted):
            count += 1
            for column, values in list(found.items()):
                values.add(clean_name(row[column]))
                if len(values) > _MOST_CATEGORIES:
                    del found[column]
            if not found:
                break
        return {n: values for n, values in found.items() if len(values) < max(count, 3)}


def require_few_rows(count: int, table: Path) -> None:
    if count > MOST_ROWS:
        raise UnswayedError(f"{table} has over {MOST_ROWS:,} rows. Give it in parts.")
