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
    leverage: Tensor | float = 0
    """An image's deviation, times P, is 1 − this of what it would be had Σ left the image out."""

    @classmethod
    def of(cls, covariance: Tensor, freedom: int, shrinkage: float) -> Self:
        """P = ((1 − α)Σ + α·σ²I)⁻¹, where σ² is the mean variance."""
        shrunk = (1 - shrinkage) * covariance
        shrunk.diagonal().add_(shrinkage * covariance.diagonal().mean().abs() + LEAST_VARIANCE)
        # Taking images out of the sums can leave a near-zero Σ a little negative.
        factor, indefinite = torch.linalg.cholesky_ex(shrunk)
        precision = torch.linalg.inv(shrunk) if indefinite else torch.cholesky_inverse(factor)
        # Images that made Σ look too near. Sherman and Morrison's formula leaves each one out.
        seen = torch.tensordot(precision, covariance)
        leverage = (1 - shrinkage) * seen / freedom if freedom else 0
        return cls(precision, seen / (1 - leverage), leverage)

    def rows(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Weights and biases that score −½·distance² to each mean, up to a common term."""
        weight = means @ self.precision
        return weight, -(weight * means).sum(1) / 2

    def directions(
        self, means: Tensor, counts: Tensor, discount: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Weights and biases that score how far an image lies along each class's unit direction.

        Directions start at the mean of the means. A `discount` of γ scores by P − γI.
        """
        centre = means.mean(0)
        offsets = means - centre
        weight = offsets @ self.precision - discount * offsets
        weight = weight / self.lengths(offsets, counts)[:, None]
        return weight, -weight @ centre

    def lengths(self, offsets: Tensor, counts: Tensor) -> Tensor:
        """Of the class means' offsets from their mean, measured by P.

        Noise lengthens a small class's offset and so would dilute its direction, so its part is
        taken out.
        """
        square, classes = (offsets @ self.precision * offsets).sum(1), len(offsets)
        noise = self.noise * ((1 - 2 / classes) / counts + (1 / counts).sum() / classes**2)
        return (square - noise).maximum(square / 4).clamp(min=1e-12).sqrt()
