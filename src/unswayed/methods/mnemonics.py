"""Mnemonics (Liu, Su, Liu, Schiele and Sun, 2020): LUCIR whose exemplars are learned.

min over E of CE(w_K(E); D), where w_{k+1} = w_k − α·∇CE(w_k; E)

New exemplars E start from herding, and D is the task's real data. Old exemplars have no real data
left, so they are split in two, and each half is the other's D.

This is a reconstruction: the released code has no bi-level step. The temporary model w is the
head, on the frozen backbone. Each step moves one batch of exemplars, and the rest take part through
their latest features.
"""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from unswayed.core import Action, Batch, Batches, Classifier, Optimiser, Phase, Recipe, Step, Task
from unswayed.core.losses import label_mask
from unswayed.data.examples import Examples
from unswayed.methods.lucir import Lucir
from unswayed.methods.parts.exemplars import NONE, features_of
from unswayed.methods.parts.pixels import PixelDescent

HALVINGS = 5
"""The pixels' rate halves after each fifth of their epochs."""


class Mnemonics(Lucir):
    class Config(Lucir.Config):
        exemplar_epochs: PositiveInt = 50
        exemplar_rate: PositiveFloat = 0.1
        inner_steps: PositiveInt = 50
        inner_rate: PositiveFloat = 0.01
        adjust_epochs: NonNegativeInt = 50

    config: Config
    capturable = True
    by_scale: ClassVar = {
        "smoke": {"exemplars": 2, "exemplar_epochs": 2, "adjust_epochs": 1, "inner_steps": 2},
        "small": {
            "exemplar_epochs": 10,
            "exemplar_rate": 0.5,
            "adjust_epochs": 2,
            "inner_steps": 10,
            "inner_rate": 0.05,
        },
    }
    features: Tensor

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.pixels = nn.Parameter(torch.empty(0, 3, *classifier.inputs.size))
        """Floats from 0 to 255: an image for each entry of `exemplars.rows`."""

    def grow(self, task: Task) -> None:
        before = self.pixels.detach().unflatten(0, self.exemplars.rows.shape)
        super().grow(task)
        classes, each = self.exemplars.rows.shape
        pixels = before.new_zeros(classes, each, *before.shape[2:])
        pixels[: len(before), : before.shape[1]] = before[:, :each]
        self.pixels = nn.Parameter(pixels.flatten(0, 1))
        self.pixel_optimiser = PixelDescent(self.pixels, self.config.exemplar_rate)
        self.register_buffer("features", torch.zeros(classes * each, self.classifier.head.width))
        self.real_images = len(task.train)

    def slots(self) -> Tensor:
        """Where each of `exemplars.examples` stands in `pixels`, and then the unused places."""
        return (self.exemplars.rows.flatten() == NONE).long().argsort(stable=True)

    def memory(self, task: Task) -> Examples:
        labels = super().memory(task).labels
        return Examples.of(self.pixels.detach()[self.slots()[: len(labels)]].cpu(), labels)

    def step(self, batch: Batch, step: Step) -> None:
        """LUCIR's step, with each exemplar's learned pixels in place of its first ones."""
        assert batch.positions is not None
        place = batch.positions - self.real_images
        learned = self.pixels.detach()[self.slots()[place.clamp(min=0)]]
        images = torch.where(place.view(-1, 1, 1, 1) >= 0, learned, batch.images)
        super().step(batch._replace(images=images), step)

    def closing(self, task: Task) -> list[Phase | Action]:
        config, size, kept = self.config, self.recipe.batch_size, self.exemplars.examples(task)
        old = int((kept.labels < self.old_classes).sum())
        phases: list[Phase | Action] = [Action("copy exemplars", partial(self.start, task, old))]
        if len(task.classes) > self.old_classes:
            batches = Batches(kept[old:], size, config.exemplar_epochs, replay=task.train)
            phases.append(self.tuning("learn exemplars", batches, partial(self.learn, old)))
        if old and config.adjust_epochs:
            batches = Batches(kept[:old], size, config.adjust_epochs)
            phases.append(self.tuning("adjust exemplars", batches, self.adjust))
        return [*phases, *super().closing(task)]

    def tuning(self, name: str, batches: Batches, step: Callable[[Batch, Step], None]) -> Phase:
        def rate(epoch: float) -> float:
            return self.config.exemplar_rate / 2 ** (HALVINGS * int(epoch) // batches.epochs)

        rates: dict[Optimiser, Callable[[float], float]] = {self.pixel_optimiser: rate}
        return Phase(name, batches, step, rates, training=False, shared=False)

    @torch.no_grad()
    def start(self, task: Task, old: int) -> None:
        kept = self.exemplars.examples(task)
        slots = self.slots()[: len(kept)]
        if len(kept) > old:
            self.pixels[slots[old:]] = kept[old:].images().to(self.pixels)
        self.features[slots] = features_of(self.memory(task), self.classifier).to(self.device)

    def learn(self, old: int, batch: Batch, step: Step) -> None:
        """The new exemplars teach the new classes, and real images examine."""
        assert batch.positions is not None
        assert batch.replay is not None
        with torch.no_grad():
            real = self.classifier(self.augment(batch.replay).images).features
        new = slice(self.old_classes, None)
        answers = label_mask(batch.replay.labels, len(self.classifier.classes))[:, new]
        features = self.refreshed(batch, batch.positions + old)
        loss = self.outer_loss(new, features, self.targets()[:, new], real, answers)
        step.descend(self.pixel_optimiser, loss)

    def adjust(self, batch: Batch, step: Step) -> None:
        """Old exemplars of even rank teach and those of odd rank examine, then the reverse."""
        assert batch.positions is not None
        features, old = self.refreshed(batch, batch.positions), slice(self.old_classes)
        ranks = torch.arange(len(features), device=self.device) % self.exemplars.rows.shape[1]
        even, odd = (self.targets()[:, old] & (ranks % 2 == half)[:, None] for half in (0, 1))
        outer_loss = partial(self.outer_loss, old, features, examined=features.detach())
        loss = outer_loss(even, answers=odd) + outer_loss(odd, answers=even)
        step.descend(self.pixel_optimiser, loss)

    def targets(self) -> Tensor:
        """The one-hot label of each place in `pixels`, all false where it is unused."""
        rows = self.exemplars.rows
        labels = torch.arange(rows.numel(), device=rows.device) // rows.shape[1]
        return label_mask(labels, len(rows)) & (rows != NONE).reshape(-1, 1)

    def refreshed(self, batch: Batch, positions: Tensor) -> Tensor:
        """All exemplars' features, with the batch's computed anew and differentiable."""
        slots = self.slots()[positions]
        fresh = self.classifier(self._cropped(self.pixels[slots])).features
        self.features.index_copy_(0, slots, fresh.detach())
        return self.features.index_copy(0, slots, fresh)

    def outer_loss(
        self, classes: slice, taught: Tensor, targets: Tensor, examined: Tensor, answers: Tensor
    ) -> Tensor:
        """The loss on `examined` of the head's rows for `classes`, once trained on `taught`."""
        head = self.classifier.head

        def loss(weight: Tensor, features: Tensor, labels: Tensor) -> Tensor:
            logits = functional_call(head, {"weight": weight}, features)
            return -(F.log_softmax(logits, 1) * labels).sum() / labels.sum().clamp(min=1)

        weight = head.weight[classes].detach().requires_grad_()
        with torch.autocast(self.device.type, enabled=False):
            for _ in range(self.config.inner_steps):
                inner = loss(weight, taught, targets)
                (gradient,) = torch.autograd.grad(inner, weight, create_graph=True)
                weight = weight - self.config.inner_rate * gradient
            return loss(weight, examined, answers)
