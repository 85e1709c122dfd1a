"""Mild, generic augmentation of N×3×H×W floats in [0, 1]. It calls no corruption generator."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.transforms.augment import between
from unswayed.transforms.distort import jitter


def perturb(images: Tensor, share: float) -> Tensor:
    """Warp a random `share` of the images, and degrade another."""
    count = round(share * len(images))
    changes: tuple[Callable[[Tensor], Tensor], ...] = (warped, degraded) if count else ()
    for change in changes:
        rows = torch.rand(len(images), device=images.device).argsort()[:count]
        with torch.autocast(images.device.type, enabled=False):
            images = images.index_copy(0, rows, change(images[rows]))
    return images


def warped(images: Tensor, amount: float = 0.15) -> Tensor:
    """Through affine maps whose entries depart from the identity's by up to `amount`."""
    count, _, height, width = images.shape
    maps = images.new_empty(count, 2, 3).uniform_(-amount, amount)
    maps += torch.eye(2, 3, device=images.device)
    grid = F.affine_grid(maps, [count, 1, height, width], align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def degraded(images: Tensor) -> Tensor:
    """Jitter of brightness, contrast and saturation, a random filter, and on half, noise."""
    spans = (0.75, 1.25), (0.5, 1.25), (0.5, 1.5)
    images = filtered(jitter(images, *(between(images, *span) for span in spans)))
    return (images + torch.randn_like(images) * between(images, -0.1, 0.1).relu()).clamp_(0, 1)


def filtered(images: Tensor, amount: float = 0.15) -> Tensor:
    """Each image through its own 3×3 kernel, which sums to 1 and so keeps flat colours."""
    kernels = images.new_empty(len(images), 1, 3, 3).normal_() * between(images, 0, amount)
    kernels -= kernels.mean((2, 3), keepdim=True)
    planes = F.pad(images, (1,) * 4, mode="replicate").transpose(0, 1)
    return images + F.conv2d(planes, kernels, groups=len(images)).transpose(0, 1)
