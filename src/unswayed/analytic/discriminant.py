"""Shrinkage linear discriminant analysis with equal priors."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import linalg
from scipy.linalg import get_lapack_funcs
from torch import Tensor

from unswayed.analytic.moments import Moments

LEAST_VARIANCE = 1e-8
"""Of unit features. It keeps classes of identical images solvable."""

Rows = tuple[Tensor, Tensor]
"""Weights and biases."""


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor. SciPy's LAPACK is twice as fast as torch's on AMD's processors."""
    return torch.from_numpy(linalg.cholesky(matrix.numpy().T, check_finite=False).T)


class Shrinkage(NamedTuple):
    """Σ becomes (1 − α)Σ + α·σ²I."""

    alpha: float
    variance: float

    @classmethod
    def fading(cls, moments: Moments, width: int, penalty: float) -> Self:
        """A ridge of `penalty`·tr Σ on the scatter, which fades as images outnumber dimensions."""
        total = abs(float(moments.covariance.trace()))
        return cls(penalty * width / (penalty * width + moments.dof), total / width)

    def applied_to(self, covariance: Tensor) -> Tensor:
        shrunk = (1 - self.alpha) * covariance
        shrunk.diagonal().add_(self.alpha * self.variance + LEAST_VARIANCE)
        return shrunk

    def solve(self, covariance: Tensor, rows: Tensor) -> Tensor:
        """`rows` times the shrunk inverse, at a third of the cost of finding it."""
        shrunk, columns = self.applied_to(covariance).numpy().T, rows.to(covariance).numpy().T
        *_, solved, indefinite = get_lapack_funcs("posv", [shrunk])(shrunk, columns)
        # Taking images out of the sums can leave a near-zero Σ a little negative.
        return torch.from_numpy(np.linalg.solve(shrunk, columns) if indefinite else solved).T.to(
            rows
        )

    def inverse(self, covariance: Tensor) -> Tensor:
        shrunk = self.applied_to(covariance)
        factorise, invert = get_lapack_funcs(("potrf", "potri"), [shrunk.numpy()])
        factor, indefinite = factorise(shrunk.numpy().T)
        if indefinite:
            return torch.linalg.inv(shrunk)
        lower = torch.from_numpy(invert(factor, overwrite_c=True)[0].T)
        return lower.T.contiguous().add_(lower.fill_diagonal_(0))


@dataclass(frozen=True)
class Discriminant:
    """Gaussian classes that share a covariance Σ, measured by a shrunk inverse P of it."""

    precision: Tensor
    noise: Tensor
    """tr(PΣ). A mean of n images is further from new ones than the true mean is, by this over n."""
    leverage: Tensor | float = 0
    """An image's deviation, times P, is 1 − this of what it would be had Σ left the image out."""

    @classmethod
    def of(cls, covariance: Tensor, dof: int, shrinkage: Shrinkage) -> Self:
        precision = shrinkage.inverse(covariance)
        # Images that made Σ look too near. Sherman and Morrison's formula leaves each one out.
        seen = precision.flatten() @ covariance.flatten()
        leverage = (1 - shrinkage.alpha) * seen / dof if dof else 0
        return cls(precision, seen / (1 - leverage), leverage)

    def rows(self, means: Tensor) -> Rows:
        """They score −½·distance² to each mean, up to a common term."""
        weight = means @ self.precision
        return weight, -(weight * means).sum(1) / 2


class Offsets(NamedTuple):
    """The class means, seen from their mean."""

    centre: Tensor
    plain: Tensor
    whitened: Tensor
    """Times P."""
    counts: Tensor

    def lengths(self, noise: Tensor) -> Tensor:
        """By P, less the part of sampling noise, which would dilute a small class's direction."""
        square, classes = (self.whitened * self.plain).sum(1), len(self.plain)
        noise = noise * ((1 - 2 / classes) / self.counts + (1 / self.counts).sum() / classes**2)
        return (square - noise).maximum(square / 4).clamp(min=1e-12).sqrt()

    def directions(self, noise: Tensor, bias_correction: float = 0) -> Rows:
        """They score how far an image lies along each class's unit direction, by P − γI."""
        weight = (self.whitened - bias_correction * self.plain) / self.lengths(noise)[:, None]
        return weight, -weight @ self.centre

    def regression(self, alpha: float, bias_correction: float = 0) -> Rows:
        """Ridge regression on one-hot labels with equal priors, which is LDA by optimal scoring.

        By Woodbury's identity it is (C·I + MPMᵀ)⁻¹MP for the C offsets M (Hastie et al., 1994).
        """
        whitened = (1 - alpha) * (self.whitened - bias_correction * self.plain)
        between = whitened @ self.plain.T + len(self.plain) * torch.eye(len(self.plain))
        weight = torch.linalg.solve(between, whitened)
        return weight, -weight @ self.centre
