"""One Parquet file, read a few rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from unswayed.data.labelled.columns import Row
from unswayed.data.labelled.records import Records, require_few_rows
from unswayed.errors import UnswayedError

_ROWS_AT_ONCE = 32


class Parquet(Records):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opened() as file:
            self._schema, self.row_count = file.schema_arrow, file.metadata.num_rows
            about = json.loads((self._schema.metadata or {}).get(b"huggingface", "{}"))
        require_few_rows(self.row_count, path)
        self.header = self._schema.names
        features = about.get("info", {}).get("features", {})
        self.names = {heading: _names_in(feature) for heading, feature in features.items()}
        self.image_headings = [field.name for field in self._schema if _holds_images(field.type)]

    def rows(self, wanted: list[int]) -> Iterator[tuple[str, Row]]:
        title, headings = str(self.path), [self.header[column] for column in wanted]
        with self._opened() as file:
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=headings, use_threads=False)
            cells = (
                zip(*(batch[h].to_pylist() for h in headings), strict=True) for batch in batches
            )
            for number, row in enumerate(chain.from_iterable(cells)):
                yield f"Row {number} of {title}", dict(zip(wanted, row, strict=True))

    def values(self, wanted: list[int]) -> dict[int, set[str]]:
        types = self._schema.types
        plain = [n for n in wanted if not (pa.types.is_nested(types[n]) or _holds_images(types[n]))]
        return super().values(plain)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError, ValueError) as error:
            raise UnswayedError(
                f"{self.path} is not a whole Parquet file. Fetch it again."
            ) from error


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary())


def _names_in(feature: Any) -> list[str]:
    """Of Hugging Face's `ClassLabel`, alone or in a list."""
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    names = feature.get("names") if isinstance(feature, dict) else None
    return names if isinstance(names, list) else []
