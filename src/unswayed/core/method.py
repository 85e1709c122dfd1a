"""The base of every continual-learning method."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.catalog import METHODS
from unswayed.core.batches import Batch, Batches
from unswayed.core.debiasing import Debiasing
from unswayed.core.optimiser import Optimiser
from unswayed.core.phase import Action, Phase, Step, Trainable
from unswayed.core.recipe import Recipe
from unswayed.core.task import Task
from unswayed.errors import UnswayedError
from unswayed.networks.classifier import Classifier, Output
from unswayed.options import Options
from unswayed.storage import Json
from unswayed.transforms.augment import shift_and_flip
from unswayed.transforms.distort import distort
from unswayed.transforms.perturb import perturb


class Method(Trainable):
    """Fine-tuning, in parts that a subclass can replace. Most replace `grow` and `loss`."""

    class Config(Options):
        """The method's own settings."""

    sees_all_tasks: ClassVar = False
    """Whether the stream reaches this method merged into one task."""
    closed_form: ClassVar = False
    """Whether the model is a function of a frozen backbone's embeddings, and so can be edited."""
    debiased: ClassVar = False
    """Whether shape-texture debiasing is on without being asked for."""
    unsuited: ClassVar[Mapping[str, str]] = {}
    """The kinds of stream, "biased" or "incremental", that it refuses, each with the reason."""
    by_scale: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    """Cheaper values of its own settings, for the scales below "paper"."""

    optimiser: Optimiser

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__()
        self.classifier = classifier
        self.recipe = recipe
        self.config = config
        self.debiasing: Debiasing | None = None
        self.old_classes = 0
        """How many classes were known before the current task."""

    @classmethod
    def defaults(cls, scale: str, pretrained: bool) -> Json:
        """Tables of settings that the method brings, in place of a benchmark's or `learn`'s."""
        return {}

    @property
    def device(self) -> torch.device:
        return self.classifier.head.weight.device

    @property
    def deployed(self) -> Classifier:
        """The classifier that is scored and saved."""
        return self.classifier

    def grow(self, task: Task) -> None:
        """Add the task's new classes. Only new classes restart the optimiser, as in both papers."""
        self.old_classes = len(self.classifier.classes)
        self.classifier.grow(task.classes)
        if task.index == 0 or len(task.classes) > self.old_classes:
            self.optimiser = self.new_optimiser()

    def new_optimiser(self) -> Optimiser:
        return self.recipe.optimiser_for(self.classifier)

    def phases(self, task: Task) -> list[Phase | Action]:
        rates = {self.optimiser: self.recipe.for_task(task.index).rate}
        return [Phase("train", self.batches(task), self.step, rates)]

    def batches(self, task: Task) -> Batches:
        recipe = self.recipe.for_task(task.index)
        whole = recipe.drop_last or self.debiasing is not None
        return Batches(task.train, recipe.batch_size, recipe.epochs, whole=whole)

    def workload(self, task: Task) -> float:
        return len(task.train) * self.recipe.for_task(task.index).epochs

    def step(self, batch: Batch, step: Step) -> None:
        step.descend(self.optimiser, self.objective(batch))

    def objective(self, batch: Batch, rehearsed: Batch | None = None) -> Tensor:
        """`loss` on one forward pass: the augmented batch, any stylised copy, then `rehearsed`."""
        view = self._debiased(batch, batch.replay or rehearsed)
        current = len(view.labels)
        if rehearsed is not None:
            view = view.followed_by(self.replay_view(rehearsed))
        output = self.classifier(view.images)
        loss = self.loss(view, output)
        if self.debiasing is None:
            return loss
        pairs = output.logits[:current]
        if self.debiasing.config.style_label_share:
            loss = loss + self.debiasing.label_mixing(pairs, batch.labels) / len(view.labels)
        return loss + self.debiasing.self_distillation(self.task_logits(pairs))

    def loss(self, batch: Batch, output: Output) -> Tensor:
        return F.cross_entropy(output.logits, batch.labels)

    def task_logits(self, logits: Tensor) -> Tensor:
        """The logits that compete for the current task's images."""
        return logits

    def augment(self, batch: Batch) -> Batch:
        images = perturb(self._cropped(batch.images), self.recipe.perturb)
        return batch._replace(images=distort(images) if self.recipe.distort else images)

    def replay_view(self, remembered: Batch) -> Batch:
        """Remembered images as they are trained on: augmented, and stylised only if asked."""
        if self.debiasing and self.debiasing.config.in_replay:
            return self._debiased(remembered, None)
        return self.augment(remembered)

    def predict(self, images: Tensor) -> Tensor:
        """A score for each known class."""
        return self.deployed(images).logits

    def _debiased(self, batch: Batch, remembered: Batch | None) -> Batch:
        view = self.augment(batch)
        if self.debiasing is None:
            return view
        return self.debiasing.doubled(view, self._cropped(self.debiasing.styles(batch, remembered)))

    def _cropped(self, images: Tensor) -> Tensor:
        return shift_and_flip(images, self.recipe.crop_padding, self.recipe.flip) / 255


def method_class(method: str | type[Method]) -> type[Method]:
    if isinstance(method, str):
        return METHODS.load(method)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UnswayedError("A method is a name, or a subclass (not an instance) of Method.")
    return method


def method_name(method: type[Method]) -> str:
    return METHODS.name_of(method) or method.__qualname__
