"""Open-set recognition: how unlike every class an image is, and where to draw the line.

Ridge regression's top score falls for an image that lies between the classes. The Mahalanobis
distance to the nearest class (Lee et al., 2018) rises for one that lies beyond them.
"""

import torch
from torch import Tensor

from unswayed.analytic.discriminant import Rows, Shrinkage, cholesky
from unswayed.analytic.moments import Moments
from unswayed.networks.analytic_head import Novelty

SHRINKAGE = 0.25
SAY = (2, 1)
"""Of the score and of the distance, each in deviations among known images."""


def uncalibrated_novelty(regression: Rows, moments: Moments, solved: Tensor) -> Novelty:
    covariance = moments.covariance.double()
    shrinkage = Shrinkage(SHRINKAGE, max(float(covariance.diagonal().mean()), 1e-6))
    identity = torch.eye(len(covariance))
    factor = cholesky(shrinkage.applied_to(covariance)).float()
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False).contiguous()
    return Novelty(
        weight=regression[0].float(),
        bias=regression[1].float(),
        whitening=whitening,
        means=moments.means[solved].float() @ whitening.T,
        gains=torch.ones(2),
        threshold=torch.zeros(()),
    )


def gains_for(evidence: Tensor) -> Tensor:
    """They give the novelty of known images a deviation of 1. With one class, no score varies."""
    deviations = evidence.std(0)
    gains = torch.where(deviations > 1e-6, torch.tensor(SAY) / deviations, 0)
    spread = (evidence @ gains).std()
    return gains / spread if spread > 1e-6 else torch.tensor([0.0, 1])


def conformal_threshold(values: Tensor, weights: Tensor, share: float) -> Tensor:
    """What a new value exceeds with a chance of `share`, or the largest if they are too few."""
    ordered, order = values.sort(descending=True)
    ranks = (weights[order] / weights.mean()).cumsum(0)
    return ordered[(ranks <= share * (len(values) + 1) + 1e-4).sum().sub(1).clamp(min=0)]
