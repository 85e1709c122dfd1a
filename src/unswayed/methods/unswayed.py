"""This project's own method, for both kinds of stream. It needs no bias labels.

L = CE(z + log π + log p, y) + α·(1 − cos(f, f_old))

What can be had cheaply is added to the logits in training, so the network gains nothing by
learning it (Clark et al., 2019; Menon et al., 2021). π is each class's share of a batch, and p is
the guess of a probe that sees only colour and texture. Where `parts.shortcut` finds that guess to
be a shortcut, images that contradict it are drawn more often, and images trade colours.
"""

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
from unswayed.methods.parts.exemplars import Exemplars
from unswayed.methods.parts.rehearsal import drift
from unswayed.methods.parts.shortcut import Shortcut, Verdict
from unswayed.networks.heads import CosineHead
from unswayed.transforms.recolour import recoloured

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
}
COSINE_SCALE = 12


class Unswayed(Method):
    class Config(Method.Config, Exemplars.Config):
        selection: Literal["random", "herding"] = "herding"
        distillation: NonNegativeFloat = 2
        balance: NonNegativeFloat = 1.4
        probe: bool = True
        correction: NonNegativeFloat = 1
        resampling: float = Field(0.5, ge=0, le=1)
        recolouring: float = Field(0.7, ge=0, le=1)
        so: float = 1

    config: Config
    capturable = True
    shares: Tensor
    """log π."""

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.exemplars, self.shortcut = Exemplars(config), Shortcut()
        if isinstance(classifier.head, CosineHead) and not classifier.classes:
            classifier.head.scale.requires_grad_(False).fill_(COSINE_SCALE)

    @classmethod
    def training_defaults(cls, scale: str, pretrained: bool) -> dict[str, object]:
        length = {"epochs": 15, "later_epochs": 8} if scale == "small" else {}
        return {"perturb": 0.5} | ({} if pretrained else FROM_SCRATCH | length)

    def grow(self, task: Task) -> None:
        self.teacher = Teacher(self.classifier) if self.classifier.classes else None
        super().grow(task)
        self.exemplars.grow(task)
        self.shortcut.grow(task)
        self.register_buffer("shares", torch.zeros(len(task.classes)))

    def phases(self, task: Task) -> list[Phase | Action]:
        (train,), verdict = super().phases(task), self.shortcut.verdict
        assert isinstance(train, Phase)
        phases: list[Phase | Action] = [Action("probe", partial(self.prepare, task))]
        if verdict is not Verdict.HARMLESS:
            weights = self.shortcut.weights(task.train, self.config.resampling)
            batches = replace(train.batches, weights=weights)
            phases.append(Phase("debias", batches, self.recolouring_step, train.rates))
        if verdict in (Verdict.SUSPECTED, Verdict.NEEDED):
            judge = partial(self.shortcut.judge, task.train, self.classifier)
            phases.append(Action("judge", judge))
        if verdict in (Verdict.HARMLESS, Verdict.NEEDED):
            phases.append(train)
        return [*phases, self.exemplars.choosing(task, self.classifier)]

    def batches(self, task: Task) -> Batches:
        batches, kept = super().batches(task), self.exemplars.examples(task)
        size = max(1, min(batches.size, len(task.train)) // 2)
        return replace(batches, replay=kept if len(kept) else None, replay_size=size)

    def prepare(self, task: Task) -> None:
        """Find π and p."""
        batches, classes = self.batches(task), len(task.classes)
        shares = task.train.labels.bincount(minlength=classes) / len(task.train)
        if batches.replay is not None:
            shares += batches.replay.labels.bincount(minlength=classes) / len(batches.replay) / 2
        self.shares.copy_(shares.clamp(min=1e-9).log())
        if self.config.probe:
            self.shortcut.examine(task.train)

    def recolouring_step(self, batch: Batch, step: Step) -> None:
        """Batches are shuffled, so their first rows are a random share."""
        images, count = batch.images / 255, round(self.config.recolouring * len(batch.labels))
        images[:count] = recoloured(images[:count], images.roll(1, dims=0)[:count])
        self.step(batch._replace(images=(255 * images).round().byte()), step)

    def step(self, batch: Batch, step: Step) -> None:
        step.descend(self.optimiser, self.objective(batch, batch.replay))

    def loss(self, batch: Batch, output: Output) -> Tensor:
        assert batch.positions is not None
        config = self.config
        # Resampling has already cancelled its share of p.
        guesses = (
            config.correction * (1 - config.resampling) * self.shortcut.offsets(batch.positions)
        )
        guesses[: round(config.recolouring * len(guesses))] *= config.so
        guesses = F.pad(guesses, (0, 0, 0, len(batch.labels) - len(guesses)))
        loss = F.cross_entropy(output.logits + config.balance * self.shares + guesses, batch.labels)
        if self.teacher is None:
            return loss
        old = self.teacher(batch.images).features
        return loss + config.distillation * drift(output.features, old)
