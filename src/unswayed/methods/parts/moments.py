"""Sums over features that do not depend on the order in which images arrive."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

USUAL_VARIANCE = 0.5
"""Of a class's unit features, in all. It is assumed until some class has two images."""


class Moments(nn.Module):
    """Each class's count and sum, and one second moment for all classes, in float64."""

    counts: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(0, dtype=torch.long))
        self.register_buffer("sums", torch.zeros(0, width, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(width, width, dtype=torch.float64))

    def grow_to(self, classes: int) -> None:
        added = classes - len(self.counts)
        self.counts = F.pad(self.counts, (0, added))
        self.sums = F.pad(self.sums, (0, 0, 0, added))

    def add(self, features: Tensor, labels: Tensor, sign: int = 1) -> None:
        """Count these images, or with a `sign` of −1 take them out again."""
        features, labels = features.to(self.sums.device).double(), labels.to(self.sums.device)
        self.counts.index_add_(0, labels, torch.full_like(labels, sign))
        self.sums.index_add_(0, labels, features, alpha=sign)
        self.products.addmm_(features.T, features, alpha=sign)

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts.clamp(min=1)[:, None]

    @property
    def freedom(self) -> int:
        """The degrees of freedom within classes."""
        return int((self.counts - 1).clamp(min=0).sum())

    @property
    def covariance(self) -> Tensor:
        """Within classes, pooled."""
        if not self.freedom:
            width = len(self.products)
            return torch.eye(width).to(self.products) * USUAL_VARIANCE / width
        return (self.products - self.sums.T @ self.means) / self.freedom

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Apple's GPUs have no float64, so there the sums stay on the CPU."""
        return self if fn(torch.empty(0)).is_mps else super()._apply(fn, recurse)
