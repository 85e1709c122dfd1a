"""Replaying a step as a CUDA graph, which removes the cost of launching its many small kernels."""

from collections import Counter
from collections.abc import Callable

import torch

from unswayed.core import Batch

EAGER_STEPS = 2
"""Libraries and the step itself allocate on first use, which must not be captured."""


class Replayed:
    """Calls `step` through one graph per batch shape. The result is the same to the bit."""

    def __init__(self, step: Callable[[Batch], None]) -> None:
        self._step = step
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Batch]] = {}

    def __call__(self, batch: Batch) -> None:
        shapes = tuple(tensor.shape for tensor in batch.tensors())
        self._calls[shapes] += 1
        if self._calls[shapes] <= EAGER_STEPS:
            self._step(batch)
            return
        if shapes not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._step(batch)
            self._graphs[shapes] = graph, batch
        graph, inputs = self._graphs[shapes]
        for fixed, new in zip(inputs.tensors(), batch.tensors(), strict=True):
            fixed.copy_(new)
        graph.replay()
