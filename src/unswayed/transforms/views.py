"""One altered view of a training image, for a head to learn beside it. No corruption generator.

It carries shape-texture debiasing to a frozen backbone. An image is warped, and then may lose its
fine detail, its colours or texture, and its clean pixels. Functions take 1×3×H×W floats in [0, 1].
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed import seeds
from unswayed.transforms.augment import between
from unswayed.transforms.distort import distort, jitter
from unswayed.transforms.perturb import warped
from unswayed.transforms.style import load_stylizer

CPU = torch.device("cpu")
_stylizer = cache(load_stylizer)


@torch.no_grad()
def views_of(images: Tensor, digests: Tensor) -> Tensor:
    """From uint8 images to the same. Each view depends on its own image and digest alone."""
    views = []
    with seeds.preserved(CPU), torch.autocast("cpu", enabled=False):
        for image, digest in zip(images.cpu().split(1), digests.tolist(), strict=True):
            seeds.reseed(CPU, "view", digest)
            views.append(view(image / 255))
    return (255 * torch.cat(views)).round().byte().to(images.device)


def view(image: Tensor) -> Tensor:
    image = _any_of(warped(image), shrunk, rippled, ghosted, None)
    image = _any_of(image, veiled, stylised, toned, None, None)
    deviation = (0, _uniform(0, 0.1), _uniform(0, 0.35))[int(_uniform(0, 3))]
    return (image + deviation * torch.randn_like(image)).clamp(0, 1)


def shrunk(image: Tensor) -> Tensor:
    """By up to five times, and enlarged again."""
    factor = 2 ** _uniform(0, 2.3)
    size = [max(1, round(side / factor)) for side in image.shape[2:]]
    small = F.interpolate(image, size, mode="bilinear", antialias=True)
    mode = "bilinear" if _uniform(0, 1) < 0.7 else "nearest"
    return F.interpolate(small, image.shape[2:], mode=mode)


def rippled(image: Tensor) -> Tensor:
    """Each pixel moves a little, along a smooth random field."""
    field = _field(image, 2, int(2 ** _uniform(3, 6.5))).permute(0, 2, 3, 1) * _uniform(0, 0.03)
    return _sampled(image, torch.eye(2, 3)[None], field)


def ghosted(image: Tensor) -> Tensor:
    """The mean of four exposures along a random affine motion."""
    motion = torch.empty(2, 3).uniform_(-1, 1) * _uniform(0.03, 0.12)
    maps = torch.eye(2, 3) + motion * torch.linspace(0, 1, 4)[:, None, None]
    return _sampled(image, maps, 0).mean(0, keepdim=True)


def veiled(image: Tensor) -> Tensor:
    """Blended with grey noise of several scales, as in PixMix (Hendrycks et al., 2022)."""
    veil = torch.stack([_field(image, 1, n) * n ** -_uniform(0, 1) for n in (3, 9, 27, 81)]).sum(0)
    veil = (veil - veil.amin()) / (veil.amax() - veil.amin()).clamp(min=1e-6)
    return image.lerp(veil, _uniform(0.2, 0.6))


def stylised(image: Tensor) -> Tensor:
    """The style is a random texture, as another image would tie the two rows together."""
    style = F.interpolate(torch.rand(1, 3, *2 * [int(2 ** _uniform(1.5, 6))]), 64, mode="bilinear")
    style = style.mean(1, keepdim=True).lerp(style, _uniform(0, 1))
    return _stylizer(None)(image, distort(style), _uniform(0.3, 0.8))


def toned(image: Tensor) -> Tensor:
    spans = (0.6, 1.4), (0.2, 1.2), (0.5, 1.5)
    return jitter(image, *(between(image, *span) for span in spans))


def _any_of(image: Tensor, *changes: Callable[[Tensor], Tensor] | None) -> Tensor:
    change = changes[int(torch.randint(len(changes), ()))]
    return change(image) if change else image


def _uniform(low: float, high: float) -> float:
    return float(torch.empty(()).uniform_(low, high))


def _field(image: Tensor, channels: int, cells: int) -> Tensor:
    return F.interpolate(torch.randn(1, channels, cells, cells), image.shape[2:], mode="bilinear")


def _sampled(image: Tensor, maps: Tensor, shifts: Tensor | float) -> Tensor:
    copies = image.expand(len(maps), -1, -1, -1)
    grid = F.affine_grid(maps, list(copies.shape), align_corners=False) + shifts
    return F.grid_sample(copies, grid, padding_mode="border", align_corners=False)
