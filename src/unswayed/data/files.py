"""Image files as a source: decoded in parallel, a few batches ahead of their use."""

import hashlib
import math
import os
import random
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unswayed.data.examples import Request, Source
from unswayed.data.folders import FileList
from unswayed.data.pictures import check_picture, read_picture
from unswayed.errors import UnswayedError
from unswayed.seeds import derive

THREADS = min(os.cpu_count() or 1, 16)
BATCHES_AHEAD = 2
CACHE_BYTES = 256 * 2**20
FINGERPRINTED_FILES = 5000

T = TypeVar("T")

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

        with _threads() as pool:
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


class ImageFiles(Framed):
    def __init__(
        self,
        files: FileList | Iterable[Path],
        size: int | tuple[int, int],
        *,
        centre: float = 224 / 256,
        least_area: float = 0.08,
    ) -> None:
        super().__init__(size, centre, least_area)
        self.files = files if isinstance(files, FileList) else FileList.of(files)

    def __len__(self) -> int:
        return len(self.files)

    def picture(self, row: int, least_side: int) -> Image.Image:
        return read_picture(self.files[row], least_side)

    def fingerprint(self) -> str:
        """Covers every relative name, and the size and middle of an even sample of the files."""
        digest = hashlib.sha256(repr((self.size, self.centre, self.least_area)).encode())
        digest.update(self.files.packed_names)
        for row in range(0, len(self), math.ceil(len(self) / FINGERPRINTED_FILES) or 1):
            # Naming unreadable files is left to `damaged`.
            with suppress(OSError), self.files[row].open("rb") as file:
                length = file.seek(0, os.SEEK_END)
                file.seek(length // 2)
                digest.update(length.to_bytes(8) + file.read(4096))
        return digest.hexdigest()

    def damaged(self) -> dict[int, str]:
        """The rows that cannot be read, each with a message that names its file."""
        outcomes = attempts(lambda row: check_picture(self.files[row]), len(self))
        return {row: str(outcome) for row, outcome in enumerate(outcomes) if outcome}


def attempts(work: Callable[[int], T], count: int) -> Iterator[T | UnswayedError]:
    """`work` on each of `count` rows, in parallel: in order, its result or its refusal."""

    def attempt(row: int) -> T | UnswayedError:
        try:
            return work(row)
        except UnswayedError as error:
            return UnswayedError(str(error))  # without the traceback, which holds the picture

    share = min(64, count // (8 * THREADS) + 1)
    shares = (range(count)[first : first + share] for first in range(0, count, share))
    with _threads() as pool:
        while some := list(islice(shares, 16 * THREADS)):
            for outcomes in pool.map(lambda rows: list(map(attempt, rows)), some):
                yield from outcomes


def refuse_unreadable(faults: Sequence[str], most: int = 20) -> None:
    if faults:
        more = f"\n…and {len(faults) - most:,} more." if len(faults) > most else ""
        raise UnswayedError("\n".join(faults[:most]) + more)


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


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its waiting jobs on exit. Pillow frees the interpreter as it decodes."""
    pool = ThreadPoolExecutor(THREADS, "unswayed-decode")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
