"""Continual Learning with Filter Atom Swapping (Miao, Wang, Chen and Qiu, 2022).

W[o,i] = Σ_j a[o,i,j]·D_j, and L = Σ_members CE(z_member, y) within the task.

The coefficients a are learned on the first task and then frozen. Each task owns a branch of
ensemble members: atoms D, BatchNorm and a head. The branch of lowest entropy/ρ answers.

The authors fix ρ at 1, and tune the first task's for each number of steps: `base_tolerances`. Those
values suit only their schedule. Otherwise ρ is the branch's mean entropy on its own training
images, times (its number of classes)^`size_exponent`, since a larger branch is more often right.
"""

from functools import partial
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Action, Batch, Classifier, Method, Optimiser, Output, Phase, Recipe, Task
from unswayed.errors import UnswayedError
from unswayed.networks.branches import Branched, vote

CALIBRATION_IMAGES = 2000


class Clfas(Method):
    class Config(Method.Config):
        atoms: PositiveInt = 12
        members: PositiveInt = 2
        base_tolerances: dict[int, PositiveFloat] = Field(default_factory=dict)
        size_exponent: NonNegativeFloat = 0.25
        rotation: float = Field(0, ge=0, le=180)

    config: Config
    classifier: Branched
    capturable = True
    unsuited: ClassVar = {"biased": "it gives each task's new classes a branch, and none are new"}

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        if not isinstance(classifier, Branched):
            if classifier.classes:
                raise UnswayedError("CLFAS cannot continue another method's model. Choose another.")
            backbone, inputs = classifier.backbone, classifier.inputs
            classifier = Branched(backbone, inputs, config.members, config.atoms)
        super().__init__(classifier, recipe, config)

    def grow(self, task: Task) -> None:
        known = len(self.classifier.classes)
        if len(task.classes) < known + 2 or (task.train.labels < known).any():
            raise UnswayedError(
                f"CLFAS compares entropies, so each task needs two or more classes, all new, and "
                f"task {task.index + 1} is not so. Use fewer steps or another method."
            )
        super().grow(task)

    def new_optimiser(self) -> Optimiser:
        optimiser = super().new_optimiser()
        optimiser.add(self.classifier.coefficients)  # frozen after the first task, so left out
        return optimiser

    def phases(self, task: Task) -> list[Phase | Action]:
        return [*super().phases(task), Action("calibrate", partial(self.calibrate, task))]

    def task_logits(self, logits: Tensor) -> Tensor:
        return logits[:, self.old_classes :]

    def loss(self, batch: Batch, output: Output) -> Tensor:
        labels, members = batch.labels - self.old_classes, self.classifier.head(output.features)
        return torch.stack([F.cross_entropy(own, labels) for own in members.unbind(2)]).sum()

    def augment(self, batch: Batch) -> Batch:
        view, degrees = super().augment(batch), self.config.rotation
        if not degrees:
            return view
        angles = view.images.new_empty(len(view.images)).uniform_(-degrees, degrees)
        return view._replace(images=rotate(view.images, angles.deg2rad()))

    @torch.no_grad()
    def calibrate(self, task: Task) -> None:
        """Set the new branch's ρ."""
        classifier, config = self.classifier, self.config
        if task.horizon and (tuned := config.base_tolerances.get(task.horizon - 1)):
            classifier.head.tolerance.fill_(1 if self.old_classes else tuned)
            return
        sample = task.train[torch.randperm(len(task.train))[:CALIBRATION_IMAGES]]
        entropies = [
            vote(classifier.head(classifier.backbone(classifier.normalise(images))))[1]
            for images in sample.in_order(128, self.device)
        ]
        usual = torch.cat(entropies).mean().clamp(min=1e-6)
        classifier.head.tolerance.copy_(usual * classifier.sizes[-1] ** config.size_exponent)


def rotate(images: Tensor, angles: Tensor) -> Tensor:
    """Each image turned anticlockwise about its centre by its angle, in radians."""
    height, width = images.shape[2:]
    down, across = (torch.arange(n, device=images.device) - (n - 1) / 2 for n in (height, width))
    cos, sin = angles.cos().view(-1, 1, 1), angles.sin().view(-1, 1, 1)
    columns, rows = cos * across - sin * down[:, None], sin * across + cos * down[:, None]
    grid = torch.stack([2 * columns / width, 2 * rows / height], dim=3)
    return F.grid_sample(images, grid, mode="nearest", align_corners=False)
