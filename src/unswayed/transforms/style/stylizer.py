"""Style transfer on batches of images of any size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.transforms.style.adain import adain

STRIDE = 8
"""Neither encoder shrinks an image by more than this."""


class Stylizer(nn.Module):
    """A frozen encoder and decoder with AdaIN between them. Safe to capture in a CUDA graph."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    def forward(
        self, content: Tensor, style: Tensor, strength: float = 1.0, size: int | None = None
    ) -> Tensor:
        """The shapes of `content` in the colours and textures of `style`, in float32.

        Images are N×3×H×W in [0, 1]; one style image may serve the whole batch. `strength` runs
        from 0, which reconstructs the content, to 1. With `size`, both images are resized to that
        shorter side for the work, so a larger one gives finer textures.
        """
        working, style = _with_shorter_side(content, size), _with_shorter_side(style, size)
        features = adain(self.encoder(_padded(working)), self.encoder(_padded(style)), strength)
        stylised = self.decoder(features)[..., : working.shape[2], : working.shape[3]]
        return _resized(stylised.float(), *content.shape[2:]).clamp(0, 1)


def _with_shorter_side(images: Tensor, size: int | None) -> Tensor:
    height, width = images.shape[2:]
    scale = 1 if size is None else size / min(height, width)
    return _resized(images.float(), round(height * scale), round(width * scale))


def _resized(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[2:] == (height, width):
        return images
    shrinks = height < images.shape[2] or width < images.shape[3]
    return functional.interpolate(images, (height, width), mode="bilinear", antialias=shrinks)


def _padded(images: Tensor) -> Tensor:
    """Extended to a whole number of features a side, and to at least the two a deviation needs."""
    below, right = (max(-side % STRIDE, 2 * STRIDE - side) for side in images.shape[2:])
    if below or right:
        images = functional.pad(images, (0, right, 0, below), mode="replicate")
    return images.contiguous(memory_format=torch.channels_last)
