"""The examples that a model keeps to measure its updates on."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from unswayed.data.classwise import places

MOST_PER_CLASS = 50
MOST_BYTES = 256 * 2**20
FEWEST_TO_SPARE_ONE = 5


@dataclass(frozen=True)
class HeldOut:
    """Within a class the user's own held-out images come first, and then the lowest digests.

    So which are kept does not depend on the order in which they arrive.
    """

    items: Tensor
    """Features, where the backbone is frozen. Otherwise uint8 images."""
    labels: Tensor
    digests: Tensor
    learned: Tensor
    """Whether the closed-form head has it too, and so must be solved without it to be measured."""

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: torch.dtype) -> Self:
        numbers = torch.empty(0, dtype=torch.long)
        return cls(torch.empty(0, *shape, dtype=dtype), numbers, numbers, numbers.bool())

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Tensor) -> "HeldOut":
        return HeldOut(*(column[which] for column in vars(self).values()))

    def __add__(self, other: "HeldOut") -> "HeldOut":
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return HeldOut(*map(torch.cat, columns))

    def room(self, class_count: int) -> int:
        """How many examples a class may keep."""
        each = self.items.element_size() * self.items.shape[1:].numel()
        return max(2, min(MOST_PER_CLASS, MOST_BYTES // (each * class_count)))

    def measured(self, learned_counts: Tensor) -> "HeldOut":
        """A class's unlearned examples or, lacking those, a fifth of its images at most."""
        unlearned = self.labels[~self.learned].bincount(minlength=len(learned_counts))
        spared = torch.where(unlearned > 0, 0, spare(learned_counts, one_in=5))
        place = priority(self.labels, self.digests, self.learned)
        return self[~self.learned | (place < spared[self.labels])]


def spare(counts: Tensor, one_in: int) -> Tensor:
    """How many images classes of these sizes can spare."""
    return torch.where(counts < FEWEST_TO_SPARE_ONE, 0, -(-counts // one_in))


def priority(labels: Tensor, digests: Tensor, learned: Tensor) -> Tensor:
    """Each example's place within its class."""
    order = digests.argsort(stable=True)
    return places(labels, order[learned[order].argsort(stable=True)])
