"""How the classifier is trained: the settings that all methods share."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_serializer,
)

from unswayed.core.muon import Muon
from unswayed.core.optimiser import Adam, Optimiser, Sgd
from unswayed.networks.classifier import Classifier
from unswayed.options import Options

COSINE_FLOOR = 1e-4
OPTIMISERS: dict[str, Callable[..., Optimiser]] = {
    "adam": Adam,
    "adamw": partial(Adam, decoupled=True),
    "sgd": Sgd,
    "muon": Muon,
}


class Recipe(Options):
    epochs: PositiveInt = 1
    batch_size: int = Field(32, ge=2)
    drop_last: bool = False
    optimiser: Literal["adam", "adamw", "sgd", "muon"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0
    head_rate_factor: PositiveFloat = 1
    schedule: Literal["constant", "cosine", "steps", "linear"] = "constant"
    milestones: tuple[PositiveInt, ...] = ()
    milestone_divisor: float = Field(10, ge=1)
    warmup_epochs: NonNegativeFloat = 0
    later_epochs: PositiveInt | None = None
    later_learning_rate: PositiveFloat | None = None
    later_milestones: tuple[PositiveInt, ...] | None = None
    crop_padding: NonNegativeInt = 0
    flip: bool = False
    distort: bool = False
    perturb: float = Field(0, ge=0, le=1)
    precision: Literal["auto", "float32"] = "auto"

    @model_serializer(mode="wrap")
    def _as_stated(self, dump: Callable[["Recipe"], dict[str, Any]]) -> dict[str, Any]:
        """What `learn` chooses for each update, unless it is stated, is not stored."""
        unstated = {"epochs", "batch_size", "learning_rate"} - self.model_fields_set
        return {name: value for name, value in dump(self).items() if name not in unstated}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.model_dump() == other.model_dump()

    def for_task(self, index: int) -> "Recipe":
        """This recipe with the `later_` settings in force after the first task."""
        later = {
            name: value
            for name in ("epochs", "learning_rate", "milestones")
            if (value := getattr(self, f"later_{name}")) is not None
        }
        return self.model_copy(update=later) if index else self

    def rate(self, epoch: float) -> float:
        """The learning rate after `epoch` epochs. Only warm-up and `linear` move within one."""
        rate, finished = self.learning_rate, math.floor(epoch)
        if self.schedule == "cosine":
            floor = min(COSINE_FLOOR, rate / 100)
            rate = floor + (rate - floor) * (1 + math.cos(math.pi * finished / self.epochs)) / 2
        elif self.schedule == "steps":
            passed = sum(finished >= milestone for milestone in self.milestones)
            rate /= self.milestone_divisor**passed
        elif self.schedule == "linear":
            rate *= 1 - epoch / self.epochs
        return rate * epoch / self.warmup_epochs if epoch < self.warmup_epochs else rate

    def optimiser_for(self, classifier: Classifier, head_only: bool = False) -> Optimiser:
        backbone = () if head_only else classifier.backbone.parameters()
        optimiser = OPTIMISERS[self.optimiser](backbone, self.learning_rate, self.weight_decay)
        optimiser.add(classifier.head.parameters(), self.head_rate_factor)
        return optimiser
