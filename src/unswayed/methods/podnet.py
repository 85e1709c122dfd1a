"""PODNet (Douillard, Cord, Ollion, Robert and Valle, 2020).

L = L_NCA + √(C/m)·[λ_s·mean‖POD(A) − POD(A_old)‖ + λ_f·mean(1 − cos(f, f_old))]

POD squares a block's maps A, sums them along each axis in turn, and normalises the result. The
head has ten proxies a class, which are refitted on the exemplars after each later task.
"""

import math
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Batch, Classifier, Optimiser, Output, Recipe
from unswayed.core.losses import drift, label_mask
from unswayed.errors import UnswayedError
from unswayed.methods.parts.exemplars import herd
from unswayed.methods.parts.rehearsal import Imprinting
from unswayed.networks.heads import ProxyHead
from unswayed.networks.taps import tapped

GRADIENT_LIMIT = 5
K_MEANS_ROUNDS = 20


class Podnet(Imprinting):
    class Config(Imprinting.Config):
        distillation: NonNegativeFloat = 3
        flat_distillation: NonNegativeFloat = 1
        balance_epochs: NonNegativeInt = 20
        balance_rate: PositiveFloat = 0.05
        brightness: float = Field(63 / 255, ge=0, le=1)

    config: Config
    capturable = True
    by_scale: ClassVar = {
        "smoke": {"exemplars": 2, "balance_epochs": 1},
        "small": {"brightness": 0},
    }
    head = "proxies"

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        shapes = classifier.backbone.shapes(classifier.inputs.size)[1:]
        self.channels = [shape[0] for shape in shapes if len(shape) == 3]
        if not self.channels:
            raise UnswayedError(
                "This method distils feature maps, and the backbone shows only vectors. Give it "
                "as an nn.Sequential of blocks, or choose another method."
            )

    def new_optimiser(self) -> Optimiser:
        optimiser = super().new_optimiser()
        optimiser.gradient_limit = GRADIENT_LIMIT
        return optimiser

    def augment(self, batch: Batch) -> Batch:
        images, spread = super().augment(batch).images, self.config.brightness
        gains = images.new_empty(len(images), 1, 1, 1).uniform_(1 - spread, 1 + spread)
        return batch._replace(images=(images * gains).clamp(max=1))

    def objective(self, batch: Batch, rehearsed: Batch | None = None) -> Tensor:
        if self.teacher is None:
            return super().objective(batch, rehearsed)
        teacher = self.teacher.classifier
        with tapped(self.classifier.backbone) as maps, tapped(teacher.backbone) as old_maps:
            loss = super().objective(batch, rehearsed)
        pairs = enumerate(zip(maps, old_maps, strict=True))
        distances = [self.distance(block, new.float(), old.float()) for block, (new, old) in pairs]
        return loss + self.growth * self.config.distillation * torch.stack(distances).mean()

    def loss(self, batch: Batch, output: Output) -> Tensor:
        loss = self.criterion(output.logits, batch.labels)
        if self.teacher is None:
            return loss
        flat = drift(output.features, self.teacher(batch.images).features)
        return loss + self.growth * self.config.flat_distillation * flat

    @property
    def growth(self) -> float:
        return math.sqrt(len(self.classifier.classes) / self.new_classes)

    def criterion(self, logits: Tensor, labels: Tensor) -> Tensor:
        """L_NCA as the authors coded it, where the margin cancels and there is no hinge."""
        own = label_mask(labels, logits.shape[1])
        shifted = logits - logits.amax(1, keepdim=True)
        return (shifted.masked_fill(own, 0).logsumexp(1) - (shifted * own).sum(1)).mean()

    def distance(self, block: int, maps: Tensor, old_maps: Tensor) -> Tensor:
        return (pooled(maps) - pooled(old_maps)).norm(dim=1).mean()

    def prototype(self, features: Tensor) -> Tensor:
        """The centres that k-means finds, starting from herded features."""
        features, count = features.double(), ProxyHead.PROXIES
        starts = herd(features, min(count, len(features)))
        centres = features[starts[torch.arange(count) % len(starts)]]
        for _ in range(K_MEANS_ROUNDS):
            members = label_mask(torch.cdist(features, centres).argmin(1), count).double().T
            sizes = members.sum(1, keepdim=True)
            centres = torch.where(sizes > 0, members @ features / sizes, centres)
        return centres


def pooled(maps: Tensor) -> Tensor:
    squares = maps * maps
    return F.normalize(torch.cat([squares.sum(2), squares.sum(3)], dim=2).flatten(1))
