"""Images that keep their shapes and take one cue from donors. All are uint8 N×C×H×W."""

import torch
from torch import Tensor

from unswayed.transforms.recolour import palette
from unswayed.transforms.shapeless import frame_of
from unswayed.transforms.style import Stylizer

FULL_STRENGTH_SIDE = 64
"""In smaller images, a style at full strength wipes out the shape as well."""


def recoloured(images: Tensor, donors: Tensor) -> Tensor:
    """Each image's light and shade, in the colours that its donor has for light and shade."""
    own, donated = palette(images / 255), palette(donors / 255)
    return (255 * (donated.mean + donated.ramp * own.shade)).round().clamp(0, 255).byte()


def reframed(images: Tensor, donors: Tensor) -> Tensor:
    """In the donor's outer frame, a sixth of the shorter side wide: about half of the area."""
    return torch.where(frame_of(images, max(1, min(images.shape[2:]) // 6)), donors, images)


def restyled(stylizer: Stylizer, images: Tensor, donors: Tensor) -> Tensor:
    """In the donor's colours and texture: a cue conflict (Geirhos et al., 2019)."""
    strength, device = style_strength(images.shape[2:]), next(stylizer.parameters()).device
    # A weaker style would leave some of the image's own colour, to be counted as shape.
    images = images if strength == 1 else recoloured(images, donors)
    stylised = stylizer(images.to(device) / 255, donors.to(device) / 255, strength)
    return (255 * stylised).round().byte()


def style_strength(size: tuple[int, ...]) -> float:
    return 1.0 if min(size) >= FULL_STRENGTH_SIDE else 0.5
