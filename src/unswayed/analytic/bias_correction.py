"""How much of the nearest-mean classifier to subtract from the discriminant, against bias.

A shortcut with exceptions, such as a style that most of a class has, both separates the class
means and varies widely within classes. Whitening by P damps such directions, but only as far as
the few exceptions demand. The nearest-mean classifier leans on them most, so scoring by P − γI
cancels more. It is the weak expert of a product of experts (Clark, Yatskar and Zettlemoyer, 2019),
taken out after training.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from unswayed.analytic.discriminant import Discriminant, Offsets

LARGEST_SHARE = 0.5
"""Of the separation between classes, that the correction may take."""
TOLERANCE = 0.0025
"""How far it may raise the estimated error on new images like the training ones."""
LEAST_DOF = 30
"""With fewer degrees of freedom, the estimates are too noisy to act on."""
BISECTIONS = 24


def choose_bias_correction(
    discriminant: Discriminant, covariance: Tensor, dof: int, offsets: Offsets
) -> float:
    """The γ that the signs of a shortcut call for, or as much of it as accuracy can spare."""
    if dof < LEAST_DOF or not (share := suspect_share(covariance, dof, offsets.plain)):
        return 0
    separation = (offsets.whitened * offsets.plain).sum() / offsets.plain.square().sum()
    errors = held_out_errors(discriminant, covariance, offsets)
    before = errors(0)
    low, high = 0.0, min(share, LARGEST_SHARE) * float(separation)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        # One class's estimated gain, which may be noise, does not pay for another's loss.
        harm = (errors(middle) - before).clamp(min=0).mean()
        low, high = (middle, high) if harm <= TOLERANCE else (low, middle)
    return low


def suspect_share(covariance: Tensor, dof: int, offsets: Tensor) -> float:
    """How much of the variance along the class offsets exceeds that along an image's deviation.

    It is 0 where images of a class differ in other ways than the classes do.
    """
    along = (offsets @ covariance * offsets).sum() / offsets.square().sum()
    total = covariance.trace()
    # Each deviation adds its own length to Σ, which the second term takes out.
    usual = covariance.square().sum() / total - total / dof
    return float(1 - usual / along) if along > usual > 0 else 0


def held_out_errors(
    discriminant: Discriminant, covariance: Tensor, centred: Offsets
) -> Callable[[float], Tensor]:
    """Each class's error as a function of γ, from leave-one-out moments of the scores.

    Margins are taken to be logistic, as real ones have heavier tails than normal ones.
    """
    offsets, counts, lengths = centred.plain, centred.counts, centred.lengths(discriminant.noise)
    strong, weak = centred.whitened / lengths[:, None], offsets / lengths[:, None]
    # A class's mean holds the noise of its own images, which favours its row.
    in_sample_bias = (
        (torch.eye(len(counts)).to(offsets) - 1 / len(counts)) / counts[:, None] / lengths
    )
    strong_scores = offsets @ strong.T - discriminant.noise * in_sample_bias
    weak_scores = offsets @ weak.T - covariance.trace() * in_sample_bias
    rows = torch.stack([strong / (1 - discriminant.leverage), weak])
    (of_strong, mixed), (_, of_weak) = (rows @ covariance)[:, None] @ rows.mT

    def errors(bias_correction: float) -> Tensor:
        scores = strong_scores - bias_correction * weak_scores
        scatter = of_strong - bias_correction * (mixed + mixed.T) + bias_correction**2 * of_weak
        variances = scatter.diagonal()[:, None] + scatter.diagonal() - 2 * scatter
        leads = (scores - scores.diagonal()[:, None]) / variances.clamp(min=1e-12).sqrt()
        return 1 - (leads * math.pi / math.sqrt(3)).softmax(1).diagonal()

    return errors
