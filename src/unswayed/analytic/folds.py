"""Stratified group k-fold: each object lies in one fold, and a class's objects take turns."""

import torch
from torch import Tensor

from unswayed.data.classwise import places

NO_FOLD = -1


def assign_folds(labels: Tensor, objects: Tensor, training: Tensor, folds: int) -> Tensor:
    """Each row's fold. An object with no training row needs none.

    Folds follow the order of the rows, and not the numbers of classes or objects.
    """
    count, rows = int(objects.max()) + 1, training.nonzero().flatten()
    firsts = torch.full((count,), len(labels)).scatter_reduce(0, objects[rows], rows, "amin")
    firsts = firsts[firsts < len(labels)].sort().values
    assigned = torch.full((count,), NO_FOLD)
    if len(firsts):
        assigned[objects[firsts]] = places(labels[firsts], torch.arange(len(firsts))) % folds
    return assigned[objects]


def count_objects(labels: Tensor, objects: Tensor, classes: int) -> Tensor:
    """How many objects each class has."""
    return ((objects * classes + labels).unique() % classes).bincount(minlength=classes)
