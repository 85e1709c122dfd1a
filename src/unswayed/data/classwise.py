"""Places within a class, and the fixed choices of examples that follow from them."""

import numpy as np
import torch
from torch import Tensor

from unswayed import seeds
from unswayed.data.examples import Examples


def class_ranks(labels: Tensor) -> Tensor:
    """Each example's place in a fixed shuffle of its class."""
    return places(labels, torch.randperm(len(labels), generator=seeds.generator("class ranks")))


def places(labels: Tensor, order: Tensor) -> Tensor:
    """How many of its class come before each example in `order`, a permutation."""
    by_class = order[labels[order].argsort(stable=True)]
    counts = labels.bincount()
    return by_class.argsort() - (counts.cumsum(0) - counts)[labels]


def class_order(class_count: int, seed: int) -> list[int]:
    """The published order comes from NumPy's legacy generator; the current one gives another."""
    return np.random.RandomState(seed).permutation(class_count).tolist()


def class_share(labels: Tensor, share: float) -> Tensor:
    """A fixed mask of `share` of each class, rounded up."""
    return class_ranks(labels) < share * labels.bincount().double()[labels] - 1e-9


def evenly(examples: Examples, count: int | None, cells: Tensor) -> Examples:
    """A fixed `count` of `examples`, or all. The `cells` take turns until they run out."""
    return examples[class_ranks(cells).argsort(stable=True)[:count].sort().values]
