"""Giving each image a bias value, so that most of a class has the same one."""

import math

import torch
from torch import Tensor

STREAM_SEED = 777
"""The authors' seed. Every run gets the same stream, whatever its own seed."""


def alignment(values: Tensor, value_count: int) -> Tensor:
    """`Bias.aligned`, where each class goes with one of `values`."""
    return values[:, None] == torch.arange(value_count)


def plant_bias(
    labels: Tensor,
    aligned: Tensor,
    share: float,
    value_count: int,
    generator: torch.Generator,
    chunked: bool = False,
) -> Tensor:
    """A bias value for each label. Of a class's n images, ⌊share·n⌋ get its aligned value.

    The other values, in random order, share the rest to within one image (Nam et al., 2020). If
    `chunked`, their shares are rounded up, so the last can get fewer or none (Bahng et al., 2020).
    """
    values = aligned[labels]
    for label, own in enumerate(aligned.tolist()):
        members = (labels == label).nonzero().flatten()
        members = members[torch.randperm(len(members), generator=generator)]
        conflicting = members[math.floor(share * len(members) + 1e-9) :]
        others = (own + 1 + torch.randperm(value_count - 1, generator=generator)) % value_count
        places = math.ceil(len(conflicting) / len(others)) * len(others)
        spread = max(1, places if chunked else len(conflicting))
        values[conflicting] = others[torch.arange(len(conflicting)) * len(others) // spread]
    return values
