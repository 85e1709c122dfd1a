"""Copying a batch's small tensors from the CPU to the device."""

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting for the device, where that is safe.

    CUDA stages pageable memory before it returns. MPS reads it later, when a short-lived tensor
    may be gone (pytorch/pytorch#139550).
    """
    return tensor.to(device, non_blocking=device.type == "cuda")
