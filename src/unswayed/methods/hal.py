"""Hindsight anchor learning (Chaudhry, Gordo, Dokania, Torr and Lopez-Paz, 2021).

L = CE(current ∪ replay) + λ·mean(f_θ(e) − f_θ̃(e))², over the anchors e of earlier tasks. θ̃ is
where a step on CE alone would lead, held constant.

After each task, one anchor for each of its classes descends CE(e; θ) − CE(e; θ_M) + γ‖φ(e) − φ̄‖².
θ_M is θ tuned on the memory, a guess at later forgetting, and φ̄ is the task's mean feature.
"""

import copy
from functools import partial
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from unswayed.core import (
    Action,
    Batch,
    Batches,
    Classifier,
    Method,
    Phase,
    Recipe,
    Step,
    Task,
    Teacher,
    ranks,
)
from unswayed.core.memory import Ring
from unswayed.methods.parts.gradients import Tangent, gradients_of, restored, weights_of
from unswayed.methods.parts.recording import outputs_of


class Hal(Method):
    class Config(Method.Config):
        buffer: PositiveInt = 200
        strength: NonNegativeFloat = 0.1
        feature_decay: float = Field(0.5, ge=0, lt=1)
        gamma: NonNegativeFloat = 0.1
        anchor_steps: PositiveInt = 100
        anchor_rate: PositiveFloat = 0.1

    config: Config
    capturable = True
    by_scale: ClassVar = {"smoke": {"anchor_steps": 3}}
    anchors: Tensor
    mean_features: Tensor

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.memory = Ring(config.buffer, classifier.inputs.size)
        self.register_buffer("anchors", torch.empty(0, 3, *classifier.inputs.size))

    def grow(self, task: Task) -> None:
        super().grow(task)
        self.memory.grow(task)
        self.hindsight = Teacher(self.classifier)
        self.old_anchors = len(self.anchors)
        noise = torch.rand(len(task.train.labels.unique()), *self.anchors.shape[1:])
        self.anchors = torch.cat([self.anchors, noise.to(self.anchors.device)])
        self.register_buffer("mean_features", torch.zeros(self.classifier.head.width))

    def phases(self, task: Task) -> list[Phase | Action]:
        labels, recipe = task.train.labels, self.recipe.for_task(task.index)
        one_a_class = task.train[(labels.unique()[:, None] == labels).byte().argmax(1)]
        classes = Batches(one_a_class, recipe.batch_size, self.config.anchor_steps)
        return [
            *super().phases(task),
            Action("tune on the memory", partial(self.tune_hindsight, recipe)),
            Phase("anchors", classes, self.move_anchors, training=False, shared=False),
        ]

    def step(self, batch: Batch, step: Step) -> None:
        with outputs_of(self.classifier) as outputs:
            loss = self.objective(batch, self.memory.draw(like=batch))
        step.descend(self.optimiser, self.anchored(loss) if self.old_anchors else loss)
        features = ranks.joined(outputs[0].features[: len(batch.labels)].detach())
        self.mean_features.lerp_(features.mean(0), 1 - self.config.feature_decay)
        self.memory.offer(batch)

    def anchored(self, loss: Tensor) -> Tensor:
        """`loss` with the anchors' term. The trial step leaves no trace, even in the moments."""
        weights = weights_of(self.classifier)
        tangent = Tangent(loss, weights)
        with restored([*weights, *self.optimiser.buffers()]):
            self.optimiser.descend(tangent())
            with torch.no_grad():
                after = self.anchor_logits()
        return tangent() + self.config.strength * F.mse_loss(self.anchor_logits(), after)

    def anchor_logits(self) -> Tensor:
        """In training mode, but on copies of BatchNorm's statistics, which anchors would spoil."""
        statistics = {name: buffer.clone() for name, buffer in self.classifier.named_buffers()}
        # BatchNorm cannot train on one image, so a lone anchor goes in twice.
        anchors = self.anchors[: self.old_anchors].expand(max(2, self.old_anchors), -1, -1, -1)
        return functional_call(self.classifier, statistics, (anchors,)).logits

    def tune_hindsight(self, recipe: Recipe) -> None:
        """θ_M is one step from θ, on one batch of the memory."""
        tuned, slots = copy.deepcopy(self.classifier), self.memory.choose(recipe.batch_size)
        stored = self.augment(Batch(self.memory.images[slots], self.memory.labels[slots]))
        optimiser = recipe.optimiser_for(tuned).to(self.device)
        Step(self.device).descend(optimiser, self.loss(stored, tuned(stored.images)))
        self.hindsight.classifier.load_state_dict(tuned.state_dict())

    def move_anchors(self, batch: Batch, step: Step) -> None:
        """One plain gradient step on the anchors of the batch's classes. Its images go unused."""
        assert batch.positions is not None
        rows = self.old_anchors + batch.positions
        anchors = self.anchors[rows].requires_grad_()
        now, later = self.classifier(anchors), self.hindsight.classifier(anchors)
        loss = (
            F.cross_entropy(now.logits, batch.labels, reduction="sum")
            - F.cross_entropy(later.logits, batch.labels, reduction="sum")
            + self.config.gamma * (now.features - self.mean_features).square().sum()
        )
        (gradient,) = gradients_of(loss, [anchors])
        moved = anchors.detach() - self.config.anchor_rate * gradient
        self.anchors.index_copy_(0, rows, moved.clamp(0, 1))
