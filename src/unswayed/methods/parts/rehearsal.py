"""The plan that iCaRL set and LUCIR, PODNet, AFC and Mnemonics follow.

Shuffle the exemplars into the new data, train against the previous model, then herd exemplars of
the new classes. Optionally refit the head on the exemplars, or predict by their nearest mean.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import (
    Action,
    Batch,
    Batches,
    Classifier,
    Method,
    Phase,
    Recipe,
    Sgd,
    Step,
    Task,
    Teacher,
)
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError
from unswayed.methods.parts.balance import balancing
from unswayed.methods.parts.exemplars import Exemplars, features_of
from unswayed.networks.heads import NearestMeanHead


class Rehearsal(Method):
    class Config(Method.Config, Exemplars.Config):
        exemplars: PositiveInt = 20
        selection: Literal["random", "herding"] = "herding"
        nearest_mean: bool = False

    config: Config
    unsuited: ClassVar = {"biased": "it sets new classes against old ones, and none are new"}
    by_scale: ClassVar[Mapping[str, Mapping[str, object]]] = {"smoke": {"exemplars": 2}}
    head: ClassVar[str]
    """The head that the method trains, whatever network.head says."""

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        classifier.use_head(self.head)
        self.exemplars = Exemplars(config)
        self.means = NearestMeanHead(classifier.head.width) if config.nearest_mean else None

    @property
    def deployed(self) -> Classifier:
        return self.classifier.with_head(self.means) if self.means else self.classifier

    @property
    def new_classes(self) -> int:
        """m, which is taken as 1 where a task only revisits classes."""
        return max(1, len(self.classifier.classes) - self.old_classes)

    def grow(self, task: Task) -> None:
        self.teacher = Teacher.of(self.classifier)
        super().grow(task)
        self.exemplars.grow(task)
        if not self.exemplars.rows.numel():
            raise UnswayedError(
                f"method.exemplars_in_all leaves no exemplar for each of {len(task.classes)} "
                "classes. Raise it."
            )
        if self.means:
            self.means.grow(len(task.classes) - len(self.means.weight))

    def phases(self, task: Task) -> list[Phase | Action]:
        choose = self.exemplars.choosing(task, self.classifier)
        average = [Action("class means", partial(self.average, task))] if self.means else []
        return [*super().phases(task), choose, *self.closing(task), *average]

    def closing(self, task: Task) -> list[Phase | Action]:
        """What runs once the task's exemplars are chosen."""
        return []

    def batches(self, task: Task) -> Batches:
        joined = Examples.join([task.train, self.exemplars.examples(task)])
        return replace(super().batches(task), examples=joined)

    def memory(self, task: Task) -> Examples:
        """The exemplars as they are replayed."""
        return self.exemplars.examples(task)

    @torch.no_grad()
    def average(self, task: Task) -> None:
        """Each class's mean unit feature, over its exemplars and, if training flips, mirrors."""
        assert self.means
        memory = self.memory(task)
        features = features_of(memory, self.classifier)
        if self.recipe.flip:
            features += features_of(memory, self.classifier, mirrored=True)
        totals = torch.zeros(self.means.weight.shape).index_add(0, memory.labels, features)
        self.means.weight.copy_(F.normalize(totals))


class Imprinting(Rehearsal):
    """For heads of directions: new rows start from their class's features, and old ones rest."""

    class Config(Rehearsal.Config):
        balance_epochs: NonNegativeInt = 0
        balance_rate: PositiveFloat = 0.01

    config: Config

    def grow(self, task: Task) -> None:
        super().grow(task)
        rows, rate = [self.classifier.head.weight], self.config.balance_rate
        self.head_optimiser = Sgd(rows, rate, self.recipe.weight_decay)

    def phases(self, task: Task) -> list[Phase | Action]:
        imprint = [Action("imprint", partial(self.imprint, task))] if self.teacher else []
        return [*imprint, *super().phases(task)]

    def closing(self, task: Task) -> list[Phase | Action]:
        if not (self.teacher and self.config.balance_epochs):
            return []
        balanced = Batches(self.memory(task), self.recipe.batch_size, self.config.balance_epochs)
        return [Phase("balance", balanced, balancing(self, self.head_optimiser, self.criterion))]

    def criterion(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)

    def prototype(self, features: Tensor) -> Tensor:
        """A class's part of the head, from its unit features."""
        return F.normalize(features.mean(0), dim=0)

    @torch.no_grad()
    def imprint(self, task: Task) -> None:
        weight, train = self.classifier.head.weight, task.train
        length = weight[: self.old_classes].norm(dim=-1).mean()
        for label in train.labels[train.labels >= self.old_classes].unique().tolist():
            features = features_of(train[train.labels == label], self.classifier)
            weight[label] = length * self.prototype(features).to(weight)

    def step(self, batch: Batch, step: Step) -> None:
        super().step(batch, step)
        if self.teacher:  # putting the old rows back spares them weight decay too
            old = self.teacher.classifier.head.weight
            self.classifier.head.weight.detach()[: len(old)].copy_(old)
