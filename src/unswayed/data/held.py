"""A published set of small images, from Parquet or class folders, held in memory."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from unswayed.data.examples import Collection, Examples
from unswayed.data.folders import class_folders, index_classes
from unswayed.data.labelled.names import letters
from unswayed.data.labelled.shards import list_shards
from unswayed.data.labelled.splits import split_named
from unswayed.data.pictures import Content, read_picture
from unswayed.errors import UnswayedError, listing

_SPLITS = ("train", "test")


def find_shards(root: Path, split: str) -> list[Path]:
    """In `root`, or in one subfolder, as in a clone of a data set."""
    return sorted(root.glob(f"{split}*.parquet")) or sorted(root.glob(f"*/{split}*.parquet"))


def find_split_folders(root: Path) -> list[Path]:
    """The training and the test folder, if `root` has both."""
    folders = (
        {split_named(name): root / name for name in class_folders(root)} if root.is_dir() else {}
    )
    return [folders[split] for split in _SPLITS] if folders.keys() >= set(_SPLITS) else []


def read_parquet(root: Path) -> Collection:
    """The `train*.parquet` and `test*.parquet` files, with the class numbers that they give."""
    (train, classes), (test, test_classes) = (_read_shards(root, split) for split in _SPLITS)
    if classes != test_classes:
        raise UnswayedError(f"The train and test files in {root} have different classes.")
    return Collection(train, test, classes)


def read_folders(folders: Sequence[Path], classes: tuple[str, ...]) -> Collection:
    """A training and a test folder, whose class folders have the official names or numbers."""
    train, test = (_read_folder(folder, classes) for folder in folders)
    return Collection(train, test, classes)


def _read_shards(root: Path, split: str) -> tuple[Examples, tuple[str, ...]]:
    if not (shards := find_shards(root, split)):
        raise UnswayedError(f"{root} has no {split}*.parquet file. Add the {split} split.")
    rows = list_shards(shards, root, {})
    if rows.unlabelled.items:
        raise UnswayedError(
            f"{rows.unlabelled.earliest} has the label -1, or none. Labels must be class numbers "
            "from 0."
        )
    if len(rows.labels.lists) > 1:
        raise UnswayedError(f"The {split} files in {root} have different classes.")
    pixels = _decode(rows.content, len(rows), f"The {split} images in {root}")
    ranks, names = rows.labels.numbered(torch.arange(len(rows)))
    classes = next(iter(rows.labels.lists), ()) or _numbers_up_to(names, len(rows))
    if unknown := sorted(set(names) - set(classes)):
        raise UnswayedError(
            f"The {split} files in {root} have the labels {listing(unknown)}. Labels must be class "
            "numbers from 0."
        )
    return Examples.of(pixels, torch.tensor(list(map(classes.index, names)))[ranks]), classes


def _numbers_up_to(names: Sequence[str], rows: int) -> tuple[str, ...]:
    numbers = [int(name) for name in names if name.isdecimal() and int(name) < rows + 1000]
    return tuple(map(str, range(max(numbers, default=-1) + 1)))


def _read_folder(folder: Path, classes: tuple[str, ...]) -> Examples:
    label_of = {letters(name): label for label, name in enumerate(classes)}
    found = {
        name: int(name) if name.isdecimal() else label_of.get(letters(name), -1)
        for name in class_folders(folder)
    }
    if sorted(found.values()) != list(range(len(classes))):
        odd = [name for name, label in found.items() if label not in range(len(classes))]
        missing = [name for label, name in enumerate(classes) if label not in found.values()]
        fault = f"has {listing(odd)}" if odd else f"lacks {listing(missing)}"
        raise UnswayedError(
            f"{folder} {fault if odd or missing else 'has a class twice'}. It needs one folder "
            f"for each of {listing(classes, 10)}, by that name or by its number from 0."
        )
    files, labels = index_classes(folder, sorted(found, key=found.__getitem__))
    return Examples.of(_decode(files.__getitem__, len(files), f"The images in {folder}"), labels)


def _decode(content: Callable[[int], Content], count: int, title: str) -> torch.Tensor:
    """As N×3×H×W."""
    uneven = UnswayedError(f"{title} must exist and all be one size.")
    if not count:
        raise uneven
    width, height = size = read_picture(content(0)).size
    pixels = bytearray()
    for row in range(count):
        if (picture := read_picture(content(row))).size != size:
            raise uneven
        pixels += picture.tobytes()
    return (
        torch.frombuffer(pixels, dtype=torch.uint8)
        .view(count, height, width, 3)
        .permute(0, 3, 1, 2)
    )
