"""Every picture is decoded once before training, to check it and to recognise it later."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from unswayed import seeds
from unswayed.data.examples import Examples
from unswayed.data.folders import find_pictures
from unswayed.data.labelled.inventory import Files, Inventory
from unswayed.data.labelled.listing import list_data
from unswayed.data.labelled.names import Names
from unswayed.data.parallel import refuse_unreadable
from unswayed.data.pictures import read_picture
from unswayed.data.resize_crop import ResizeCrop
from unswayed.data.survey import survey
from unswayed.errors import UnswayedError
from unswayed.preprocessing import Preprocessing
from unswayed.storage import StrPath

LEAST_CROP_AREA = 0.6


class Checked(ResizeCrop):
    """The `kept` pictures of an inventory, which are known to decode."""

    def __init__(
        self, inventory: Inventory, kept: np.ndarray, digests: np.ndarray, inputs: Preprocessing
    ) -> None:
        super().__init__(inputs, LEAST_CROP_AREA)
        self._inventory, self._kept, self._digests = inventory, kept, digests

    def __len__(self) -> int:
        return len(self._kept)

    def picture(self, row: int, least_side: int) -> Image.Image:
        content = self._inventory.content(int(self._kept[row]))
        return read_picture(content, least_side, self.preprocessing.tones, strict=False)

    def name(self, row: int) -> str:
        return self._inventory.name(int(self._kept[row]))

    def fingerprint(self) -> str:
        return hashlib.sha256(self._framing() + self._digests.tobytes()).hexdigest()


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
    signatures: Tensor
    object_ids: Tensor
    """A digest of the id that the user gave each image's object, or 0."""
    path: Callable[[int], Path | None]
    """A row's own file, if it has one."""
    name: Callable[[int], str]
    """Where a row came from, for messages."""
    notes: tuple[str, ...]
    """What was left out or looks wrong, to show the user."""
    preprocessing: Preprocessing
    """With any window that was chosen for these images."""
    skipped: tuple[tuple[str, str | None, bool], ...]
    """The class and group of each unreadable image, and whether it was held out."""


def read_labelled(
    data: StrPath | Dataset[Any] | Mapping[str, Dataset[Any]],
    preprocessing: Preprocessing,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    learning: bool = True,
) -> Labelled:
    """Check all of `data`, and frame its images.

    Args:
        columns: For a table, the heading of each role that the user names.
        learning: Deep images of a new kind set the window. If not, they are read as `predict`
            reads them, and one that it would refuse is unreadable.
    """
    inventory = list_data(data, columns or {})
    if not len(inventory):
        title = data if isinstance(data, str | os.PathLike) else "The data set"
        raise UnswayedError(f"{title} has no images. Add some.")
    return _checked(inventory, preprocessing, skip_unreadable, learning)


def read_unlabelled(folder: Path, preprocessing: Preprocessing, skip_unreadable: bool) -> Labelled:
    """The pictures at any depth of `folder`, as one class. They leave the window as it is."""
    if not (paths := find_pictures(folder.absolute()) if folder.is_dir() else []):
        raise UnswayedError(f"{folder} is not a folder with images in it. Check the path.")
    return _checked(Files.of_one_class(paths), preprocessing, skip_unreadable, learning=False)


def _checked(
    inventory: Inventory, preprocessing: Preprocessing, skip_unreadable: bool, learning: bool
) -> Labelled:
    tones = preprocessing.tones
    found = survey(inventory.content, len(inventory), tones)
    every_label = inventory.labels.numbered(torch.arange(len(inventory)))[0].numpy()
    every_held_out = np.array(inventory.held_out, bool)
    if learning:
        tones = found.tones(tones, every_label, every_held_out)
    else:
        for row, why in found.misfits(tones).items():
            found.faults[row] = f"Cannot read {inventory.name(row)}: {why}."
    if not (skip_unreadable and len(found.faults) < len(inventory)):
        refuse_unreadable(list(found.faults.values()))
    if learning:
        found.require_room(tones, np.where(every_held_out, -1, every_label), inventory.name)
        found.require_distinct(tones, every_label, inventory.name)
        clipped = map(inventory.name, found.clipped(tones))
        inventory.note("These reach beyond the model's black or white, and are clipped", clipped)
    if tones != preprocessing.tones:
        black, white = tones.integer_window or tones.float_window or (0, 0)
        inventory.notes.append(
            f"Deep images are read with {black:,.6g} as black, and {white:,.6g} as white."
        )

    readable = np.setdiff1d(np.arange(len(inventory)), list(found.faults))
    preprocessing = preprocessing._replace(tones=tones)
    source = Checked(inventory, readable, found.digests[readable], preprocessing)
    kept, digests = torch.from_numpy(readable), torch.from_numpy(found.digests[readable])
    labels, classes = inventory.labels.numbered(kept)
    groups, group_names = inventory.groups.numbered(kept) if len(inventory.groups) else (None, ())
    held_out = torch.from_numpy(every_held_out)[kept]

    skipped = map(inventory.name, sorted(found.faults))
    inventory.note(f"Skipped as unreadable ({len(found.faults):,})", skipped)
    inventory.note("These classes have no images", inventory.labels.others(classes))
    for what, values in (
        ("in more than one class", labels),
        ("both trained on and held out", held_out),
    ):
        rows = disagreeing(digests, values.long())
        inventory.note(f"The same picture is {what}", map(source.name, rows))
    ids = torch.zeros_like(digests)
    if len(inventory.objects):
        objects, names = inventory.objects.numbered(kept)
        ids = torch.tensor([seeds.derive(name) | 1 for name in names])[objects]
    return Labelled(
        Examples.of(source, labels, groups), classes, group_names, held_out, digests,
        torch.from_numpy(found.signatures[readable]), ids,
        lambda row: inventory.path(int(readable[row])), source.name, tuple(inventory.notes),
        preprocessing, _cells(inventory, sorted(found.faults)),
    )  # fmt: skip


def _cells(inventory: Inventory, rows: list[int]) -> tuple[tuple[str, str | None, bool], ...]:
    def names(column: Names) -> list[Any]:
        if not (rows and len(column)):
            return [None] * len(rows)
        numbers, known = column.numbered(torch.tensor(rows))
        return [known[number] for number in numbers.tolist()]

    held_out = (bool(inventory.held_out[row]) for row in rows)
    return tuple(zip(names(inventory.labels), names(inventory.groups), held_out, strict=True))


def disagreeing(digests: Tensor, values: Tensor) -> list[int]:
    """The rows whose picture also occurs with another value, with copies side by side."""
    ordered, rows = digests.sort(stable=True)
    differs = (ordered.diff() == 0) & (values[rows].diff() != 0)
    return rows[torch.isin(ordered, ordered[1:][differs])].tolist()
