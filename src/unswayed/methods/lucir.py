"""LUCIR (Hou, Pan, Loy, Wang and Lin, 2019).

L = CE + λ√(C_old/m)·mean(1 − cos(f, f_old)) + mean max(0, margin − cos_y + cos_k)

The last mean covers the exemplars in the batch and, for each, its K nearest new classes.
"""

import math

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Batch, Output, ranks
from unswayed.core.losses import drift, label_mask
from unswayed.methods.parts.rehearsal import Imprinting


class Lucir(Imprinting):
    class Config(Imprinting.Config):
        distillation: NonNegativeFloat = 5
        margin: NonNegativeFloat = 0.5
        negatives: PositiveInt = 2

    config: Config
    capturable = True
    head = "cosine"

    def loss(self, batch: Batch, output: Output) -> Tensor:
        loss = super().loss(batch, output)
        if self.teacher is None:
            return loss
        weight = self.config.distillation * math.sqrt(self.old_classes / self.new_classes)
        old = self.teacher(batch.images).features
        return loss + weight * drift(output.features, old) + self.ranking(output, batch.labels)

    def ranking(self, output: Output, labels: Tensor) -> Tensor:
        """The margin term, on cosines before the head scales them."""
        with torch.autocast(labels.device.type, enabled=False):
            rows = F.normalize(self.classifier.head.weight)
            cosines = F.linear(F.normalize(output.features), rows)
        own = (cosines * label_mask(labels, len(rows))).sum(1, keepdim=True)
        new = cosines[:, self.old_classes :]
        nearest = new.detach().topk(min(self.config.negatives, new.shape[1])).indices
        pairs = label_mask(nearest, new.shape[1]).any(1) & (labels < self.old_classes)[:, None]
        hinges = F.relu(self.config.margin - own + new) * pairs
        return hinges.sum() * ranks.count() / ranks.all_reduce(pairs.sum()).clamp(min=1)
