"""Changes to a network that last for one block of code."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    was_training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(was_training)


@contextmanager
def restored(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Give `tensors` their present values back afterwards, in place."""
    live = [tensor.detach() for tensor in tensors]
    saved = [tensor.clone() for tensor in live]
    try:
        yield
    finally:
        torch._foreach_copy_(live, saved)
