"""Files, folders, Pillow images and tensors, framed a batch at a time as they arrive."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from unswayed.data.datasets import as_rgb
from unswayed.data.examples import Request
from unswayed.data.folders import is_picture, walk_files
from unswayed.data.framed import Framed
from unswayed.data.pictures import as_shown, read_picture
from unswayed.errors import UnswayedError
from unswayed.networks.classifier import Inputs

Item = Path | Image.Image | UnswayedError


class Stream(Framed):
    """Holds only the few batches that are being decoded. What cannot be read is left blank."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs.size, inputs.centre, least_area=1)
        self._items: dict[int, Item] = {}

    def __len__(self) -> int:
        return len(self._items)

    def fingerprint(self) -> str:
        raise TypeError("a stream is read only once")

    def picture(self, row: int, least_side: int) -> Image.Image:
        item = self._items[row]
        if isinstance(item, Image.Image):
            return as_shown(item, least_side)
        if isinstance(item, Path):
            try:
                return read_picture(item, least_side)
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
            yield [None if isinstance(item, Image.Image) else item for item in items], images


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
    if isinstance(inputs, Tensor) and inputs.dim() != 4:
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
    name = None
    for name in filter(is_picture, walk_files(path)):
        yield path / name
    if name is None:
        raise UnswayedError(f"{path} holds no images, such as JPEG or PNG files. Check the path.")


def _loaded(picture: Image.Image) -> Image.Image:
    """A copy, since the caller may close or reuse it while it waits."""
    try:
        picture.load()
        return as_shown(picture)
    except (OSError, SyntaxError, ValueError) as error:
        name = getattr(picture, "filename", "") or "a Pillow image"
        raise UnswayedError(f"Cannot read {name}: {error}. Replace or remove it.") from error


def _picture(image: Tensor) -> Image.Image:
    try:
        return Image.fromarray(as_rgb(image.detach().cpu()).permute(1, 2, 0).numpy())
    except (TypeError, ValueError) as error:
        raise UnswayedError(f"Cannot label a tensor of {list(image.shape)}: {error}.") from error
