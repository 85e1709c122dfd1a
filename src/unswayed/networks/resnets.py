"""Residual networks (He, Zhang, Ren and Sun, 2016)."""

from itertools import pairwise

from torch import Tensor, nn

from unswayed.networks.backbone import Backbone, convolution


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(inputs, outputs, stride=stride),
            nn.ReLU(inplace=True),
            convolution(outputs, outputs),
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return self.body(maps).add_(self.shortcut(maps))


def _stages(stem: nn.Sequential, widths: tuple[int, ...], depth: int) -> list[nn.Sequential]:
    """One block per width. The first includes the stem; the others halve the resolution."""
    stages: list[nn.Sequential] = []
    for inputs, outputs in pairwise((widths[0], *widths)):
        layers: list[nn.Module] = [] if stages else [stem]
        for position in range(depth):
            halves = position == 0 and inputs != outputs
            block = Residual(inputs if halves else outputs, outputs, 2 if halves else 1)
            layers += [block, nn.ReLU(inplace=True)]
        stages.append(nn.Sequential(*layers))
    return stages


def resnet18() -> Backbone:
    """The LwP paper's Table 5: a 3×3 stem and no max-pooling."""
    stem = convolution(3, 64).append(nn.ReLU(inplace=True))
    return Backbone(_stages(stem, (64, 128, 256, 512), depth=2))


def resnet18_imagenet() -> Backbone:
    """The standard ResNet-18, whose stem quarters the resolution."""
    stem = convolution(3, 64, kernel=7, stride=2).append(nn.ReLU(inplace=True))
    return Backbone(_stages(stem.append(nn.MaxPool2d(3, 2, 1)), (64, 128, 256, 512), depth=2))


def resnet32() -> Backbone:
    """The CIFAR network without its last ReLU, so that the cosine head sees signed features."""
    stages = _stages(convolution(3, 16).append(nn.ReLU(inplace=True)), (16, 32, 64), depth=5)
    del stages[-1][-1]
    return Backbone(stages)
