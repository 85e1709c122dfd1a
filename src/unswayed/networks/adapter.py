"""LoRA (Hu et al., 2022): a trainable update of low rank beside a frozen layer's weight."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed import seeds

RANK = 16
PREFIX = "lora_"


class LoraLinear(nn.Linear):
    lora_down: nn.Parameter
    lora_up: nn.Parameter

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() and not torch.compiler.is_exporting():
            # Kept apart, the frozen weight needs no gradient.
            return super().forward(inputs) + F.linear(
                F.linear(inputs, self.lora_down), self.lora_up
            )
        return F.linear(inputs, _merged(self), self.bias)


class LoraConv2d(nn.Conv2d):
    lora_down: nn.Parameter
    lora_up: nn.Parameter

    def forward(self, inputs: Tensor) -> Tensor:
        return self._conv_forward(inputs, _merged(self), self.bias)


KINDS = {nn.Linear: LoraLinear, nn.Conv2d: LoraConv2d}


def add_adapters(network: nn.Module) -> None:
    """To all but the first third of its layers, which then need no backward pass.

    They start by changing nothing.
    """
    layers = [layer for layer in network.modules() if type(layer) in KINDS]
    generator = seeds.generator("adapter")
    for layer in layers[len(layers) // 3 :]:
        assert isinstance(layer, nn.Linear | nn.Conv2d)
        outputs, inputs = layer.weight.flatten(1).shape
        down = torch.randn(RANK, inputs, generator=generator) / (3 * inputs) ** 0.5
        layer.__class__ = KINDS[type(layer)]
        layer.lora_down = nn.Parameter(down.to(layer.weight))
        layer.lora_up = nn.Parameter(layer.weight.new_zeros(outputs, RANK))


def remove_adapters(network: nn.Module, merged: bool) -> None:
    """If `merged`, the weights keep what the adapters had learned."""
    for layer in network.modules():
        if isinstance(layer, LoraLinear | LoraConv2d):
            if merged:
                layer.weight.data = _merged(layer).detach()
            del layer.lora_down, layer.lora_up
            layer.__class__ = type(layer).__bases__[0]


def adapter_parameters(network: nn.Module) -> list[nn.Parameter]:
    return [weights for name, weights in network.named_parameters() if PREFIX in name]


def _merged(layer: LoraLinear | LoraConv2d) -> Tensor:
    with torch.autocast(layer.weight.device.type, enabled=False):
        return layer.weight + (layer.lora_up @ layer.lora_down).view(layer.weight.shape)
