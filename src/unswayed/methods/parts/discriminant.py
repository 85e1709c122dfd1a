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
        shrunk = (1 - shrinkage) * covariance
        shrunk.diagonal().add_(shrinkage * covariance.diagonal().mean().abs() + LEAST_VARIANCE)
        precision = torch.linalg.inv(shrunk)
        # Images that made Σ look too near. Sherman and Morrison's formula leaves each one out.
        seen = torch.tensordot(precision, covariance)
        leverage = (1 - shrinkage) * seen / freedom if freedom else 0
        return cls(precision, seen / (1 - leverage))

    def rows(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Weights and biases that score −½·distance² to each mean, up to a common term."""
        weight = means @ self.precision
        return weight, -(weight * means).sum(1) / 2

    def directions(self, means: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Weights and biases that score how far an image lies along each class's unit direction.

        Directions start at the mean of the means, and lengths are measured by P. Noise lengthens
        a small class's offset and so would dilute its direction, so its part is taken out.
        """
        centre, classes = means.mean(0), len(means)
        weight = (means - centre) @ self.precision
        square = (weight * (means - centre)).sum(1)
        noise = self.noise * ((1 - 2 / classes) / counts + (1 / counts).sum() / classes**2)
        weight = weight / (square - noise).maximum(square / 4).clamp(min=1e-12).sqrt()[:, None]
        return weight, -weight @ centre
