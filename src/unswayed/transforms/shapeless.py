"""Versions of uint8 N×C×H×W images that keep their colours or surroundings, and no shape."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

PARTS = 16
"""A patch's side and the border's width are the shorter side over this."""


def colours(images: Tensor, generator: Generator) -> Tensor:
    """Each image's pixels in a random order."""
    return _shuffled(images, 1, generator)


def patches(images: Tensor, generator: Generator) -> Tensor:
    """Small squares in a random order, which keeps fine texture too."""
    return _shuffled(images, _part(images), generator)


def border(images: Tensor, generator: Generator) -> Tensor:
    """The outer frame, filled with its own mean colour."""
    frame = frame_of(images, _part(images))
    mean = images[:, :, frame].float().mean(2).round().byte()
    return torch.where(frame, images, mean[:, :, None, None])


SHAPELESS: dict[str, Callable[[Tensor, Generator], Tensor]] = {
    version.__name__: version for version in (colours, patches, border)
}


def frame_of(images: Tensor, width: int) -> Tensor:
    """H×W: true within `width` of an edge."""
    frame = torch.ones(images.shape[2:], dtype=torch.bool)
    frame[width:-width, width:-width] = False
    return frame


def _part(images: Tensor) -> int:
    return max(2, min(images.shape[2:]) // PARTS)


def _shuffled(images: Tensor, side: int, generator: Generator) -> Tensor:
    """Rows and columns past the last whole square stay in place."""
    count, channels, height, width = images.shape
    rows, columns = height // side, width // side
    result = images.clone()
    whole = result[:, :, : rows * side, : columns * side]
    grid = whole.view(count, channels, rows, side, columns, side).permute(0, 2, 4, 1, 3, 5)
    order = torch.rand(count, rows * columns, generator=generator).argsort(1)
    grid.copy_(grid.flatten(1, 2)[torch.arange(count)[:, None], order].view(grid.shape))
    return result
