"""Sufficient statistics of features: they add, and subtract, in any order."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

USUAL_VARIANCE = 0.5
"""Of a class's unit features, in all. It is assumed until some class has two images."""
MANY_ROWS = 1024


def gram(rows: Tensor) -> Tensor:
    """The products of their columns. NumPy computes one triangle of those, and torch both."""
    if len(rows) < MANY_ROWS:
        return rows.T @ rows
    return torch.from_numpy(rows.numpy().T @ rows.numpy())


@dataclass(frozen=True, eq=False)
class Moments:
    """Each class's count and sum, and one second moment for all classes."""

    counts: Tensor
    sums: Tensor
    products: Tensor

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int, second: bool = True) -> "Moments":
        """The products have the precision of `features`. Unless `second`, there are none."""
        sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
        counts, rows = labels.bincount(minlength=classes), features if second else features[:, :0]
        return cls(counts, sums.double(), gram(rows))

    @property
    def first(self) -> "Moments":
        """Without the products."""
        return Moments(self.counts, self.sums, self.products[:0, :0])

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.counts + other.counts, self.sums + other.sums, self.products + other.products
        )

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(
            self.counts - other.counts, self.sums - other.sums, self.products - other.products
        )

    def relabelled(self, labels: Tensor, classes: int) -> "Moments":
        """With class c counted under `labels[c]`. One whose label is −1 must be empty."""
        counts, sums = (
            own.new_zeros(classes, *own.shape[1:]).index_add_(
                0, labels[labels >= 0], own[labels >= 0]
            )
            for own in (self.counts, self.sums)
        )
        return Moments(counts, sums, self.products)

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts.clamp(min=1)[:, None]

    @property
    def dof(self) -> int:
        """The degrees of freedom within classes."""
        return int((self.counts - 1).clamp(min=0).sum())

    @cached_property
    def covariance(self) -> Tensor:
        """Within classes, pooled."""
        if not self.dof:
            width = len(self.products)
            return torch.eye(width).to(self.products) * USUAL_VARIANCE / width
        sums, means = self.sums.to(self.products), self.means.to(self.products)
        return self.products.addmm(sums.T, means, beta=1 / self.dof, alpha=-1 / self.dof)
