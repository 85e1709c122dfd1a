"""Model inversion (Yin et al., 2020): a generator that learns from a classifier, without data.

L = CE(z/1000, argmax z) + 1 − H(mean softmax z)/log K + 50·KL(BatchNorm) + 0.001·MSE(x, blur x)
"""

import math
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from unswayed.core import Classifier

TEMPERATURE = 1000
STATISTICS_WEIGHT = 50
ROUGHNESS_WEIGHT = 1e-3


def inversion_loss(classifier: Classifier, inputs: Tensor) -> Tensor:
    """How unlike its training data the normalised `inputs` look to a frozen `classifier`."""
    divergences: list[Tensor] = []

    def compare(layer: _BatchNorm, arguments: tuple[Tensor, ...]) -> None:
        divergences.append(statistics_divergence(layer, arguments[0]))

    with ExitStack() as hooks:
        for layer in batch_norms(classifier):
            hooks.enter_context(layer.register_forward_pre_hook(compare))
        logits = classifier.logits(classifier.backbone(inputs).float())
    return (
        F.cross_entropy(logits / TEMPERATURE, logits.argmax(1))
        + imbalance(logits)
        + STATISTICS_WEIGHT * torch.stack(divergences).mean()
        + ROUGHNESS_WEIGHT * roughness(inputs)
    )


def batch_norms(module: nn.Module) -> list[_BatchNorm]:
    """The layers that remember the mean and variance of their inputs."""
    return [m for m in module.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]


def statistics_divergence(layer: _BatchNorm, inputs: Tensor) -> Tensor:
    """KL(N(running) ‖ N(batch)), averaged over channels."""
    assert layer.running_mean is not None
    assert layer.running_var is not None
    others, inputs = (0, *range(2, inputs.dim())), inputs.float()
    mean = inputs.mean(others, keepdim=True)
    variance = (inputs - mean).square().mean(others) + 1e-8
    ratio = (layer.running_var + 1e-8) / variance
    shift = (layer.running_mean - mean.flatten()).square() / variance
    return (ratio + shift - 1 - ratio.log()).mean() / 2


def imbalance(logits: Tensor) -> Tensor:
    """0 when the batch covers the classes evenly, and 1 when it holds only one."""
    log_shares = F.log_softmax(logits, dim=1).logsumexp(0) - math.log(len(logits))
    return 1 + (log_shares.exp() * log_shares).sum() / math.log(max(logits.shape[1], 2))


def roughness(images: Tensor) -> Tensor:
    """The mean square of what a 5×5 Gaussian blur removes."""
    down, across = (_blur_matrix(side, images.device) for side in images.shape[2:])
    return F.mse_loss(images.float(), (down @ images @ across.T).float())


def _blur_matrix(side: int, device: torch.device) -> Tensor:
    """σ = √2, as in ABD's code, with reflected edges.

    A matrix, because the backward pass of reflected padding does not repeat to the bit on CUDA.
    """
    pixels, offsets = torch.arange(side, device=device), torch.arange(-2, 3, device=device)
    read = side - 1 - (side - 1 - (pixels[:, None] + offsets).abs()).abs()
    taps = F.softmax(-(offsets**2) / 4, dim=0)
    return ((read[..., None] == pixels) * taps[:, None]).sum(1)
