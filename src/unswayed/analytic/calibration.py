"""Two corrections that are fitted to out-of-fold scores: for class sizes, and for confidence."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

EXTREME = 1e4
SLOPE_PENALTY = 0.05


def fit_size_offsets(scores: Tensor, labels: Tensor, sizes: Tensor) -> Tensor:
    """Logit adjustment: β/√size for each class, with β of the least class-balanced log loss.

    New images of a small class fall short of its direction, which was fitted to a few others.
    """
    present, labels, counts = labels.unique(return_inverse=True, return_counts=True)
    rarity = sizes.double().clamp(min=1) ** -0.5
    if len(rarity[present].unique()) < 2:
        return torch.zeros(len(sizes))
    rarity = rarity.clamp(rarity[present].min(), rarity[present].max()) - rarity[present].mean()
    scores = scores[:, present].double()
    spread = scores.std().clamp(min=1e-12)
    weights = 1 / (len(present) * counts[labels].double())
    effective = float(1 / weights.square().sum())
    fitted = torch.zeros(2, dtype=torch.double, requires_grad=True)
    search = torch.optim.LBFGS([fitted], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        search.zero_grad()
        log_scale, slope = fitted
        logits = (scores / spread + slope * rarity[present]) * log_scale.exp()
        each = F.cross_entropy(
            logits, labels, reduction="none", label_smoothing=1 / (effective + 1)
        )
        total = each @ weights + SLOPE_PENALTY * slope**2 / effective
        total.backward()
        return total

    search.step(loss)
    return (fitted[1].detach() * spread * rarity).float()


def fit_temperature(logits: Tensor, hits: Tensor, weights: Tensor) -> float:
    """Temperature scaling (Guo et al., 2017), so that mean confidence equals accuracy.

    Half a hit and half a miss are added, so that a faultless sample does not claim certainty.
    """
    weights = weights / weights.sum()
    accuracy = (float(weights @ hits.to(weights)) * len(hits) + 0.5) / (len(hits) + 1)
    low, high = 1 / EXTREME, EXTREME
    while high > 1.0001 * low:
        middle = math.sqrt(low * high)
        too_sure = (logits / middle).softmax(1).amax(1) @ weights > accuracy
        low, high = (middle, high) if too_sure else (low, middle)
    return high
