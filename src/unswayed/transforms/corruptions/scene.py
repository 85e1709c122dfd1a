"""What a corruption is given: one image, its randomness and its scale."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unswayed.seeds import derive

Array = NDArray[Any]
Shape = tuple[int, int]


@dataclass
class Scene:
    """One image to corrupt. A corruption maps it and some constants to H×W×3 levels."""

    pixels: Array  # H×W×3 uint8 RGB, contiguous
    key: tuple[int | str, ...]
    scale: float  # pixels of this image per pixel of the size that the constants were made for
    frost_photos: Sequence[Array] = ()

    @cached_property
    def random(self) -> np.random.Generator:
        """Seeded by the image's content, so that its place in a batch cannot matter."""
        content = hashlib.sha256(self.pixels.data).hexdigest()
        return np.random.default_rng(derive(*self.key, content))

    @property
    def levels(self) -> Array:
        """A fresh float copy of the image, from 0 to 255."""
        return self.pixels.astype(np.float32)

    @property
    def shape(self) -> Shape:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def pattern_shape(self) -> Shape:
        """Where to draw flakes, drops and fields so that the constants keep their meaning."""
        height, width = self.shape
        return max(1, round(height / self.scale)), max(1, round(width / self.scale))

    def fit(self, pattern: Array) -> Array:
        """Stretch a pattern over the image."""
        if pattern.shape[:2] == self.shape:
            return pattern
        interpolation = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR
        return cv2.resize(pattern, self.shape[::-1], interpolation=interpolation)

    def normal(self, shape: tuple[int, ...], mean: float, std: float) -> Array:
        return self.random.standard_normal(shape, np.float32) * std + mean

    def uniform(self, shape: tuple[int, ...], reach: float) -> Array:
        """Draws between -reach and reach."""
        return self.random.random(shape, np.float32) * (2 * reach) - reach


def quantise(levels: Array) -> Array:
    """Clip and truncate to 8 bits, as the published generators do."""
    if levels.dtype == np.uint8:
        return levels
    # The nudge keeps a whole level, computed as 127.9999, from falling to the one below.
    return (levels + 1e-3).clip(0, 255).astype(np.uint8)


def as_rgb(plane: Array) -> Array:
    """Three equal channels: many times faster to compute with than a broadcast last axis."""
    return cv2.cvtColor(plane, cv2.COLOR_GRAY2RGB)
