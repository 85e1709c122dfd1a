"""Linear discriminant analysis with equal priors."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

LEAST_VARIANCE = 1e-8
"""Of unit features. It keeps classes of identical images solvable."""


@dataclass(frozen=True)
class Discriminant:
    """Gaussian classes that share a covariance Σ, measured by a shrunk inverse P of it."""

    precision: Tensor
    noise: Tensor
    """tr(PΣ). A mean of n images is further from new ones than the true mean is, by this over n."""

    @classmethod
    def of(cls, covariance: Tensor, freedom: int, shrinkage: float) -> Self:
        """P = ((1 − α)Σ + α·σ²I)⁻¹, where σ² is the mean variance."""
        sphere = torch.eye(len(covariance)).to(covariance) * covariance.diagonal().mean().abs()
        shrunk = covariance.lerp(sphere, shrinkage)
        shrunk.diagonal().add_(LEAST_VARIANCE)
        precision = torch.linalg.inv(shrunk)
        # Images that made Σ look too near. Sherman and Morrison's formula leaves each one out.
        seen = (precision * covariance).sum()
        leverage = (1 - shrinkage) * seen / freedom if freedom else 0
        return cls(precision, seen / (1 - leverage))

    def rows(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Weights and biases that score −½·distance² to each mean, up to a common term."""
        weight = means @ self.precision
        return weight, -(weight * means).sum(1) / 2
