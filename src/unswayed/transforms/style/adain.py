"""Adaptive instance normalisation. On pixels, rather than features, it is plain colour transfer."""

import torch
from torch import Tensor

VARIANCE_FLOOR = 1e-5


def channel_statistics(features: Tensor) -> tuple[Tensor, Tensor]:
    """The spatial mean and unbiased deviation of each channel, as float32 N×C×1×1."""
    # Two plain reductions: on a CPU they are several times faster than `torch.var_mean`.
    mean = features.mean((2, 3), keepdim=True, dtype=torch.float32)
    squares = (features - mean).square().sum((2, 3), keepdim=True)
    variance = squares / (features.shape[2] * features.shape[3] - 1)
    return mean, (variance + VARIANCE_FLOOR).sqrt()


def adain(content: Tensor, style: Tensor, strength: float = 1.0) -> Tensor:
    """`content`, moved `strength` of the way to the channel statistics of `style`."""
    content_mean, content_deviation = channel_statistics(content)
    style_mean, style_deviation = channel_statistics(style)
    gain = style_deviation / content_deviation
    shift = style_mean - gain * content_mean
    return torch.addcmul(strength * shift, content, 1 + strength * (gain - 1))
