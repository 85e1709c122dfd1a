"""Augmentation of whole batches, with separate random draws for each image.

Images are N×C×H×W on any device. Nothing here waits for the device, so it can be captured in a
CUDA graph.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def chance(images: Tensor, probability: float) -> Tensor:
    """An N×1×1×1 mask that picks each image with `probability`."""
    return torch.rand(len(images), 1, 1, 1, device=images.device) < probability


def between(images: Tensor, low: float, high: float) -> Tensor:
    """An N×1×1×1 amount for each image, drawn evenly."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(low, high)


def shift_and_flip(images: Tensor, padding: int, flip: bool) -> Tensor:
    """A random crop of the zero-padded image, mirrored half the time if `flip`."""
    if not padding and not flip:
        return images
    corners = torch.randint(2 * padding + 1, (len(images), 2), device=images.device)
    mirrored = chance(images, 0.5 if flip else 0).flatten()
    return crop(F.pad(images, (padding,) * 4), corners, images.shape[2:], mirrored)


def crop(images: Tensor, corners: Tensor, size: tuple[int, ...], mirrored: Tensor) -> Tensor:
    """Windows of `size` whose top left `corners` are N×2, each mirrored or not."""
    count, channels, height, width = images.shape
    image, down, across = (torch.arange(n, device=images.device) for n in (count, *size))
    rows = image[:, None] * height + corners[:, :1] + down
    columns = corners[:, 1:] + torch.where(mirrored[:, None], across.flip(0), across)
    positions = rows[:, :, None] * width + columns[:, None, :]
    pixels = images.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, positions.flatten())
    return pixels.view(count, *size, channels).permute(0, 3, 1, 2)
