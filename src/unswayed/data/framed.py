"""Pictures of any size as a source: framed in parallel, a few batches ahead of their use."""

import math
import random
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unswayed.data.examples import Request, Source
from unswayed.data.parallel import decoding_pool
from unswayed.errors import UnswayedError
from unswayed.seeds import derive

BATCHES_AHEAD = 2
CACHE_BYTES = 256 * 2**20
_WIDEST = 4 / 3
_BILINEAR = Image.Resampling.BILINEAR


class Framed(Source):
    """Pictures of any size, framed to `size`: a side, or a height and a width.

    For testing, a picture is scaled until the frame is `centre` of it, and cut from the middle.
    For a request with a seed, the frame shows a random part that has at least `least_area` of it.
    """

    def __init__(self, size: int | tuple[int, int], centre: float, least_area: float) -> None:
        if not (0 < centre <= 1 and 0 < least_area <= 1):
            raise UnswayedError(
                f"centre is {centre} and least_area is {least_area}. "
                "Both are fractions of a picture: choose them above 0 and at most 1."
            )
        self.size = (size, size) if isinstance(size, int) else size
        self.centre = centre
        self.least_area = least_area
        self._cache: dict[int, Image.Image] = {}

    @abstractmethod
    def picture(self, row: int, least_side: int) -> Image.Image:
        """The whole picture, as `read_picture` gives it. Several threads call this at once."""

    def read(self, requests: Iterable[Request], device: torch.device) -> Iterator[Tensor]:
        pinned = device.type == "cuda"
        started: deque[tuple[Tensor, list[Future[None]]]] = deque()

        def start(request: Request) -> None:
            shape = (len(request.rows), *self.size, 3)
            batch = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
            jobs = [
                pool.submit(self._fill, slot, row, request.seed, position)
                for position, (slot, row) in enumerate(
                    zip(batch.numpy(), request.rows.tolist(), strict=True)
                )
            ]
            started.append((batch, jobs))

        def finish() -> Tensor:
            batch, jobs = started.popleft()
            for job in jobs:
                job.result()
            return batch.to(device, non_blocking=pinned).permute(0, 3, 1, 2)

        with decoding_pool() as pool:
            for request in requests:
                start(request)
                if len(started) > BATCHES_AHEAD:
                    yield finish()
            while started:
                yield finish()

    def _fill(self, slot: np.ndarray, row: int, seed: int | None, position: int) -> None:
        if seed is None:
            slot[:] = self._centre_crop(row)
        else:
            slot[:] = self._random_crop(row, random.Random(derive(seed, position)))

    def _centre_crop(self, row: int) -> Image.Image:
        """torchvision's `Resize` and `CenterCrop`, computing only the pixels that are kept."""
        height, width = self.size
        cover_height, cover_width = round(height / self.centre), round(width / self.centre)
        # Twice the side that is needed leaves the smoothing to the filter. It is bicubic, as
        # enlarging small pictures bilinearly costs a pretrained network several points.
        picture = self.picture(row, 2 * max(cover_height, cover_width))
        scaled_width = max(cover_width, picture.width * cover_height // picture.height)
        scaled_height = max(cover_height, picture.height * cover_width // picture.width)
        left, top = round((scaled_width - width) / 2), round((scaled_height - height) / 2)
        box = (
            left * picture.width / scaled_width,
            top * picture.height / scaled_height,
            (left + width) * picture.width / scaled_width,
            (top + height) * picture.height / scaled_height,
        )
        return picture.resize((width, height), Image.Resampling.BICUBIC, box)

    def _random_crop(self, row: int, dice: random.Random) -> Image.Image:
        height, width = self.size
        picture = self._for_training(row)
        box = random_box(*picture.size, self.least_area, dice, aspect=width / height)
        return picture.crop(box).resize((width, height), _BILINEAR)

    def _for_training(self, row: int) -> Image.Image:
        """Fine enough for the smallest crop, and kept if it fits its equal share of the cache."""
        if row in self._cache:
            return self._cache[row]
        least_side = math.ceil(max(self.size) * math.sqrt(_WIDEST / self.least_area))
        picture = self.picture(row, least_side)
        held_bytes = (4 * picture.width + 8) * picture.height + 1024  # as Pillow stores it
        if held_bytes * len(self) <= CACHE_BYTES:
            self._cache[row] = picture
        return picture


def random_box(
    width: int, height: int, least_area: float, dice: random.Random, aspect: float = 1.0
) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of a crop, distributed as torchvision's `RandomResizedCrop`."""
    for _ in range(10):
        area = width * height * dice.uniform(least_area, 1)
        ratio = aspect * _WIDEST ** dice.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = dice.randint(0, width - across), dice.randint(0, height - down)
            break
    else:  # too oblong for that area: take as much of the middle as the ratios allow
        across = min(width, round(height * aspect * _WIDEST) or 1)
        down = min(height, round(width / aspect * _WIDEST) or 1)
        left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down
