"""Estimates of each block's Lipschitz constant from its maps (Shang, Duan, Zong and Yan, 2021)."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Classifier
from unswayed.networks.taps import tapped

POWER_ITERATIONS = 10
EPSILON = 1e-7


def lipschitz_estimates(classifier: Classifier, images: Tensor) -> Tensor:
    """λ for each image (rows) and each pair of consecutive maps (columns)."""
    maps = pre_relu_maps(classifier, images)
    with torch.autocast(images.device.type, enabled=False):
        matrices = [transmission(before.float(), after.float()) for before, after in pairwise(maps)]
        return torch.stack([largest_singular_value(matrix) for matrix in matrices], dim=1)


def pre_relu_maps(classifier: Classifier, images: Tensor) -> list[Tensor]:
    """The normalised input, then each block's feature map."""
    inputs = classifier.normalise(images)
    with tapped(classifier.backbone) as maps:
        classifier.backbone(inputs)
    return [inputs, *maps]


def transmission(before: Tensor, after: Tensor) -> Tensor:
    """M = ABᵀ/HW, with B pooled to A's channels, both of unit length per pixel, A pooled to H×W."""
    height, width = after.shape[2:]
    after = F.normalize(_pooled(after, 1, before.shape[1]), eps=EPSILON)
    before = _pooled(_pooled(F.normalize(before, eps=EPSILON), 2, height), 3, width)
    return before.flatten(2) @ after.flatten(2).mT / (height * width)


def largest_singular_value(matrices: Tensor) -> Tensor:
    """By power iteration on MMᵀ. Only the last iteration carries gradient."""
    squares = matrices @ matrices.mT
    with torch.no_grad():
        vectors = torch.rand_like(squares[:, :, :1])
        for _ in range(POWER_ITERATIONS - 1):
            vectors = F.normalize(squares @ vectors)
    return (squares @ vectors).norm(dim=(1, 2)).clamp(min=EPSILON**2).sqrt()


def _pooled(maps: Tensor, dim: int, length: int) -> Tensor:
    """Adaptive average pooling as a product, whose gradient repeats to the bit on CUDA too."""
    if maps.shape[dim] == length:
        return maps
    weights = F.adaptive_avg_pool1d(torch.eye(maps.shape[dim], device=maps.device), length)
    return (maps.movedim(dim, -1) @ weights).movedim(-1, dim)
