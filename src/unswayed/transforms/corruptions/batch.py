"""From a batch of tensors to single scenes and back."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor

from unswayed.errors import UnswayedError
from unswayed.transforms.corruptions.scene import Array, Scene, as_rgb, quantise
from unswayed.transforms.corruptions.table import CORRUPTIONS, NAMES, SIDES

CHUNK_BYTES = 2**19
LONGEST_SIDE = 32_766  # OpenCV's warps index with 16 bits
MIDDLE_SIDE = math.sqrt(SIDES["cifar"] * SIDES["imagenet"])


def corrupt(
    images: Tensor,
    name: str,
    severity: int,
    seed: int = 0,
    *,
    constants: Literal["cifar", "imagenet"] | None = None,
    frost_photos: Iterable[Tensor] | None = None,
) -> Tensor:
    """Corrupt uint8 N×C×H×W images, returning the same shape, type and device.

    An image's result depends on its content and the other arguments, never on its batch.
    `constants` defaults to CIFAR-C's below a shorter side of 85 pixels, and ImageNet-C's from
    there. `frost_photos`, uint8 C×H×W tensors of any sizes, replace the drawn frost.
    """
    _check_images(images, "images", "N×C×H×W")
    _check_choices(name, severity, seed, constants)
    photos = [] if frost_photos is None else _read_photos(frost_photos)

    _, channels, height, width = images.shape
    # CIFAR-C's lengths are already about one pixel, so smaller images keep them.
    side = max(min(height, width), SIDES["cifar"])
    constants = constants or ("cifar" if side < MIDDLE_SIDE else "imagenet")
    corruption = CORRUPTIONS[name]
    arguments = getattr(corruption, constants)[severity - 1]
    key, scale = (int(seed), name, int(severity)), side / SIDES[constants]

    def corrupt_one(planes: Array) -> Array:
        scene = Scene(_interleave(planes), key, scale, photos)
        result = quantise(corruption.apply(scene, *arguments)).transpose(2, 0, 1)
        # Grey takes one channel, as a mean of three would weaken the noise.
        return result if channels == 3 else result[1:2]

    corrupted = torch.empty(images.shape, dtype=torch.uint8, device=images.device)
    step = max(1, CHUNK_BYTES // (channels * height * width))
    for start in range(0, len(images), step):
        chunk = images[start : start + step].cpu().numpy()
        results = np.array([corrupt_one(planes) for planes in chunk])
        corrupted[start : start + step] = torch.from_numpy(results)
    return corrupted


def _interleave(planes: Array) -> Array:
    """C×H×W to contiguous H×W×3."""
    return cv2.merge(list(planes)) if len(planes) == 3 else as_rgb(planes[0])


def _read_photos(photos: Iterable[Tensor]) -> list[Array]:
    listed = list(photos) if isinstance(photos, Iterable) else []
    if not listed:
        raise UnswayedError(
            "frost_photos holds no photograph. Pass a list of uint8 C×H×W tensors, "
            "or leave it out to use the drawn frost."
        )
    for photo in listed:
        _check_images(photo, "Each of the list frost_photos", "C×H×W")
    return [_interleave(photo.cpu().numpy()) for photo in listed]


def _check_images(images: object, subject: str, layout: str) -> None:
    rule = f"{subject} must be a uint8 {layout} tensor with C = 1 or 3"
    if not isinstance(images, Tensor):
        raise UnswayedError(
            f"{rule}, not {type(images).__name__}. Convert an array with torch.from_numpy, "
            "or read a file with torchvision.io.decode_image."
        )
    if images.dtype != torch.uint8:
        raise UnswayedError(
            f"{rule}, not {images.dtype}. Convert values from 0 to 1 with (x * 255).round().byte()."
        )
    if images.ndim != len(layout.split("×")) or images.shape[-3] not in (1, 3):
        raise UnswayedError(
            f"{rule}, not of shape {tuple(images.shape)}. Add a missing axis with x[None], "
            "move last channels with x.movedim(-1, -3), and drop an alpha channel."
        )
    height, width = images.shape[-2:]
    if min(height, width) < 1 or max(height, width) > LONGEST_SIDE:
        raise UnswayedError(
            f"{subject} must have sides of 1 to {LONGEST_SIDE} pixels, not {height}×{width}. "
            "Crop or resize to fit."
        )


def _check_choices(name: str, severity: object, seed: object, constants: str | None) -> None:
    if name not in NAMES:
        raise UnswayedError(f"There is no corruption {name!r}. Choose from {', '.join(NAMES)}.")
    if not isinstance(severity, Integral) or not 1 <= int(severity) <= 5:
        raise UnswayedError(f"There is no severity {severity!r}. Choose an integer from 1 to 5.")
    if not isinstance(seed, Integral):
        raise UnswayedError(f"The seed {seed!r} is not an integer. Pass one such as 0.")
    if constants not in (None, *SIDES):
        raise UnswayedError(
            f"There are no constants {constants!r}. Choose {' or '.join(map(repr, SIDES))}, "
            "or leave it out to choose by image size."
        )
