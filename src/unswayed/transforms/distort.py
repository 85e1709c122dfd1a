"""The shape-texture paper's distortions φ: colour jitter, greyscale, blur and noise.

Images are N×3×H×W floats in [0, 1], and each gets its own random draws. Amounts are N×1×1×1.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.transforms.augment import between, chance


def distort(images: Tensor) -> Tensor:
    with torch.autocast(images.device.type, enabled=False):
        factors = (between(images, 0.2, 1.8) for _ in range(3))
        jittered = turn_hue(jitter(images, *factors), between(images, -0.2, 0.2))
        images = torch.where(chance(images, 0.8), jittered, images)
        images = torch.where(chance(images, 0.2), grey(images), images)
        images = torch.where(chance(images, 0.5), blur(images, between(images, 0.1, 2)), images)
        return (images + 0.025 * chance(images, 0.5) * torch.randn_like(images)).clamp_(0, 1)


def grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def jitter(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    images = (images * brightness).clamp_(0, 1)
    images = torch.lerp(grey(images).mean((2, 3), keepdim=True), images, contrast).clamp_(0, 1)
    return torch.lerp(grey(images), images, saturation).clamp_(0, 1)


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    along = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, along) / chroma.clamp(min=1e-12) + 6 * turns
    phases = (torch.arange(5, 0, -2, device=images.device).view(3, 1, 1) + sixths) % 6
    return value - chroma * phases.minimum(4 - phases).clamp(0, 1)


def blur(images: Tensor, deviations: Tensor) -> Tensor:
    """A Gaussian blur whose kernel spans a tenth of the side, with reflected edges."""
    count, channels, height, width = images.shape
    reach = min(height, width) // 20
    offsets = torch.arange(-reach, reach + 1, device=images.device)
    kernels = F.softmax(-((offsets / deviations) ** 2) / 2, dim=3).repeat_interleave(channels, 0)
    planes = F.pad(images, (reach,) * 4, mode="reflect").flatten(0, 1)[None]
    for kernel in (kernels, kernels.mT):
        planes = F.conv2d(planes, kernel, groups=count * channels)
    return planes.reshape(images.shape)
