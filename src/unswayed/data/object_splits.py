"""Holding out a share of each class, with every object's photos on one side."""

from collections import Counter, defaultdict

import torch
from torch import Tensor

from unswayed.data.classwise import class_ranks, class_share


def object_share(labels: Tensor, share: float, objects: Tensor | None) -> Tensor:
    """As `class_share`, in whole objects: a stratified group split, filled first-fit.

    A class that no object fits gives its smallest. No class gives all its images, so one that
    shows a single object gives none.
    """
    by_image = class_share(labels, share)
    if objects is None:
        return by_image
    sizes = labels.bincount().tolist()
    quotas = labels[by_image].bincount(minlength=len(sizes)).tolist()
    counts: defaultdict[int, Counter[int]] = defaultdict(Counter)
    order = class_ranks(labels).argsort(stable=True)
    for number, label in zip(objects[order].tolist(), labels[order].tolist(), strict=True):
        counts[number][label] += 1
    held: Counter[int] = Counter()
    chosen = []

    def take(number: int) -> None:
        if all(held[label] + count < sizes[label] for label, count in counts[number].items()):
            held.update(counts.pop(number))
            chosen.append(number)

    for number in list(counts):
        if all(held[label] + count <= quotas[label] for label, count in counts[number].items()):
            take(number)
    for number in sorted(counts, key=lambda number: counts[number].total()):
        if not all(held[label] for label in counts[number]):
            take(number)
    return torch.isin(objects, torch.tensor(chosen, dtype=torch.int64))
