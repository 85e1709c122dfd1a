"""This project's own method, for both kinds of stream. It needs no bias labels.

L = CE(z + log π + κ·log p, y) + α·(1 − cos(f, f_old))

What can be had cheaply is added to the logits in training, so the network gains nothing by
learning it (Clark et al., 2019; Menon et al., 2021). π is each class's share of a batch, and p is
the guess of a probe that sees only colour and texture. Where `parts.shortcut` finds that guess to
be a shortcut, images that contradict it are drawn more often, and images trade colours.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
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
    Step,
    Task,
    Teacher,
)
from unswayed.core.losses import drift
from unswayed.methods.parts.exemplars import Exemplars
from unswayed.methods.parts.shortcut import Shortcut
from unswayed.networks.heads import CosineHead
from unswayed.storage import Json
from unswayed.transforms.recolour import palette_transfer

PERTURBED = 0.5
FROM_SCRATCH = {
    "optimiser": "muon",
    "batch_size": 64,
    "learning_rate": 0.03,
    "later_learning_rate": 0.015,
    "head_rate_factor": 1,
    "weight_decay": 0,
    "schedule": "linear",
    "warmup_epochs": 0.4,
    "crop_padding": 2,
    "perturb": PERTURBED,
}
COSINE_SCALE = 12


class Unswayed(Method):
    class Config(Method.Config, Exemplars.Config):
        selection: Literal["random", "herding"] = "herding"
        distillation: NonNegativeFloat = 6
        balance: bool = True
        probe: bool = True
        correction: NonNegativeFloat = 0.3
        resampling: float = Field(0.5, ge=0, le=1)
        recolouring: float = Field(0.8, ge=0, le=1)

    config: Config
    shares: Tensor
    """log π."""

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.exemplars, self.shortcut = Exemplars(config), Shortcut()
        if isinstance(classifier.head, CosineHead) and not classifier.classes:
            classifier.head.scale.requires_grad_(False).fill_(COSINE_SCALE)

    @classmethod
    def defaults(cls, scale: str, pretrained: bool) -> Json:
        if pretrained:  # its few steps, at the benchmark's low rate, need little holding back
            return {"training": {"perturb": PERTURBED}, "method": {"distillation": 1}}
        length = {"epochs": 15, "later_epochs": 8} if scale == "small" else {}
        return {"training": FROM_SCRATCH | length}

    def grow(self, task: Task) -> None:
        self.teacher = Teacher.of(self.classifier)
        super().grow(task)
        self.exemplars.grow(task)
        self.shortcut.grow(task)
        self.register_buffer("shares", torch.zeros(len(task.classes)))

    def phases(self, task: Task) -> list[Phase | Action]:
        """A trial is the first third of the schedule. If it fails, the schedule starts again."""
        epochs = self.recipe.for_task(task.index).epochs
        stages: list[Phase | Action] = [self.stage(task, 0, epochs)]
        if self.shortcut.on_trial:
            third = math.ceil(epochs / 3)
            resumed = min(third, epochs - 1) if self.shortcut.debiasing else 0
            judge = Action("judge", partial(self.shortcut.judge, task.train, self.classifier))
            stages = [self.stage(task, 0, third), judge, self.stage(task, resumed, epochs)]
        probe = Action("probe", partial(self.prepare, task))
        return [probe, *stages, self.exemplars.choosing(task, self.classifier)]

    def stage(self, task: Task, start: int, end: int) -> Phase:
        """The epochs from `start` to `end`, as the verdict stands."""
        recipe, batches = self.recipe.for_task(task.index), self.batches(task)
        batches = replace(batches, epochs=end - start)
        rates = {self.optimiser: lambda epoch: recipe.rate(start + epoch)}
        if not self.shortcut.debiasing:
            return Phase("train", batches, self.step, rates)
        weights = self.shortcut.weights(task.train, self.config.resampling)
        return Phase("debias", replace(batches, weights=weights), self.recolouring_step, rates)

    def batches(self, task: Task) -> Batches:
        batches, kept = super().batches(task), self.exemplars.examples(task)
        size = max(1, min(batches.size, len(task.train)) // 2)
        return replace(batches, replay=kept if len(kept) else None, replay_size=size)

    def prepare(self, task: Task) -> None:
        """Find π and p."""
        classes, kept = len(task.classes), self.exemplars.examples(task)
        shares = task.train.labels.bincount(minlength=classes) / len(task.train)
        shares += kept.labels.bincount(minlength=classes) / max(1, 2 * len(kept))
        if self.config.balance:
            self.shares.copy_(shares.clamp(min=1e-9).log())
        if self.config.probe:
            self.shortcut.examine(task.train)

    def recolouring_step(self, batch: Batch, step: Step) -> None:
        """Batches are shuffled, so their first rows are a random share."""
        images, count = batch.images / 255, round(self.config.recolouring * len(batch.labels))
        images[:count] = palette_transfer(images[:count], images.roll(1, dims=0)[:count])
        self.step(batch._replace(images=(255 * images).round().byte()), step)

    def step(self, batch: Batch, step: Step) -> None:
        step.descend(self.optimiser, self.objective(batch, batch.replay))

    def loss(self, batch: Batch, output: Output) -> Tensor:
        assert batch.positions is not None
        config = self.config
        guesses = self.shortcut.offsets(batch.positions).repeat(2 if self.debiasing else 1, 1)
        guesses = F.pad(guesses, (0, 0, 0, len(batch.labels) - len(guesses)))  # exemplars have none
        logits = output.logits + self.shares + config.correction * guesses
        loss = F.cross_entropy(logits, batch.labels)
        if self.teacher is None:
            return loss
        old = self.teacher(batch.images).features
        return loss + config.distillation * drift(output.features, old)
