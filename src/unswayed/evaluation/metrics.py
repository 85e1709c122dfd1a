"""Metrics from counts. Accuracies are percentages."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

BIAS_RELIANCE_FLOOR = 1.0
"""Points above chance under which a model counts as having no shortcut to forget."""


def accuracy(hits: Tensor) -> float:
    return 100 * int(hits.sum()) / len(hits)


def group_counts(labels: Tensor, groups: Tensor, shape: tuple[int, int]) -> Tensor:
    """The number of examples of each class (row) with each bias value (column)."""
    return torch.bincount(labels * shape[1] + groups, minlength=shape[0] * shape[1]).view(shape)


def worst_group_accuracy(correct: Tensor, counts: Tensor) -> float:
    """The lowest accuracy among the groups that have examples."""
    return float((100 * correct.double() / counts)[counts > 0].min())


class BenignForgetting(NamedTuple):
    rate: float | None
    terms: int


def benign_forgetting(
    before: Sequence[float], after: Sequence[float], class_count: int
) -> BenignForgetting:
    """Equation 1 of the LwP paper: the mean share of a shortcut that the next task erases.

    `before[t]` and `after[t]` are the accuracies of models t and t + 1 on task t's shape-absent
    set. A model at chance there has no shortcut, so its term is left out; with no term left the
    rate is undefined. It is never clipped.
    """
    chance = 100 / class_count
    shares = [
        (first - second) / (first - chance)
        for first, second in zip(before, after, strict=True)
        if first - chance > BIAS_RELIANCE_FLOOR + 1e-9
    ]
    return BenignForgetting(fmean(shares) if shares else None, len(shares))
