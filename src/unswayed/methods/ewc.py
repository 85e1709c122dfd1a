"""Elastic weight consolidation (Kirkpatrick et al., 2017).

L = CE + (λ/2)·Σ_s Σ_i F_si·(θ_i − θ*_si)², over earlier tasks s and all weights, the head's too.
F_s is the mean over task s's examples of each one's squared gradient of CE, taken at θ*_s.
"""

from functools import partial
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed import seeds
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
)
from unswayed.methods.parts.gradients import gradients_of, weights_of


class Ewc(Method):
    class Config(Method.Config):
        strength: NonNegativeFloat = 40
        fisher_examples: PositiveInt = 512

    config: Config
    capturable = True
    by_scale: ClassVar = {"smoke": {"fisher_examples": 16}}

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.springs = nn.ModuleList(Spring(weight) for weight in weights_of(classifier))

    def grow(self, task: Task) -> None:
        super().grow(task)
        for spring, weight in self.attached():
            spring.grow(weight)

    def phases(self, task: Task) -> list[Phase | Action]:
        order = torch.randperm(len(task.train), generator=seeds.generator("fisher", task.index))
        singly = Batches(task.train[order[: self.config.fisher_examples]], size=1, epochs=1)
        consolidate = partial(self.consolidate, share=1 / len(singly))
        weigh = Phase("consolidate", singly, consolidate, training=False, shared=False)
        return [*super().phases(task), weigh]

    def loss(self, batch: Batch, output: Output) -> Tensor:
        loss = super().loss(batch, output)
        if not self.old_classes:
            return loss
        return loss + self.config.strength / 2 * sum(spring(w) for spring, w in self.attached())

    def consolidate(self, batch: Batch, step: Step, share: float) -> None:
        """Add one example's part of F. The batch's second row is only a lone image's companion."""
        loss = F.cross_entropy(self.classifier(batch.images[:1]).logits, batch.labels[:1])
        gradients = gradients_of(loss, weights_of(self.classifier))
        for (spring, weight), gradient in zip(self.attached(), gradients, strict=True):
            spring.add(share * gradient.square(), weight.detach())

    def attached(self) -> list[tuple["Spring", Tensor]]:
        springs = (module for module in self.springs if isinstance(module, Spring))
        return list(zip(springs, weights_of(self.classifier), strict=True))


class Spring(nn.Module):
    """The quadratic penalty of every task on one weight tensor, in constant memory.

    Σ_s F_s·(θ − θ*_s)² is (ΣF_s)·(θ − θ̄)² plus a constant, where θ̄ = ΣF_s·θ*_s / ΣF_s.
    """

    fisher: Tensor
    """ΣF_s: the diagonal of the Fisher information."""
    anchor: Tensor
    """θ̄."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("fisher", torch.zeros_like(weight))
        self.register_buffer("anchor", torch.zeros_like(weight))

    def grow(self, weight: Tensor) -> None:
        """A head's new rows start free."""
        for name, old in list(self.named_buffers()):
            new = torch.zeros_like(weight)
            new[tuple(map(slice, old.shape))] = old
            self.register_buffer(name, new)

    def add(self, fisher: Tensor, anchor: Tensor) -> None:
        self.fisher += fisher
        self.anchor.lerp_(anchor, (fisher / self.fisher).nan_to_num(0))

    def forward(self, weight: Tensor) -> Tensor:
        return (self.fisher * (weight - self.anchor).square()).sum()
