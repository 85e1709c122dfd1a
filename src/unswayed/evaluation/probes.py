"""What a model's answers rest on, found by altering images. Each works a batch at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.data.examples import Examples
from unswayed.transforms.shapeless import SHAPELESS
from unswayed.transforms.style import load_stylizer

CPU = torch.device("cpu")
AT_ONCE = 8
FULL_STRENGTH_SIDE = 64
"""In smaller images, a style at full strength wipes out the shape as well."""


def balanced_order(labels: Tensor) -> Tensor:
    """Random positions that take from each class in turn, so that any first part is balanced."""
    shuffled = torch.randperm(len(labels), generator=seeds.generator("audit", "sample"))
    ordered, by_class = labels[shuffled].sort(stable=True)
    turns = torch.empty_like(labels)
    turns[by_class] = torch.arange(len(labels)) - torch.searchsorted(ordered, ordered)
    return shuffled[turns.argsort(stable=True)]


def shapeless(examples: Examples, version: str) -> Iterator[Tensor]:
    generator = seeds.generator("audit", version)
    for images in examples.in_order(AT_ONCE, CPU):
        yield SHAPELESS[version](images, generator)


def of_other_classes(examples: Examples) -> Examples:
    """For each example, a random one of another class. There must be two classes."""
    ordered, by_class = examples.labels.sort(stable=True)
    start = torch.searchsorted(ordered, examples.labels)
    end = torch.searchsorted(ordered, examples.labels, right=True)
    draws = torch.randint(2**62, start.shape, generator=seeds.generator("audit", "styles"))
    return examples[by_class[(end + draws % (len(examples) - (end - start))) % len(examples)]]


def style_strength(size: tuple[int, int]) -> float:
    return 1.0 if min(size) >= FULL_STRENGTH_SIDE else 0.5


def cue_conflicts(shapes: Examples, textures: Examples, device: torch.device) -> Iterator[Tensor]:
    """Each of `shapes` in the colours and texture of its partner (Geirhos et al., 2019)."""
    stylizer = load_stylizer().to(device)
    for start in range(0, len(shapes), AT_ONCE):
        pair = (part[start : start + AT_ONCE].images().to(device) for part in (shapes, textures))
        stylised = stylizer(*(images / 255 for images in pair), style_strength(shapes.source.size))
        yield (255 * stylised).round().byte()
