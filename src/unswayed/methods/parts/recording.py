"""Reading what passes through a network that some other code calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def outputs_of(module: nn.Module) -> Iterator[list[Any]]:
    """A list that gains the result of each call to `module`."""
    outputs: list[Any] = []
    with module.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        yield outputs
