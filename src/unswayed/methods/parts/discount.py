"""How much of the nearest-mean classifier to subtract from the discriminant, against bias.

A shortcut with exceptions, such as a style that most of a class has, both separates the class
means and varies widely within classes. Whitening by P damps such directions, but only as far as
the few exceptions demand. The nearest-mean classifier leans on them most, so scoring by P − γI
cancels more. It is the weak expert of a product of experts (Clark, Yatskar and Zettlemoyer, 2019),
taken out after training. γ comes from the sums alone, so the order of arrival cannot matter.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from unswayed.methods.parts.discriminant import Discriminant

LARGEST_SHARE = 0.5
"""Of the separation between classes, that the discount may take."""
TOLERANCE = 0.0025
"""How far it may raise the estimated error on new images like the training ones."""
LEAST_FREEDOM = 30
"""With fewer degrees of freedom, the estimates are too noisy to act on."""
BISECTIONS = 24


def choose_discount(
    discriminant: Discriminant, covariance: Tensor, freedom: int, means: Tensor, counts: Tensor
) -> float:
    """The γ that the signs of a shortcut call for, or as much of it as accuracy can spare."""
    offsets = means - means.mean(0)
    if freedom < LEAST_FREEDOM or not (share := suspect_share(covariance, freedom, offsets)):
        return 0
    separation = (offsets @ discriminant.precision * offsets).sum() / offsets.square().sum()
    errors = held_out_errors(discriminant, covariance, offsets, counts)
    before = errors(0)
    low, high = 0.0, min(share, LARGEST_SHARE) * float(separation)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        # One class's estimated gain, which may be noise, does not pay for another's loss.
        harm = (errors(middle) - before).clamp(min=0).mean()
        low, high = (middle, high) if harm <= TOLERANCE else (low, middle)
    return low


def suspect_share(covariance: Tensor, freedom: int, offsets: Tensor) -> float:
    """How much of the variance along the class offsets exceeds that along an image's deviation.

    It is 0 where images of a class differ in other ways than the classes do.
    """
    along = (offsets @ covariance * offsets).sum() / offsets.square().sum()
    total = covariance.trace()
    # Each deviation adds its own length to Σ, which the second term takes out.
    usual = covariance.square().sum() / total - total / freedom
    return float(1 - usual / along) if along > usual > 0 else 0


def held_out_errors(
    discriminant: Discriminant, covariance: Tensor, offsets: Tensor, counts: Tensor
) -> Callable[[float], Tensor]:
    """Each class's error as a function of γ, from leave-one-out moments of the scores.

    Margins are taken to be logistic, as real ones have heavier tails than normal ones.
    """
    lengths = discriminant.lengths(offsets, counts)
    strong, weak = offsets @ discriminant.precision / lengths[:, None], offsets / lengths[:, None]
    # A class's mean holds the noise of its own images, which flatters its row.
    flattery = (torch.eye(len(counts)).to(offsets) - 1 / len(counts)) / counts[:, None] / lengths
    strong_scores = offsets @ strong.T - discriminant.noise * flattery
    weak_scores = offsets @ weak.T - covariance.trace() * flattery
    rows = torch.stack([strong / (1 - discriminant.leverage), weak])
    (of_strong, mixed), (_, of_weak) = (rows @ covariance)[:, None] @ rows.mT

    def errors(discount: float) -> Tensor:
        scores = strong_scores - discount * weak_scores
        scatter = of_strong - discount * (mixed + mixed.T) + discount**2 * of_weak
        variances = scatter.diagonal()[:, None] + scatter.diagonal() - 2 * scatter
        leads = (scores - scores.diagonal()[:, None]) / variances.clamp(min=1e-12).sqrt()
        return 1 - (leads * math.pi / math.sqrt(3)).softmax(1).diagonal()

    return errors
