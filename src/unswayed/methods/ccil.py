"""CCIL (Mittal, Galesso and Brox, 2021), which the shape-texture paper calls Standard.

L = CE(z_new(X), y) + CE(z(P), y) + λ_t·[KD(X) + KD(P)]

X is a batch of the new task, whose softmax spans only the new classes. P is a batch of exemplars,
the new classes' included, in a forward pass of its own. It alone weighs new against old.
"""

from dataclasses import replace
from typing import ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import (
    Action,
    Batch,
    Batches,
    Classifier,
    Method,
    Output,
    Phase,
    Recipe,
    Task,
    Teacher,
)
from unswayed.core.losses import distillation
from unswayed.methods.parts.balance import balancing
from unswayed.methods.parts.exemplars import Exemplars


class Ccil(Method):
    class Config(Method.Config, Exemplars.Config):
        distillation: NonNegativeFloat = 20
        temperature: PositiveFloat = 2
        replay_batch_size: int | None = Field(None, ge=2)
        balance_epochs: NonNegativeInt = 0

    config: Config
    capturable = True
    unsuited: ClassVar = {"biased": "it separates new classes from old ones, and there are none"}

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.exemplars = Exemplars(config)

    def grow(self, task: Task) -> None:
        self.teacher = Teacher.of(self.classifier)
        super().grow(task)
        self.exemplars.grow(task)
        if self.config.balance_epochs:
            self.head_optimiser = self.recipe.optimiser_for(self.classifier, head_only=True)

    def phases(self, task: Task) -> list[Phase | Action]:
        choose, train = self.exemplars.choosing(task, self.classifier), super().phases(task)
        if self.teacher is None:  # nothing is replayed yet, so herding can wait for good features
            return [*train, choose]
        if not (self.config.balance_epochs and self.exemplars.rows.numel()):
            return [choose, *train]
        recipe = self.recipe.for_task(task.index).model_copy(
            update={"epochs": self.config.balance_epochs, "warmup_epochs": 0}
        )
        balanced = Batches(self.exemplars.examples(task), recipe.batch_size, recipe.epochs)
        rates = {self.head_optimiser: recipe.rate}
        balance = balancing(self, self.head_optimiser)
        return [choose, *train, Phase("balance", balanced, balance, rates, training=False)]

    def batches(self, task: Task) -> Batches:
        kept = self.exemplars.examples(task)
        replay = kept if self.teacher and len(kept) else None
        size = self.config.replay_batch_size
        return replace(super().batches(task), replay=replay, replay_size=size)

    def task_logits(self, logits: Tensor) -> Tensor:
        return logits[:, self.old_classes :]

    def loss(self, batch: Batch, output: Output) -> Tensor:
        loss = F.cross_entropy(self.task_logits(output.logits), batch.labels - self.old_classes)
        loss = loss + self.distil(batch.images, output.logits)
        if batch.replay is None:
            return loss
        replay = self.replay_view(batch.replay)
        logits = self.classifier(replay.images).logits
        return loss + F.cross_entropy(logits, replay.labels) + self.distil(replay.images, logits)

    def distil(self, images: Tensor, logits: Tensor) -> Tensor | float:
        """λ_t·KD, with λ_t = λ(C/m)^0.66. KD averages over the old classes, as λ presumes."""
        if self.teacher is None:
            return 0
        classes, temperature = logits.shape[1], self.config.temperature
        weight = self.config.distillation * (classes / (classes - self.old_classes)) ** 0.66
        divergence = distillation(logits, self.teacher(images).logits, temperature)
        return weight * temperature**2 / self.old_classes * divergence
