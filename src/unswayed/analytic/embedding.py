"""An image's embedding, whatever batch it arrives in."""

import math

import torch
from torch import Tensor

from unswayed.core import Classifier
from unswayed.core.hardware import images_at_once
from unswayed.errors import UnswayedError


@torch.no_grad()
def embed(classifier: Classifier, images: Tensor, most: int) -> Tensor:
    """In float16. Kernels may round differently at each batch size, so a short one is filled up."""
    size = min(most, images_at_once(images.device, classifier.inputs.size))
    rows = torch.arange(math.ceil(len(images) / size) * size, device=images.device) % len(images)
    parts = [classifier.backbone(classifier.normalise(images[some])) for some in rows.split(size)]
    embeddings = torch.cat(parts)[: len(images)].half()
    if not embeddings.isfinite().all():
        raise UnswayedError("The backbone's features are NaN or beyond 65,504. Choose another.")
    return embeddings
