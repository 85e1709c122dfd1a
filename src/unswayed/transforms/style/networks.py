"""The two encoder-decoder architectures, untrained. Both take and give RGB in [0, 1]."""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn


class Networks(NamedTuple):
    encoder: nn.Sequential
    decoder: nn.Sequential


class Affine(nn.Module):
    """A fixed change of units."""

    def __init__(self, gain: float, shift: float) -> None:
        super().__init__()
        self.gain, self.shift = gain, shift

    def forward(self, images: Tensor) -> Tensor:
        return images * self.gain + self.shift


def light_networks() -> Networks:
    """A twentieth of VGG's arithmetic: no layer works at full resolution or copies to pad."""
    encoder = nn.Sequential(
        Affine(4, -2),
        *_activated(nn.Conv2d(3, 32, 4, stride=2, padding=1)),
        *_activated(nn.Conv2d(32, 32, 3, padding=1)),
        *_activated(nn.Conv2d(32, 64, 4, stride=2, padding=1)),
        nn.Conv2d(64, 128, 3, padding=1),
    )
    decoder = nn.Sequential(
        *_activated(nn.Conv2d(128, 64, 3, padding=1)),
        *_activated(nn.Conv2d(64, 64, 3, padding=1)),
        nn.Upsample(scale_factor=2),
        *_activated(nn.Conv2d(64, 32, 3, padding=1)),
        *_activated(nn.Conv2d(32, 32, 3, padding=1)),
        nn.Conv2d(32, 3 * 2 * 2, 3, padding=1),
        nn.PixelShuffle(2),
        Affine(0.25, 0.5),
    )
    return Networks(encoder, decoder)


def vgg_networks() -> Networks:
    """VGG-19 to relu4_1 and its mirror, with layers numbered as in the released weights."""
    encoder = nn.Sequential(
        nn.Conv2d(3, 3, 1),
        *_vgg_stage(3, 64, 64),
        nn.MaxPool2d(2, ceil_mode=True),
        *_vgg_stage(64, 128, 128),
        nn.MaxPool2d(2, ceil_mode=True),
        *_vgg_stage(128, 256, 256, 256, 256),
        nn.MaxPool2d(2, ceil_mode=True),
        *_vgg_stage(256, 512),
    )
    decoder = nn.Sequential(
        *_vgg_stage(512, 256),
        nn.Upsample(scale_factor=2),
        *_vgg_stage(256, 256, 256, 256, 128),
        nn.Upsample(scale_factor=2),
        *_vgg_stage(128, 128, 64),
        nn.Upsample(scale_factor=2),
        *_vgg_stage(64, 64, 3)[:-1],  # the last layer is linear
    )
    return Networks(encoder, decoder)


def _activated(convolution: nn.Conv2d) -> list[nn.Module]:
    nn.init.kaiming_normal_(convolution.weight)
    return [convolution, nn.LeakyReLU(0.1, inplace=True)]


def _vgg_stage(*widths: int) -> list[nn.Module]:
    return [
        layer
        for inputs, outputs in pairwise(widths)
        for layer in (nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3), nn.ReLU(inplace=True))
    ]
