"""What every feature extractor offers to the methods."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError


class Backbone(nn.Module):
    """Blocks that give feature maps, then a neck that gives one vector per image."""

    pretrained = False
    """Whether it starts from trained weights. A user's own module is taken to."""

    def __init__(self, blocks: Iterable[nn.Module], projector: nn.Module | None = None) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)
        self.neck = nn.Sequential(AveragePool(), *([projector] if projector else []))
        self.has_projector = projector is not None

    @classmethod
    def around(cls, module: nn.Module) -> "Backbone":
        """Any module that gives vectors or feature maps. A Sequential's children are its blocks."""
        if isinstance(module, Backbone):
            return module
        backbone = cls(module if type(module) is nn.Sequential else [module])
        backbone.pretrained = True
        return backbone

    def initialise(self) -> None:
        """Fetch any pretrained weights. A saved model brings its own, and skips this."""

    def forward(self, images: Tensor) -> Tensor:
        return self.neck(self.blocks(images))

    def split(self, layer: int) -> tuple[nn.Module, nn.Module]:
        """The first `layer` blocks and all the rest, sharing this backbone's weights."""
        blocks = list(self.blocks)
        return nn.Sequential(*blocks[:layer]), nn.Sequential(*blocks[layer:], self.neck)

    def shapes(self, size: tuple[int, int]) -> list[torch.Size]:
        """The shape of an image of `size`, of each block's output, and of the features."""
        was_training = self.training
        device = next((p.device for p in self.parameters()), None)
        values = [torch.zeros(2, 3, *size, device=device)]
        self.eval()
        try:
            with torch.no_grad():
                for module in (*self.blocks, self.neck):
                    values.append(module(values[-1]))
        except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
            raise UnswayedError(
                f"The backbone must turn N×3×{size[0]}×{size[1]} images into one tensor of "
                f"vectors or feature maps, but it failed: {error}"
            ) from error
        self.train(was_training)
        return [value.shape[1:] for value in values]


class AveragePool(nn.Module):
    """The mean of each feature map. Vectors pass through."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.dim() == 2:
            return maps
        if maps.dim() != 4:
            raise ValueError(f"its output has {maps.dim()} dimensions")
        # In bfloat16 on a CPU, `mean` and the pooling layers are ten times slower.
        return maps.sum((2, 3)).float() / (maps.shape[2] * maps.shape[3])


def perceptron(width: int) -> nn.Module:
    """The two-layer block that serves as projector and as predictor."""
    return nn.Sequential(
        nn.Linear(width, width),
        nn.BatchNorm1d(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
    )


def convolution(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, *, bias: bool = False
) -> nn.Sequential:
    """A size-keeping convolution, Kaiming-initialised by fan-out, and its BatchNorm."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=bias)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))
