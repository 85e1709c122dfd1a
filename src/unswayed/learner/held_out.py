"""The images that a fine-tuned model keeps, to measure its updates on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unswayed.data.classwise import places
from unswayed.learner.update import FEWEST_OBJECTS

MOST_PER_CLASS = 50
MOST_BYTES = 256 * 2**20
FEWEST_TO_SPARE_ONE = 5
SPARE_ONE_IN = 10


@dataclass(frozen=True)
class HeldOut:
    images: Tensor
    """uint8, at the model's size."""
    digests: Tensor

    def room(self, class_count: int) -> int:
        """How many a class may keep."""
        return max(
            2, min(MOST_PER_CLASS, MOST_BYTES // (self.images.shape[1:].numel() * class_count))
        )


def spared_rows(labels: Tensor, objects: Tensor, eligible: Tensor, wanted: Tensor) -> Tensor:
    """Whole objects whose rows are all `eligible`, until each class has about its `wanted` rows.

    At least half of a class's eligible rows stay.
    """
    spared, lacking = torch.zeros_like(eligible), wanted.tolist()
    most = (labels[eligible].bincount(minlength=len(wanted)) // 2).tolist()
    whole = (eligible & ~torch.isin(objects, objects[~eligible])).nonzero().flatten()
    members: dict[int, list[int]] = {}
    for row, number in zip(whole.tolist(), objects[whole].tolist(), strict=True):
        members.setdefault(number, []).append(row)
    for rows in members.values():
        own = labels[rows].tolist()
        if lacking[own[0]] > 0 and all(own.count(label) <= most[label] for label in set(own)):
            spared[rows] = True
            for label in own:
                lacking[label] -= 1
                most[label] -= 1
    return spared


def spare(counts: Tensor) -> Tensor:
    """A tenth of each class or, up to a fifth, as many as `--max-forgetting` needs."""
    wanted = (-(-counts // SPARE_ONE_IN)).maximum((counts // 5).clamp(max=FEWEST_OBJECTS))
    return torch.where(counts < FEWEST_TO_SPARE_ONE, 0, wanted)


def priority(labels: Tensor, late: Tensor) -> Tensor:
    """Each row's place within its class: in order, with the `late` ones last."""
    return places(labels, late.argsort(stable=True))
