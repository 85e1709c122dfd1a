"""Finding the photos that show the same object, so that a split can keep them on one side."""

import numpy as np
import torch
from torch import Tensor

from unswayed.data.signatures import SIGNATURE_SIZE, signature

__all__ = ["SIGNATURE_SIZE", "find_objects", "signature"]


def find_objects(
    labels: Tensor,
    signatures: Tensor | None,
    embeddings: Tensor | None = None,
    ids: Tensor | None = None,
) -> Tensor:
    """Each row's object, numbered from 0 in order of first row."""
    keys = np.stack([np.zeros(len(labels), np.int64), np.arange(len(labels))], 1)
    if ids is not None:
        given = ids.numpy() != 0
        keys[given, 0], keys[given, 1] = ids.numpy()[given], 0
    _, first, found = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return torch.from_numpy(first.argsort().argsort()[found.ravel()])
