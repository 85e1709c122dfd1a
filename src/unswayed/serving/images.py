"""Files, folders, Pillow images and tensors, framed a batch at a time as they arrive."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unswayed.data.arrays import copy_of, in_memory
from unswayed.data.examples import Request
from unswayed.data.folders import walk_files
from unswayed.data.formats import is_picture, is_unsupported
from unswayed.data.pictures import InMemory, read_picture
from unswayed.data.resize_crop import ResizeCrop
from unswayed.errors import UnswayedError
from unswayed.preprocessing import Preprocessing

Item = Path | InMemory | UnswayedError


class ImageIterator(ResizeCrop):
    """Holds only the few batches that are being decoded. What cannot be read is left blank."""

    def __init__(self, inputs: Preprocessing) -> None:
        super().__init__(inputs, least_area=1)
        self._items: dict[int, Item] = {}

    def __len__(self) -> int:
        return len(self._items)

    def fingerprint(self) -> str:
        raise TypeError("a stream is read only once")

    def picture(self, row: int, least_side: int) -> Image.Image:
        item = self._items[row]
        if not isinstance(item, UnswayedError):
            try:
                return read_picture(item, least_side, self.preprocessing.tones)
            except UnswayedError as error:
                self._items[row] = UnswayedError(str(error))
        return Image.new("RGB", (1, 1))

    def batches(
        self, inputs: Any, size: int
    ) -> Iterator[tuple[list[Path | UnswayedError | None], Tensor]]:
        """Framed images, each with its file, or why there is no image."""
        numbered = enumerate(_items(inputs))
        started: deque[list[int]] = deque()

        def requests() -> Iterator[Request]:
            while batch := dict(islice(numbered, size)):
                self._items.update(batch)
                started.append(list(batch))
                yield Request(torch.tensor(list(batch)))

        for images in self.read(requests(), torch.device("cpu")):
            items = map(self._items.pop, started.popleft())
            yield [None if isinstance(item, InMemory) else item for item in items], images


def _items(inputs: Any) -> Iterator[Item]:
    try:
        if isinstance(inputs, str | os.PathLike):
            yield from _files(Path(os.path.expanduser(inputs)))  # noqa: PTH111  (spares "~x.jpg")
            return
        if isinstance(inputs, Image.Image):
            yield _loaded(inputs)
            return
    except UnswayedError as error:
        yield error
        return
    if isinstance(inputs, Tensor | np.ndarray) and inputs.ndim != 4 and not _of_names(inputs):
        yield _picture(inputs)
    elif isinstance(inputs, Iterable) and not isinstance(inputs, bytes):
        for part in inputs:
            yield from _items(part)
    else:
        raise UnswayedError(
            f"Cannot label a {type(inputs).__name__}. Give files, folders, Pillow images or a "
            "uint8 N×3×H×W tensor."
        )


def _files(path: Path) -> Iterator[Path]:
    if not os.path.isdir(path):  # noqa: PTH112  (false, rather than an error, for any bad name)
        yield path
        return
    file = None
    files = (path / name for name in walk_files(path))
    for file in (f for f in files if is_unsupported(f.name) or is_picture(f)):
        yield file
    if file is None:
        raise UnswayedError(f"{path} holds no images, such as JPEG or PNG files. Check the path.")


def _loaded(picture: Image.Image) -> InMemory:
    """A copy, since the caller may close or reuse it while it waits."""
    name = getattr(picture, "filename", "") or "a Pillow image"
    try:
        picture.load()
        return InMemory(copy_of(picture), name)
    except (OSError, SyntaxError, ValueError) as error:
        raise UnswayedError(f"Cannot read {name}: {error}. Replace or remove it.") from error


def _picture(image: Tensor | np.ndarray) -> InMemory:
    name = f"an array of {list(image.shape)}"
    try:
        return in_memory(image.clone() if isinstance(image, Tensor) else image.copy(), name)
    except (TypeError, ValueError) as error:
        raise UnswayedError(f"Cannot label {name}: {error}.") from error


def _of_names(array: Tensor | np.ndarray) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "OU"
