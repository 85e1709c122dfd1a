"""The two encoder-decoder architectures, untrained. Both take and give RGB in [0, 1]."""

from itertools import pairwise
from typing import NamedTuple

import torch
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
        *_activated(3, 32, stride=2),
        *_activated(32, 32),
        *_activated(32, 64, stride=2),
        _convolution(64, 128),
    )
    decoder = nn.Sequential(
        *_activated(128, 64),
        *_activated(64, 64),
        nn.Upsample(scale_factor=2),
        *_activated(64, 32),
        *_activated(32, 32),
        _convolution(32, 3 * 2 * 2),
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


def _activated(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [_convolution(inputs, outputs, stride), nn.LeakyReLU(0.1, inplace=True)]


@torch.no_grad()
def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """It starts by mixing channels but hardly positions, so shapes get through from step one."""
    layer = nn.Conv2d(inputs, outputs, stride + 2, stride, padding=1)
    for parameter in layer.parameters():
        parameter.mul_(0.2)
    centre = layer.weight[..., 1:-1, 1:-1]
    mixing = torch.eye(outputs, inputs * stride**2)
    if inputs != outputs:
        nn.init.orthogonal_(mixing, gain=1.4)
    centre += mixing.view(centre.shape)
    return layer


def _vgg_stage(*widths: int) -> list[nn.Module]:
    return [
        layer
        for inputs, outputs in pairwise(widths)
        for layer in (nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3), nn.ReLU(inplace=True))
    ]
