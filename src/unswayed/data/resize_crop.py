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
from unswayed.preprocessing import Preprocessing
from unswayed.seeds import derive

BATCHES_AHEAD = 2
CACHE_BYTES = 256 * 2**20
_WIDEST = 4 / 3


class ResizeCrop(Source):
    """Pictures of any size, framed as `preprocessing` says.

    For a request with a seed, the frame shows a random part that has at least `least_area` of it.
    """

    def __init__(self, preprocessing: Preprocessing, least_area: float) -> None:
        if not (0 < preprocessing.crop_pct <= 1 and 0 < least_area <= 1):
            raise UnswayedError(
                f"crop_pct is {preprocessing.crop_pct} and least_area is {least_area}. "
                "Both are fractions of a picture: choose them above 0 and at most 1."
            )
        self.size = preprocessing.size
        self.preprocessing = preprocessing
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
            # Twice the side that is needed leaves the smoothing to the filter.
            picture = self.picture(row, 2 * max(self.preprocessing.scaled_size))
            slot[:] = framed(picture, self.preprocessing)
        else:
            slot[:] = self._random_crop(row, random.Random(derive(seed, position)))

    def _framing(self) -> bytes:
        """For a fingerprint."""
        own, mode = self.preprocessing, self.preprocessing.crop_mode
        return repr(
            (self.size, own.crop_pct, self.least_area, *[mode] * (mode != "center"))
        ).encode()

    def _random_crop(self, row: int, dice: random.Random) -> Image.Image:
        (height, width), mode = self.size, self.preprocessing.crop_mode
        picture = self._for_training(row)
        # Where the whole picture counts, crops keep about its shape, and so reach its ends.
        aspect = width / height if mode == "center" else picture.width / picture.height
        part = picture.crop(random_box(*picture.size, self.least_area, dice, aspect))
        if mode == "border":
            return framed(part, self.preprocessing._replace(crop_pct=1, interpolation="bilinear"))
        return part.resize((width, height), Image.Resampling.BILINEAR)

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


def framed(picture: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """timm's evaluation transform, computing only the pixels that are kept."""
    (height, width), (high, wide) = preprocessing.size, preprocessing.scaled_size
    resampling = Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.crop_mode == "center":
        high, wide = (
            max(high, picture.height * wide // picture.width),
            max(wide, picture.width * high // picture.height),
        )
    elif preprocessing.crop_mode == "border":
        ratio = max(picture.height / high, picture.width / wide)
        wide, high = (max(1, round(side / ratio)) for side in picture.size)
    left, top = max(0, round((wide - width) / 2)), max(0, round((high - height) / 2))
    kept = min(width, wide), min(height, high)
    box = (
        left * picture.width / wide,
        top * picture.height / high,
        (left + kept[0]) * picture.width / wide,
        (top + kept[1]) * picture.height / high,
    )
    scaled = picture.resize(kept, resampling, box)
    if kept == (width, height):
        return scaled
    page = Image.new("RGB", (width, height), preprocessing.padding_colour)
    page.paste(scaled, ((width - kept[0]) // 2, (height - kept[1]) // 2))
    return page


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
