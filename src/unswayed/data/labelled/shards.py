"""Parquet files with embedded images, read a few rows at a time."""

import re
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from unswayed.data.labelled.inventory import Spooled
from unswayed.data.labelled.names import find_columns, named, split_named
from unswayed.data.labelled.table import require_few_rows
from unswayed.data.parquet import class_names, holds_images, require_all_shards, whole_parquet
from unswayed.errors import UnswayedError, listing

_ROWS_AT_ONCE = 32


def list_shards(shards: list[Path], data: Path) -> Spooled:
    """In a folder `data`, a file's name or folder says which split it is."""
    splits = {shard: _split_of(shard.relative_to(data)) for shard in shards}
    if data.is_dir():
        _require_one_data_set(data, splits)
    rows = 0
    for shard in shards:
        with whole_parquet(shard):
            rows += pq.read_metadata(shard).num_rows
    require_few_rows(rows, data)
    inventory = Spooled()
    for shard, split in splits.items():
        with (
            whole_parquet(shard),
            pq.ParquetFile(shard, buffer_size=2**20, pre_buffer=False) as file,
        ):
            _copy(file, shard, split or "train", inventory)
    if len(inventory.groups) not in (0, len(inventory)):
        raise UnswayedError(f"Only some files in {data} have a group column. Give all or none one.")
    inventory.notes = list(dict.fromkeys(inventory.notes))
    return inventory


def _split_of(name: Path) -> str | None:
    words = [word for part in reversed(name.parts) for word in re.findall("[A-Za-z]+", part)]
    return next(filter(None, map(split_named, words)), None)


def _require_one_data_set(root: Path, splits: dict[Path, str | None]) -> None:
    by_split = defaultdict(list)
    for shard, split in splits.items():
        by_split[split].append(shard)
    if None in by_split and len(by_split) > 1:
        raise UnswayedError(
            f"It is unclear which split {listing([str(shard) for shard in by_split[None]])} "
            "belongs to. Begin its name with train, val or test, or move it away."
        )
    for split, shards in by_split.items():
        if len({shard.parent for shard in shards}) > 1:
            raise UnswayedError(
                f"{root} holds several data sets. Name one, such as {shards[0].parent}."
            )
        require_all_shards(root, split or "Parquet", shards)


def _copy(file: pq.ParquetFile, shard: Path, split: str, inventory: Spooled) -> None:
    schema = file.schema_arrow
    found = find_columns(schema.names, ("label", "group", "split"), shard)
    columns = {role: schema.field(number) for role, number in found.items()}
    binary = (pa.binary(), pa.large_binary())
    images = [field.name for field in schema if holds_images(field) or field.type in binary]
    if len(images) != 1 or "label" not in columns:
        raise UnswayedError(
            f"{shard} needs one column of embedded images, and one called label. It has "
            f"{', '.join(schema.names)}. For a table of paths, use a CSV file."
        )
    for role, field in columns.items():
        if pa.types.is_nested(field.type):
            raise UnswayedError(f"{field.name} in {shard} holds lists. Give each image one {role}.")
    names = {role: class_names(schema, field.name) for role, field in columns.items()}
    inventory.labels.declare(names["label"], shard)
    used = [images[0], *(field.name for field in columns.values())]
    inventory.note("These columns are not used", (n for n in schema.names if n not in used))
    inventory.begin(str(shard))
    batches = file.iter_batches(_ROWS_AT_ONCE, columns=used, use_threads=False)
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        place = f"Row {number} of {shard}"
        image = row[images[0]]
        if isinstance(image, dict) and image["bytes"] is None and image.get("path"):
            raise UnswayedError(
                f"{place} only names its image, {image['path']}. Embed the images, or list them "
                "in a CSV file."
            )
        inventory.store((image["bytes"] if isinstance(image, dict) else image) or b"")
        cells = {r: named(row[f.name], names[r], place, r) for r, f in columns.items()}
        inventory.add(place, {"split": split} | cells)
