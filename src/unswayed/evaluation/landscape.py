"""The loss along random directions in weight space (Li, Xu, Taylor, Studer and Goldstein, 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed import seeds
from unswayed.data.examples import Examples
from unswayed.evaluation.predictor import Predictor


def direction(weight: Tensor, generator: torch.Generator) -> Tensor:
    """Gaussian, with each filter or row as long as the weight's. Biases and scales stay put."""
    if weight.dim() < 2:
        return torch.zeros_like(weight)
    noise = torch.randn(weight.shape, generator=generator).to(weight.device).flatten(1)
    return (F.normalize(noise) * weight.flatten(1).norm(dim=1, keepdim=True)).view(weight.shape)


@torch.no_grad()
def losses_along(
    module: nn.Module,
    predictor: Predictor,
    examples: Examples,
    distances: Sequence[float],
    seed: int,
) -> list[float]:
    """Cross-entropy at θ + a·d for each distance a, where θ is `module`'s and d is from `seed`."""
    weights = list(module.parameters())
    origins = [weight.clone() for weight in weights]
    generator = seeds.generator("landscape", seed)
    directions = [direction(weight, generator) for weight in weights]
    losses = []
    try:
        for distance in distances:
            for weight, origin, towards in zip(weights, origins, directions, strict=True):
                weight.copy_(origin + distance * towards)
            logits = torch.cat([s.cpu() for s in predictor.scores(predictor.batches(examples))])
            losses.append(float(F.cross_entropy(logits, examples.labels)))
    finally:
        torch._foreach_copy_([*weights], origins)
    return losses
