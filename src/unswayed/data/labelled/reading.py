"""Every picture is decoded once before training, to check it and to recognise it later."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from unswayed.data.examples import Examples
from unswayed.data.framed import Framed
from unswayed.data.labelled.dataset import list_dataset
from unswayed.data.labelled.inventory import Inventory
from unswayed.data.labelled.shards import list_shards
from unswayed.data.labelled.table import SUFFIXES, list_table
from unswayed.data.labelled.tree import list_folder
from unswayed.data.parallel import attempts, refuse_unreadable
from unswayed.errors import UnswayedError
from unswayed.storage import StrPath

LEAST_CROP_AREA = 0.6
DIGEST_SIDE = 256
"""Digests are stored in model folders, so changing this makes learned images look new."""


class Checked(Framed):
    """The `kept` pictures of an inventory, which are known to decode."""

    def __init__(self, inventory: Inventory, size: tuple[int, int], centre: float) -> None:
        super().__init__(size, centre, LEAST_CROP_AREA)
        self._inventory = inventory
        self.faults: list[str] = []
        digests, readable = np.zeros(len(inventory), np.int64), np.ones(len(inventory), bool)
        outcomes = attempts(
            lambda row: _digest(inventory.picture(row, DIGEST_SIDE)), len(inventory)
        )
        for row, outcome in enumerate(outcomes):
            if isinstance(outcome, UnswayedError):
                self.faults.append(str(outcome))
                readable[row] = False
            else:
                digests[row] = outcome
        self.kept = readable.nonzero()[0]
        self.digests = digests[readable]

    def __len__(self) -> int:
        return len(self.kept)

    def picture(self, row: int, least_side: int) -> Image.Image:
        return self._inventory.picture(int(self.kept[row]), least_side)

    def name(self, row: int) -> str:
        return self._inventory.name(int(self.kept[row]))

    def fingerprint(self) -> str:
        framing = repr((self.size, self.centre, self.least_area)).encode()
        return hashlib.sha256(framing + self.digests.tobytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class Labelled:
    examples: Examples
    """Every image. Rows count from 0, and labels are positions in `classes`."""
    classes: tuple[str, ...]
    group_names: tuple[str, ...]
    held_out: Tensor
    """True for the user's own validation and test images."""
    digests: Tensor
    """One int64 an image, from its pixels alone."""
    name: Callable[[int], str]
    """Where a row came from, for messages."""
    notes: tuple[str, ...]
    """What was left out or looks wrong, to show the user."""


def read_labelled(
    data: StrPath | Dataset[Any],
    size: tuple[int, int],
    centre: float = 1.0,
    skip_unreadable: bool = False,
) -> Labelled:
    """Check all of `data`, and frame its images to `size` as `Framed` does."""
    inventory = _list(data)
    if not len(inventory):
        title = data if isinstance(data, str | os.PathLike) else "The data set"
        raise UnswayedError(f"{title} has no images. Add some.")
    source = Checked(inventory, size, centre)
    if not (skip_unreadable and len(source)):
        refuse_unreadable(source.faults)
    kept = torch.from_numpy(source.kept)
    labels, classes = inventory.labels.numbered(kept)
    groups, group_names = inventory.groups.numbered(kept) if len(inventory.groups) else (None, ())
    held_out = torch.from_numpy(np.array(inventory.held_out, bool))[kept]
    digests = torch.from_numpy(source.digests)

    if source.faults:
        skipped = map(inventory.name, np.setdiff1d(range(len(inventory)), source.kept).tolist())
        inventory.note(f"Skipped as unreadable ({len(source.faults):,})", skipped)
    inventory.note("These classes have no images", inventory.labels.others(classes))
    for what, values in (
        ("in more than one class", labels),
        ("both trained on and held out", held_out),
    ):
        rows = _disagreeing(digests, values.long())
        inventory.note(f"The same picture is {what}", map(source.name, rows))
    examples = Examples.of(source, labels, groups)
    return Labelled(
        examples, classes, group_names, held_out, digests, source.name, tuple(inventory.notes)
    )


def _list(data: StrPath | Dataset[Any]) -> Inventory:
    if not isinstance(data, str | os.PathLike):
        return list_dataset(data)
    path = Path(data).expanduser()
    if path.is_dir():
        return list_folder(path)
    if path.is_file() and path.suffix.lower() == ".parquet":
        return list_shards([path], path)
    if path.is_file() and path.suffix.lower() in (*SUFFIXES, ".txt"):
        return list_table(path)
    problem = "is not labelled images" if path.exists() else "does not exist"
    raise UnswayedError(
        f"{path} {problem}. Give a folder of class folders, a .csv file of paths and labels, "
        "or Parquet. Unpack an archive, and save a spreadsheet as CSV UTF-8."
    )


def _digest(picture: Image.Image) -> int:
    digest = hashlib.sha256(repr(picture.size).encode())
    digest.update(picture.tobytes())
    return int.from_bytes(digest.digest()[:8], signed=True)


def _disagreeing(digests: Tensor, values: Tensor) -> list[int]:
    """The rows whose picture also occurs with another value, with copies side by side."""
    ordered, rows = digests.sort(stable=True)
    differs = (ordered.diff() == 0) & (values[rows].diff() != 0)
    return rows[torch.isin(ordered, ordered[1:][differs])].tolist()
