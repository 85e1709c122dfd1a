"""The images that a stylizer is trained on, and those that are held out to score it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from unswayed import seeds
from unswayed.data.folders import find_pictures
from unswayed.data.pictures import read_picture
from unswayed.data.published import CIFAR10
from unswayed.errors import UnswayedError

SMALL, LARGE, LARGE_HELD_OUT = 32, 96, 128
HELD_OUT_EVERY = 5
CIFAR_IMAGES_PER_CROP = 4
MOST_CROPS, MOST_HELD_OUT = 5000, 500


@dataclass(frozen=True)
class StylizerImages:
    """uint8 batches."""

    small: Tensor
    """CIFAR-10's training images, and crops of the photos for stronger textures."""
    large: Tensor
    """Crops of the photos."""
    held_out: dict[str, Tensor]
    """CIFAR-10 test images, and crops of every fifth photo."""

    @classmethod
    def read(cls, data: Path | None, photos: Path) -> "StylizerImages":
        files = find_pictures(photos)
        if len(files) < 2:
            raise UnswayedError(
                f"{photos} has fewer than two pictures, and one is held out for scoring. "
                "Add photos and textures, a few hundred pixels a side or more."
            )
        held_out = files[::HELD_OUT_EVERY]
        training = [file for i, file in enumerate(files) if i % HELD_OUT_EVERY]
        cifar = CIFAR10.read(data)
        count = min(len(cifar.train) // CIFAR_IMAGES_PER_CROP, MOST_CROPS)
        small, large = (_varied(_crops(training, side, count)) for side in (SMALL, LARGE))
        test = cifar.test[:MOST_HELD_OUT].images()
        test_crops = _crops(held_out, LARGE_HELD_OUT, len(test) // CIFAR_IMAGES_PER_CROP)
        return cls(
            torch.cat([cifar.train.images(), small]),
            large,
            {f"cifar10_{SMALL}px": test, f"photos_{LARGE_HELD_OUT}px": test_crops},
        )


def _crops(files: Sequence[Path], side: int, count: int) -> Tensor:
    """Squares at random places and scales. Neighbours in the result come from different files."""
    crops = torch.empty(count, 3, side, side, dtype=torch.uint8)
    draws = torch.rand(count, 3, generator=seeds.generator("crops", side)).tolist()
    for first, file in enumerate(files[:count]):
        picture = read_picture(file, least_side=4 * LARGE_HELD_OUT)
        for row in range(first, count, len(files)):
            zoom, across, down = draws[row]
            widest = min(picture.size)
            width = min(round(side * (widest / side) ** zoom), widest)
            left, top = int(across * (picture.width - width)), int(down * (picture.height - width))
            box = left, top, left + width, top + width
            crops[row] = pil_to_tensor(picture.resize((side, side), Image.Resampling.BICUBIC, box))
    return crops


def _varied(crops: Tensor) -> Tensor:
    """Turn, recolour and invert crops in place, so that a few photos give many styles."""
    generator = seeds.generator("variations")
    for crop in crops:
        turns, inversion = torch.randint(4, (2,), generator=generator).tolist()
        varied = crop[torch.randperm(3, generator=generator)].rot90(turns, (1, 2))
        crop.copy_(varied if inversion else 255 - varied)
    return crops
