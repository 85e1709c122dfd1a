"""Convolutional generators and their critic, for feature maps or images of any shape."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class UpsamplingConv(nn.Conv2d):
    """Nearest-neighbour doubling, then a 3×3 convolution, at 4/9 of their arithmetic.

    Taps that would read copies of one pixel are summed, which leaves a 4×4 transposed convolution.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        taps = F.avg_pool2d(self.weight.flip(2, 3), 2, stride=1, padding=1, divisor_override=1)
        return F.conv_transpose2d(maps, taps.transpose(0, 1), self.bias, stride=2, padding=1)


class Sampler(nn.Module):
    """A generator: a linear projection of standard normal noise, then `layers`."""

    project: nn.Linear
    layers: nn.Sequential

    def noise(self, count: int) -> Tensor:
        return torch.randn(count, self.project.in_features, device=self.project.weight.device)

    def sample(self, count: int, *labels: Tensor) -> Tensor:
        """Only a conditional generator takes labels."""
        return self(self.noise(count), *labels)

    @torch.no_grad()
    def samples(self, times: int, count: int, *labels: Tensor) -> list[Tensor]:
        return [self.sample(count, *labels) for _ in range(times)]

    @torch.no_grad()
    def settled_sample(self, count: int, *labels: Tensor) -> Tensor:
        """A sample under BatchNorm's running statistics."""
        was_training = self.training
        sample = self.eval().sample(count, *labels)
        self.train(was_training)
        return sample


class MapSampler(Sampler):
    """Noise to a grid that `layers` enlarge `zoom` times, cropped to `size`."""

    def __init__(self, size: Sequence[int], noise: int, channels: int, zoom: int) -> None:
        super().__init__()
        self.height, self.width = size
        self.grid = (math.ceil(self.height / zoom), math.ceil(self.width / zoom))
        self.project = nn.Linear(noise, math.prod(self.grid) * channels)

    def forward(self, noise: Tensor) -> Tensor:
        return self.enlarge(self.project(noise))

    @torch.no_grad()
    def samples(self, times: int, count: int, *labels: Tensor) -> list[Tensor]:
        """The projection holds most of the weights, so they are read once for all."""
        return [self.enlarge(part) for part in self.project(self.noise(times * count)).split(count)]

    def enlarge(self, projected: Tensor) -> Tensor:
        maps = projected.view(len(projected), *self.grid, -1).permute(0, 3, 1, 2)
        return self.layers(maps)[..., : self.height, : self.width]


class Generator(MapSampler):
    """LwP's generator of unbounded maps of `shape` (C×H×W)."""

    def __init__(self, shape: Sequence[int], noise: int, width: int) -> None:
        channels, *size = shape
        super().__init__(size, noise, width, zoom=4)
        # The large epsilons are those of the authors' code.
        self.layers = nn.Sequential(
            nn.BatchNorm2d(width),
            UpsamplingConv(width, width),
            nn.BatchNorm2d(width, eps=0.8),
            nn.LeakyReLU(0.2, inplace=True),
            UpsamplingConv(width, width // 2),
            nn.BatchNorm2d(width // 2, eps=0.8),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(width // 2, channels, 3, padding=1),
        )


class ImageGenerator(MapSampler):
    """A DCGAN generator (Radford, Metz and Chintala, 2016) of RGB images in [0, 1]."""

    def __init__(self, size: Sequence[int], noise: int, width: int) -> None:
        super().__init__(size, noise, 8 * width, zoom=8)
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise((8 * width, 4 * width, 2 * width, width)):
            doubling = nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)
            self.layers.extend([nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), doubling])
        colours = nn.Conv2d(width, 3, 3, padding=1)
        self.layers.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True), colours, nn.Sigmoid()])


class CriticConv(nn.Conv2d):
    """Where one window covers the maps, this is a linear layer of the taps that miss the padding.

    That form is four times as fast on a CPU.
    """

    def forward(self, maps: Tensor) -> Tensor:
        if (taps := self._one_window(maps.shape[2:])) is None:
            return super().forward(maps)
        return F.linear(maps.permute(0, 2, 3, 1).flatten(1), taps, self.bias)[..., None, None]

    def input_gradient(self, gradient: Tensor, size: Sequence[int]) -> Tensor:
        """The gradient for maps of `size`, from that for their output."""
        if (taps := self._one_window(size)) is None:
            leftover = [side % self.stride[0] for side in size]
            return F.conv_transpose2d(gradient, self.weight, None, self.stride, 1, leftover)
        return (gradient.flatten(1) @ taps).view(len(gradient), *size, -1).permute(0, 3, 1, 2)

    def _one_window(self, size: Sequence[int]) -> Tensor | None:
        if max(size) + 2 >= self.kernel_size[0] + self.stride[0]:
            return None
        return self.weight.permute(0, 2, 3, 1)[:, 1 : 1 + size[0], 1 : 1 + size[1]].flatten(1)


class Critic(nn.Module):
    """Maps of `shape` (C×H×W) to one unbounded score each."""

    SLOPE = 0.01

    def __init__(self, shape: Sequence[int], width: int, last_stride: int = 2) -> None:
        super().__init__()
        channels, *size = shape
        self.convolutions = nn.ModuleList()
        widths = pairwise((channels, width, 2 * width, 4 * width, 8 * width))
        for (inputs, outputs), wanted in zip(widths, (2, 2, 2, last_stride), strict=True):
            kernel, stride = (4, wanted) if min(size) > 1 else (3, 1)
            self.convolutions.append(CriticConv(inputs, outputs, kernel, stride, padding=1))
            size = [(side + 2 - kernel) // stride + 1 for side in size]
        self.score = nn.Linear(8 * width * math.prod(size), 1)

    def forward(self, maps: Tensor) -> Tensor:
        features = self._activations(maps)[-1].flatten(1).float()
        with torch.autocast(maps.device.type, enabled=False):
            return self.score(features).squeeze(1)

    def input_gradient(self, maps: Tensor) -> Tensor:
        """∂score/∂maps, differentiable in the weights.

        The critic is piecewise linear, so this is a chain of transposed convolutions. Written out,
        it spares the gradient penalty autograd's much slower double backward.
        """
        with torch.no_grad():
            activations = self._activations(maps)
        last = activations[-1]
        gradient = self.score.weight.view(last.shape[1:]).expand_as(last).to(last.dtype)
        for layer, (below, above) in reversed(
            list(zip(self.convolutions, pairwise(activations), strict=True))
        ):
            assert isinstance(layer, CriticConv)
            gradient = torch.ops.aten.leaky_relu_backward(gradient, above, self.SLOPE, True)
            gradient = layer.input_gradient(gradient, below.shape[2:])
        return gradient.float()

    def _activations(self, maps: Tensor) -> list[Tensor]:
        activations = [maps]
        for layer in self.convolutions:
            activations.append(F.leaky_relu(layer(activations[-1]), self.SLOPE, inplace=True))
        return activations
