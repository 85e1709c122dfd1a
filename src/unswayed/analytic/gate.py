"""A nearest-prototype gate between new classes and imported ones, of which no image was seen.

A trained head's rows point roughly at its class means, so they give prototypes of the old classes.
An image goes to a new class if it is nearer to that class's mean than to every prototype, by a
threshold. The other new classes show how an outsider scores, and the threshold lies `caution`
deviations beyond the midpoint between outsiders and the class's own images. An image's novelty
among the new classes then counts against them.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed import seeds
from unswayed.analytic.discriminant import Discriminant, Rows, Shrinkage
from unswayed.analytic.moments import Moments
from unswayed.networks.analytic_head import AnalyticHead, GateNovelty, Novelty

SHRINKAGE = 0.6
"""Strong, as the imported classes vary in ways that the new ones do not show."""
TRUSTED_DOF = 100
"""With fewer degrees of freedom than this, the shrinkage rises towards 1."""
RESEMBLANCE = 0.3
"""How far a typical imported image is from featureless, towards the mean of the new classes."""
REACH = 0.3
"""How far along its row an imported class's mean lies, in unit features."""
DRAWS = 512
USUAL_NOVELTY = 1.1
"""An image that is less novel gains."""
LARGEST_LEAD = 1.5
"""An old class may look just like a new one to the imported network, so novelty can overrule it."""


def gate_rows(
    moments: Moments, new: Tensor, directions: Tensor, caution: float
) -> tuple[Rows, Rows]:
    """Rows for the classes marked in `new`, and for imported ones along `directions`."""
    means, counts = moments.means[new], moments.counts[new]
    covariance = moments.covariance
    shrinkage = 1 - (1 - SHRINKAGE) * min(1, moments.dof / TRUSTED_DOF)
    variance = abs(float(covariance.diagonal().mean()))
    discriminant = Discriminant.of(covariance, moments.dof, Shrinkage(shrinkage, variance))
    typical = means.mean().lerp(means.mean(0), RESEMBLANCE)
    prototypes = typical + (REACH - directions @ typical)[:, None] * directions
    (weight, bias), old = discriminant.rows(means), discriminant.rows(prototypes)

    # Each class's images are simulated as its mean plus these deviations.
    deviations = _draws(covariance)
    wobble = deviations @ old[0].T
    best_old = torch.stack([(wobble + at).amax(1) for at in F.linear(means, *old)])
    spread = (weight @ deviations.T - best_old).var(1).mean().sqrt()

    leads = F.linear(means, weight, bias) - best_old.mean(1, keepdim=True)
    typical_lead = F.linear(typical, weight, bias) - F.linear(typical, *old).max()
    # Only half of the noise is allowed for, so that a class of few images takes little.
    own = leads.diagonal() - discriminant.noise / counts / 2
    outsiders = (leads.sum(0) - leads.diagonal() + typical_lead) / len(means)
    return (weight, bias - (own + outsiders) / 2 - caution * spread), old


def _draws(covariance: Tensor) -> Tensor:
    """Fixed draws from N(0, Σ). The symmetric root is unique, so they depend on Σ alone."""
    variances, axes = torch.linalg.eigh(covariance)
    normal = torch.randn(DRAWS // 2, len(covariance), generator=seeds.generator("gate"))
    half = normal.to(covariance) @ (axes * variances.clamp(min=0).sqrt()) @ axes.T
    return torch.cat([half, -half])


def with_novelty(novelty: Novelty, values: Tensor, leads: Tensor) -> GateNovelty:
    """`values` and `leads` are out of fold, for the new classes' own images. Each counts in its
    own deviations there."""
    deviation = leads[leads.abs() < -AnalyticHead.NEVER / 2].std().nan_to_num(0).clamp(min=1e-3)
    scaled = {
        "gains": novelty.gains * deviation,
        "threshold": (values.mean() + USUAL_NOVELTY) * deviation,
        "largest_lead": LARGEST_LEAD * deviation,
    }
    return GateNovelty(**dict(novelty.named_buffers()) | scaled)
