"""Telling images of new classes from those of imported classes, of which none has been seen.

A trained head's rows point roughly at its class means, so they give stand-ins for those means:
the rivals. A new class claims an image that is nearer to its own mean than to every rival, by a
threshold. The other new classes show how an outsider scores, and the threshold lies `caution`
deviations beyond the midpoint between outsiders and the class's own images.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed import seeds
from unswayed.methods.parts.discriminant import Discriminant
from unswayed.methods.parts.moments import Moments

SHRINKAGE = 0.6
"""Strong, as the imported classes vary in ways that the new ones do not show."""
TRUSTED_FREEDOM = 100
"""With fewer degrees of freedom than this, the shrinkage rises towards 1."""
RESEMBLANCE = 0.3
"""How far a typical imported image is from featureless, towards the mean of the new classes."""
REACH = 0.3
"""How far along its row an imported class's mean lies, in unit features."""
DRAWS = 512

Rows = tuple[Tensor, Tensor]


def claims_and_rivals(
    moments: Moments, claimants: Tensor, directions: Tensor, caution: float
) -> tuple[Rows, Rows]:
    """Rows for the classes marked in `claimants`, and for imported ones along `directions`."""
    means, counts = moments.means[claimants], moments.counts[claimants]
    covariance = moments.covariance
    shrinkage = 1 - (1 - SHRINKAGE) * min(1, moments.freedom / TRUSTED_FREEDOM)
    discriminant = Discriminant.of(covariance, moments.freedom, shrinkage)
    typical = means.mean().lerp(means.mean(0), RESEMBLANCE)
    stand_ins = typical + (REACH - directions @ typical)[:, None] * directions
    (weight, bias), rivals = discriminant.rows(means), discriminant.rows(stand_ins)

    # Each class's images are simulated as its mean plus these deviations.
    deviations = _draws(covariance)
    wobble = deviations @ rivals[0].T
    best_rival = torch.stack([(wobble + at).amax(1) for at in F.linear(means, *rivals)])
    spread = (weight @ deviations.T - best_rival).var(1).mean().sqrt()

    leads = F.linear(means, weight, bias) - best_rival.mean(1, keepdim=True)
    typical_lead = F.linear(typical, weight, bias) - F.linear(typical, *rivals).max()
    # Only half of the noise is allowed for, so that a class of few images claims little.
    own = leads.diagonal() - discriminant.noise / counts / 2
    outsiders = (leads.sum(0) - leads.diagonal() + typical_lead) / len(means)
    return (weight, bias - (own + outsiders) / 2 - caution * spread), rivals


def _draws(covariance: Tensor) -> Tensor:
    """Fixed draws from N(0, Σ). The symmetric root is unique, so they depend on Σ alone."""
    variances, axes = torch.linalg.eigh(covariance)
    normal = torch.randn(DRAWS // 2, len(covariance), generator=seeds.generator("gate"))
    half = normal.to(covariance) @ (axes * variances.clamp(min=0).sqrt()) @ axes.T
    return torch.cat([half, -half])
