"""Refitting the head alone on the exemplars, where no class outnumbers another."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Batch, Method, Optimiser, Step


def balancing(
    method: Method,
    optimiser: Optimiser,
    criterion: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
) -> Callable[[Batch, Step], None]:
    """The step function, for an `optimiser` of the head."""

    def balance(batch: Batch, step: Step) -> None:
        with torch.no_grad():
            features = method.classifier(method.augment(batch).images).features
        step.descend(optimiser, criterion(method.classifier.logits(features), batch.labels))

    return balance
