"""Shares with confidence intervals, and the comparisons that rest on them. All in percent."""

import math
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor

ALPHA = 0.01
"""The chance of a false flag that each family of comparisons is allowed."""
MARGIN = 10
"""Points by which a part must trail the rest to count as weak."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    images: int


def wilson_interval(hits: float, images: float, alpha: float = 0.05) -> Estimate:
    """A proportion with Wilson's score interval, which holds for few images and at 0 or 100.

    For correlated images, give effective counts. The estimate's `images` is then rounded.
    """
    square = NormalDist().inv_cdf(1 - alpha / 2) ** 2
    centre = hits + square / 2
    reach = math.sqrt(square * (max(hits * (images - hits), 0) / images + square / 4))
    low, high = (100 * (centre + side * reach) / (images + square) for side in (-1, 1))
    return Estimate(100 * hits / images, max(low, 0.0), min(high, 100.0), round(images))


def cohen_kappa(first: Tensor, second: Tensor) -> Estimate | None:
    """Cohen's κ between two lists of answers: 0 if they are unrelated, 100 if they are the same.

    Luck is worked out from how often each list gives each answer, so favouring one class earns
    nothing. The interval is that of the raw agreement at `ALPHA`, rescaled in the same way.
    There is no result if `first` holds one answer only.
    """
    if len(first.unique()) < 2:
        return None
    count = int(torch.maximum(first, second).max()) + 1
    matches = first.bincount(minlength=count) @ second.bincount(minlength=count)
    luck = 100 * int(matches) / len(first) ** 2
    raw = wilson_interval(int((first == second).sum()), len(first), ALPHA)
    value, low, high = (max(100 * (end - luck) / (100 - luck), -100.0) for end in raw[:3])
    return Estimate(value, low, high, len(first))


class Part(NamedTuple):
    accuracy: Estimate
    weak: bool


def by_part(hits: Tensor, parts: Tensor) -> dict[int, Part]:
    """The accuracy on each value of `parts`.

    A part is weak if its interval ends `MARGIN` below where that of all other images begins,
    with `ALPHA` divided among the parts.
    """
    values, positions, sizes = parts.unique(return_inverse=True, return_counts=True)
    correct = positions[hits].bincount(minlength=len(values)).tolist()
    total, alpha = sum(correct), ALPHA / len(values)

    def weak(right: int, size: int) -> bool:
        rest = len(hits) - size
        return rest > 0 and (
            wilson_interval(right, size, alpha).high + MARGIN
            < wilson_interval(total - right, rest, alpha).low
        )

    return {
        value: Part(wilson_interval(right, size), weak(right, size))
        for value, right, size in zip(values.tolist(), correct, sizes.tolist(), strict=True)
    }
