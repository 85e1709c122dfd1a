"""Gradients and trial steps that a method takes for itself, outside `Step.descend`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def weights_of(module: nn.Module) -> list[Tensor]:
    """The parameters that learn."""
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def gradients_of(loss: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Zero for an input that `loss` does not reach."""
    with torch.autocast(loss.device.type, enabled=False):
        return torch.autograd.grad(loss, inputs, materialize_grads=True)


@contextmanager
def restored(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Give `tensors` their present values back afterwards, in place."""
    live = [tensor.detach() for tensor in tensors]
    saved = [tensor.clone() for tensor in live]
    try:
        yield
    finally:
        torch._foreach_copy_(live, saved)


class Tangent:
    """Stands in for a loss, with its value and gradient, as often as needed.

    The loss itself cannot be differentiated again once its weights have been written to.
    """

    def __init__(self, loss: Tensor, weights: Sequence[Tensor]) -> None:
        self.value, self.weights = loss.detach(), weights
        self.slope = _flat(gradients_of(loss, weights))

    def __call__(self) -> Tensor:
        weights = _flat(self.weights)
        return self.value + (self.slope * (weights - weights.detach())).sum()


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
