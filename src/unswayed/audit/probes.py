"""What a model's answers rest on, found by altering images. Each works a batch at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.data.classwise import places
from unswayed.data.examples import Examples
from unswayed.transforms.shapeless import SHAPELESS
from unswayed.transforms.style import load_stylizer
from unswayed.transforms.swaps import recoloured, reframed, restyled

CPU = torch.device("cpu")
AT_ONCE = 8


def balanced_order(labels: Tensor) -> Tensor:
    """Random positions that take from each class in turn, so that any first part is balanced."""
    shuffled = torch.randperm(len(labels), generator=seeds.generator("audit", "sample"))
    return shuffled[places(labels, shuffled)[shuffled].argsort(stable=True)]


def shapeless(examples: Examples, version: str) -> Iterator[Tensor]:
    generator = seeds.generator("audit", version)
    for images in examples.in_order(AT_ONCE, CPU):
        yield SHAPELESS[version](images, generator)


def donors_for(labels: Tensor) -> Tensor:
    """For each position, a random one with another label. There must be two labels."""
    ordered, by_label = labels.sort(stable=True)
    start, end = (torch.searchsorted(ordered, labels, right=right) for right in (False, True))
    draws = torch.randint(2**62, start.shape, generator=seeds.generator("audit", "donors"))
    return by_label[(end + draws % (len(labels) - (end - start))) % len(labels)]


def swapped(
    examples: Examples, donors: Examples, version: str, device: torch.device = CPU
) -> Iterator[Tensor]:
    """Each example with the cue that `version` isolates taken from its donor."""
    swap: Callable[[Tensor, Tensor], Tensor]
    if version == "patches":
        swap = partial(restyled, load_stylizer().to(device))
    else:
        swap = {"colours": recoloured, "border": reframed}[version]
    for start in range(0, len(examples), AT_ONCE):
        rows = slice(start, start + AT_ONCE)
        yield swap(examples[rows].images(), donors[rows].images())
