"""Colour transfer between N×3×H×W floats in [0, 1], after Reinhard et al. (2001)."""

from typing import NamedTuple

from torch import Tensor


class Palette(NamedTuple):
    """images = mean + ramp·shade + rest, where the shade is the grey level, standardised."""

    mean: Tensor
    ramp: Tensor
    shade: Tensor
    rest: Tensor


def palette(images: Tensor) -> Palette:
    mean = images.mean((2, 3), keepdim=True)
    centred = images - mean
    shade = centred.mean(1, keepdim=True)
    shade = shade / (shade.square().mean((2, 3), keepdim=True).sqrt() + 1e-4)
    ramp = (centred * shade).mean((2, 3), keepdim=True)
    return Palette(mean, ramp, shade, centred - ramp * shade)


def palette_transfer(images: Tensor, donors: Tensor) -> Tensor:
    """Each image in its donor's mean colour, contrast and ramp of colour from dark to light."""
    own, donated = palette(images), palette(donors)
    contrast, new_contrast = (p.ramp.norm(dim=1, keepdim=True) + 0.02 for p in (own, donated))
    painted = donated.mean + donated.ramp * own.shade
    return (painted + own.rest * new_contrast / contrast).clamp_(0, 1)
