"""iCaRL (Rebuffi, Kolesnikov, Sperl and Lampert, 2017).

L = Σ_c BCE(sigmoid(z_c), t_c), where t is the previous model's sigmoid for every old class and
one-hot for the new ones. It predicts the class whose exemplars' mean feature is nearest.

The authors average over all 100 outputs, future classes included. Summing needs no such total,
and their rate of 2 and weight decay of 1e-5 become 0.02 and 1e-3.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Batch, Output, Task
from unswayed.core.losses import label_mask
from unswayed.methods.parts.rehearsal import Rehearsal
from unswayed.networks.heads import LinearHead


class Icarl(Rehearsal):
    class Config(Rehearsal.Config):
        nearest_mean: bool = True

    capturable = True
    head = "linear"

    def grow(self, task: Task) -> None:
        super().grow(task)
        # New outputs start near their class's share: from ½, they would all jolt the features.
        assert isinstance(self.classifier.head, LinearHead)
        self.classifier.head.bias.detach()[self.old_classes :] = -math.log(len(task.classes))

    def loss(self, batch: Batch, output: Output) -> Tensor:
        targets = label_mask(batch.labels, output.logits.shape[1]).float()
        if self.teacher:
            old = self.teacher(batch.images).logits.sigmoid()
            targets = torch.cat([old, targets[:, self.old_classes :]], dim=1)
        total = F.binary_cross_entropy_with_logits(output.logits, targets, reduction="sum")
        return total / len(targets)
