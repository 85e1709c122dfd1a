"""A data set in Parquet files with embedded images, as Hugging Face lays it out."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from unswayed.data.labelled.columns import headed
from unswayed.data.labelled.inventory import Spooled
from unswayed.data.labelled.parquet import Parquet
from unswayed.data.labelled.records import require_few_rows
from unswayed.data.labelled.splits import split_within
from unswayed.errors import UnswayedError, listing


def list_shards(shards: list[Path], data: Path, chosen: Mapping[str, str]) -> Spooled:
    """In a folder `data`, a file's name or folder says which split it is."""
    splits = {shard: split_within(*reversed(shard.relative_to(data).parts)) for shard in shards}
    if data.is_dir():
        _require_one_data_set(data, splits)
    files = list(map(Parquet, shards))
    require_few_rows(sum(file.row_count for file in files), data)
    inventory = Spooled()
    for file in files:
        _copy(file, chosen, splits[file.path] in ("val", "test"), inventory)
    return inventory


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
        announced = re.search(r"-of-(\d+)", shards[0].name)
        if announced and len(shards) != int(announced[1]):
            raise UnswayedError(
                f"{root} has {len(shards)} {split or 'Parquet'} files, but their names say there "
                f"are {int(announced[1])}. Supply each shard once."
            )


def _copy(file: Parquet, chosen: Mapping[str, str], held_out: bool, inventory: Spooled) -> None:
    images = file.image_headings
    if "path" in chosen or len(images) > 1:
        images = [images[n] for n in headed("path", images, chosen)]
    if len(images) != 1:
        raise UnswayedError(
            f"{file.path} needs one image column, with the images embedded. It has "
            f"{', '.join(file.header)}. Choose among several with --column path=HEADING, and give "
            "a table of paths as one file."
        )
    columns = file.columns({**chosen, "path": images[0]})
    inventory.expect(columns)
    inventory.begin(str(file.path))
    for place, row in file.rows(columns.used):
        labelled = inventory.add(place, columns.cells(row, place, held_out))
        image = row[columns.roles["path"]] if labelled else None
        if isinstance(image, dict) and image["bytes"] is None and image.get("path"):
            raise UnswayedError(
                f"{place} only names its image, {image['path']}. Embed the images, or list them "
                "in a CSV file."
            )
        inventory.store((image["bytes"] if isinstance(image, dict) else image) or b"")
    inventory.end()
