"""Reading a backbone's feature maps during an ordinary forward pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from unswayed.networks.backbone import Backbone


@contextmanager
def tapped(backbone: Backbone) -> Iterator[list[Tensor]]:
    """A list that gains each block's maps as they are computed, from before any closing ReLU."""
    maps: list[Tensor] = []

    def keep(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        if output.dim() != 4:
            return output
        maps.append(output)
        return output.clone()  # the next layer may work in place

    with ExitStack() as hooks:
        for block in backbone.blocks:
            if isinstance(block, nn.Sequential) and isinstance(block[-1], nn.ReLU):
                block = block[max(len(block) - 2, 0)]
            hooks.enter_context(block.register_forward_hook(keep))
        yield maps
