"""Reading a backbone's feature maps during an ordinary forward pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from unswayed.networks.backbone import Backbone

CLOSING_RELUS = ("act3", "act2", "relu")
"""What the residual blocks of timm and torchvision call their last activation."""


@contextmanager
def tapped(backbone: Backbone) -> Iterator[list[Tensor]]:
    """A list that gains each block's maps as they are computed, from before any closing ReLU."""
    maps: list[Tensor] = []
    before_relu: list[Tensor] = []

    def hold(_relu: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        before_relu[:] = inputs  # torchvision calls one ReLU several times, and the last counts
        return inputs[0].clone()

    def keep(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        if output.dim() != 4:
            return output
        maps.append(before_relu.pop() if before_relu else output)
        return output.clone()  # the next layer may work in place

    with ExitStack() as hooks:
        for block in backbone.blocks:
            if isinstance(block, nn.Sequential) and isinstance(block[-1], nn.ReLU):
                block = block[max(len(block) - 2, 0)]
            elif relu := _closing_relu(block):
                hooks.enter_context(relu.register_forward_pre_hook(hold))
            hooks.enter_context(block.register_forward_hook(keep))
        yield maps


def _closing_relu(stage: nn.Module) -> nn.Module | None:
    """That of a stage of timm's or torchvision's ResNet."""
    while isinstance(stage, nn.Sequential):
        stage = stage[-1]
    if type(stage).__module__.endswith(".models.resnet") and hasattr(stage, "downsample"):
        return next(getattr(stage, name) for name in CLOSING_RELUS if hasattr(stage, name))
    return None
