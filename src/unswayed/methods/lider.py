"""LiDER (Bonicelli, Boschini, Porrello, Spampinato and Calderara, 2022), on DER++.

L = DER++'s loss + a·mean λ_k + b·mean|λ_k − c_k|, each term on its own draw from the reservoir.

λ_k estimates block k's Lipschitz constant. Its budget c_k is its mean before any training.
"""

from functools import partial

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from unswayed.core import Action, Batch, Batches, Classifier, Phase, Recipe, Step, Task, ranks
from unswayed.errors import UnswayedError
from unswayed.methods.derpp import DerPlusPlus
from unswayed.methods.parts.lipschitz import lipschitz_estimates


class Lider(DerPlusPlus):
    class Config(DerPlusPlus.Config):
        alpha: NonNegativeFloat = 0.3
        beta: NonNegativeFloat = 0.3
        size_weight: NonNegativeFloat = 0.3
        budget_weight: NonNegativeFloat = 0.5

    config: Config
    capturable = True
    budget: Tensor

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        _, *shapes = classifier.backbone.shapes(classifier.inputs.size)
        maps = [shape for shape in shapes if len(shape) == 3]
        if not maps:
            raise UnswayedError(
                "LiDER compares feature maps, and this backbone shows only vectors. Give one that "
                "ends before its pooling, or an nn.Sequential of its blocks, or use derpp."
            )
        self.register_buffer("budget", torch.zeros(len(maps)))

    def phases(self, task: Task) -> list[Phase | Action]:
        if task.index:
            return super().phases(task)
        batches = Batches(task.train, self.recipe.batch_size, epochs=1, whole=True)
        measure = partial(self.measure_budget, share=1 / len(batches))
        return [Phase("budget", batches, measure, training=False), *super().phases(task)]

    @torch.no_grad()
    def measure_budget(self, batch: Batch, step: Step, share: float) -> None:
        estimates = lipschitz_estimates(self.classifier, self.augment(batch).images)
        self.budget += share * ranks.joined(estimates).mean(0)

    def replay_loss(self, stored: Batch, logits: Tensor) -> Tensor:
        loss = super().replay_loss(stored, logits)
        for weight, aim in ((self.config.size_weight, 0), (self.config.budget_weight, self.budget)):
            if weight:
                estimates = lipschitz_estimates(self.classifier, self.another_draw(stored).images)
                loss = loss + weight * (estimates - aim).abs().mean()
        return loss
