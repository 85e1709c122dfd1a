"""Image data sets in Hugging Face's Parquet layout."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from unswayed.data.examples import Collection, Examples
from unswayed.data.pictures import read_picture
from unswayed.errors import UnswayedError

LABEL_COLUMNS = ("fine_label", "label", "labels")


def find_split(folder: Path, split: str) -> list[Path]:
    """A split's shards: in `folder`, or in one subfolder, as in a clone of a data set."""
    for pattern in (f"{split}*.parquet", f"*/{split}*.parquet"):
        if shards := sorted(folder.glob(pattern)):
            if len({shard.parent for shard in shards}) > 1:
                raise UnswayedError(
                    f"{folder} holds several data sets. Name one, such as {shards[0].parent}."
                )
            return shards
    return []


def read_parquet(folder: Path) -> Collection:
    """The `train*.parquet` and `test*.parquet` files of `folder`; all images are one size."""
    (train, classes), (test, test_classes) = (read_split(folder, s) for s in ("train", "test"))
    if classes != test_classes:
        raise UnswayedError(f"The train and test files in {folder} have different classes.")
    return Collection(train, test, classes)


def read_split(folder: Path, split: str) -> tuple[Examples, tuple[str, ...]]:
    shards = find_split(folder, split)
    require_all_shards(folder, split, shards)
    images: list[np.ndarray] = []
    labels: list[int] = []
    namings = set()
    for shard in shards:
        encoded, shard_labels, names = _read_shard(shard)
        labels += shard_labels
        namings.add(tuple(names))
        images += [_decode(content, f"Row {row} of {shard}") for row, content in enumerate(encoded)]
    if len(namings) > 1:
        raise UnswayedError(f"The {split} files in {folder} have different classes.")
    if len({image.shape for image in images}) != 1:
        raise UnswayedError(f"The {split} images in {folder} must exist and all be one size.")
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    classes = names or [str(label) for label in range(max(labels) + 1)]
    return Examples.of(pixels, torch.tensor(labels)), tuple(classes)


def require_all_shards(folder: Path, split: str, shards: list[Path]) -> None:
    if not shards:
        raise UnswayedError(f"{folder} has no {split}*.parquet file. Add the {split} split.")
    announced = re.search(r"-of-(\d+)", shards[0].name)
    if announced and len(shards) != int(announced[1]):
        raise UnswayedError(
            f"{folder} has {len(shards)} {split} files, but their names say there are "
            f"{int(announced[1])}. Supply each shard once."
        )


@contextmanager
def whole_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnswayedError(f"{path} is not a whole Parquet file. Fetch it again.") from error


def holds_images(field: pa.Field) -> bool:
    return pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0


def class_names(schema: pa.Schema, column: str) -> list[str]:
    """The names of the numbers in `column`, if the file records them."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return metadata.get("info", {}).get("features", {}).get(column, {}).get("names", [])


def _read_shard(path: Path) -> tuple[list[bytes | None], list[int], list[str]]:
    """Encoded images, labels, and the class names if the file records them."""
    with whole_parquet(path):
        table = pq.read_table(path)
        label = next((name for name in LABEL_COLUMNS if name in table.column_names), None)
        names = class_names(table.schema, label or "")
    images = [field.name for field in table.schema if holds_images(field)]
    if len(images) != 1 or label is None:
        raise UnswayedError(
            f"{path} needs one image column and one of the columns {', '.join(LABEL_COLUMNS)}. "
            f"It has {', '.join(table.column_names)}."
        )
    labels = table[label].to_pylist()
    _require_class_numbers(path, labels, len(names) or len(labels) + 1000)
    return pc.struct_field(table[images[0]], "bytes").to_pylist(), labels, names


def _require_class_numbers(path: Path, labels: Sequence[object], limit: int) -> None:
    for row, label in enumerate(labels):
        if not isinstance(label, int) or not 0 <= label < limit:
            raise UnswayedError(
                f"Row {row} of {path} has the label {label!r}. Labels must be class numbers from 0."
            )


def _decode(content: bytes | None, place: str) -> np.ndarray:
    try:
        return np.asarray(read_picture(io.BytesIO(content or b"")))
    except UnswayedError as error:
        raise UnswayedError(f"{place} holds no readable image. Repair or remove it.") from error
