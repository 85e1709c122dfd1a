"""The generator and critic of LwP's WGAN-GP, for feature maps or images of any shape."""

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


class Generator(nn.Module):
    """Noise to maps of `shape` (C×H×W). Sides that 4 does not divide are cropped."""

    def __init__(self, shape: Sequence[int], noise: int, width: int) -> None:
        super().__init__()
        channels, self.height, self.width = shape
        self.grid = (math.ceil(self.height / 4), math.ceil(self.width / 4))
        self.project = nn.Linear(noise, math.prod(self.grid) * width)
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

    def forward(self, noise: Tensor) -> Tensor:
        maps = self.project(noise).view(len(noise), *self.grid, -1).permute(0, 3, 1, 2)
        return self.layers(maps)[..., : self.height, : self.width]

    def sample(self, count: int) -> Tensor:
        return self(torch.randn(count, self.project.in_features, device=self.project.weight.device))


class Critic(nn.Module):
    """Maps of `shape` (C×H×W) to one unbounded score each."""

    SLOPE = 0.01

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        channels, *size = shape
        self.convolutions = nn.ModuleList()
        for inputs, outputs in pairwise((channels, width, 2 * width, 4 * width, 8 * width)):
            kernel, stride = (4, 2) if min(size) > 1 else (3, 1)
            self.convolutions.append(nn.Conv2d(inputs, outputs, kernel, stride, padding=1))
            size = [side // stride for side in size]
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
            assert isinstance(layer, nn.Conv2d)
            gradient = torch.ops.aten.leaky_relu_backward(gradient, above, self.SLOPE, True)
            leftover = [side % layer.stride[0] for side in below.shape[2:]]
            gradient = F.conv_transpose2d(gradient, layer.weight, None, layer.stride, 1, leftover)
        return gradient.float()

    def _activations(self, maps: Tensor) -> list[Tensor]:
        activations = [maps]
        for layer in self.convolutions:
            activations.append(F.leaky_relu(layer(activations[-1]), self.SLOPE, inplace=True))
        return activations
