"""Colour transfer between N×3×H×W floats in [0, 1], after Reinhard et al. (2001)."""

from torch import Tensor


def recoloured(images: Tensor, donors: Tensor) -> Tensor:
    """Each image in its donor's mean colour, contrast and ramp of colour from dark to light."""
    (_, shade, ramp, rest), (mean, _, new_ramp, _) = _palette(images), _palette(donors)
    contrast, new_contrast = (r.norm(dim=1, keepdim=True) + 0.02 for r in (ramp, new_ramp))
    return (mean + new_ramp * shade + rest * new_contrast / contrast).clamp_(0, 1)


def _palette(images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """images = mean + ramp·shade + rest, where the shade is the grey level, standardised."""
    mean = images.mean((2, 3), keepdim=True)
    centred = images - mean
    shade = centred.mean(1, keepdim=True)
    shade = shade / (shade.square().mean((2, 3), keepdim=True).sqrt() + 1e-4)
    ramp = (centred * shade).mean((2, 3), keepdim=True)
    return mean, shade, ramp, centred - ramp * shade
