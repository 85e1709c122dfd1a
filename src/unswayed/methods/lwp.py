"""Learning without Prejudices (Jeon, Lee, Seong and Kang, ICLR 2023), Algorithm 1.

Split the classifier at layer l. At each step, fit a GAN to the feature maps there, train the later
layers without labels on noisy views of real and of generated maps, then take a cross-entropy step.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Batch, Classifier, Method, Optimiser, Recipe, Reservoir, Step, Task
from unswayed.errors import UnswayedError
from unswayed.methods.parts.self_supervision import OBJECTIVES
from unswayed.methods.parts.wgan import PenaltyNorm, Size, Wgan


class LwP(Method):
    class Config(Method.Config):
        split: NonNegativeInt = 2
        gan: Literal["full", "tiny", "none"] = "full"
        objective: Literal["byol", "moco", "dino", "barlow-twins"] = "byol"
        buffer: NonNegativeInt = 0
        noise: NonNegativeFloat = 0.005
        dropout: float = Field(0.2, ge=0, lt=1)
        penalty_norm: PenaltyNorm = "channels"
        moves_idle: bool = True
        generator_replay: bool = False

    config: Config
    capturable = True
    by_scale: ClassVar = {scale: {"gan": "tiny"} for scale in ("smoke", "demo", "small")}

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        backbone, size = classifier.backbone, classifier.inputs.size
        *maps, (width,) = backbone.shapes(size)
        splits = [layer for layer, shape in enumerate(maps) if len(shape) == 3]
        if config.split not in splits:
            raise UnswayedError(
                f"method.split cannot be {config.split}: this backbone has feature maps only at "
                f"layers {', '.join(map(str, splits))}. Choose one of those."
            )
        _, encoder = backbone.split(config.split)
        self.label_free = OBJECTIVES[config.objective](encoder, width, not backbone.has_projector)
        self.gan = None
        if config.gan != "none":
            self.gan = Wgan(maps[config.split], gan_size(config.gan, size), config.penalty_norm)
        self.memory = Reservoir(config.buffer, size) if config.buffer else None

    def new_optimiser(self) -> Optimiser:
        optimiser = super().new_optimiser()
        optimiser.add(self.label_free.parameters())
        optimiser.moves_idle = self.config.moves_idle
        return optimiser

    def grow(self, task: Task) -> None:
        super().grow(task)
        # τ's schedule spans the stream, or each task where the stream's length is unknown.
        span = range(task.horizon) if task.horizon else [task.index]
        epochs = {index: self.recipe.for_task(index).epochs for index in span}
        self.epochs_before = sum(count for index, count in epochs.items() if index < task.index)
        self.epochs_in_all = sum(epochs.values())
        if self.gan and self.config.generator_replay and task.index:
            self.gan.remember(share=task.index / (task.index + 1))

    def step(self, batch: Batch, step: Step) -> None:
        front, encoder = self.classifier.backbone.split(self.config.split)
        progress = (self.epochs_before + step.epoch) / self.epochs_in_all
        with torch.no_grad():
            maps = {"real": front(self.classifier.normalise(self.augment(batch).images))}
        if self.gan:
            self.gan.fit(maps["real"], step)
            maps["fake"] = self.gan.sample(len(batch.labels))
        for name, features in maps.items():
            loss = self.label_free.loss(encoder, (self.view(features), self.view(features)))
            step.descend(self.optimiser, loss, f"{self.config.objective} {name}")
            self.label_free.follow(encoder, progress)
        if self.memory:
            stored = self.augment(self.memory.draw(like=batch))
            step.descend(
                self.optimiser, self.loss(stored, self.classifier(stored.images)), "buffer"
            )
            self.memory.offer(batch)
        super().step(batch, step)

    def view(self, maps: Tensor) -> Tensor:
        """Feature-level augmentation: Gaussian noise, then dropout of whole channels."""
        count, channels, height, width = maps.shape
        noise = torch.randn(count, height, width, channels, device=maps.device).permute(0, 3, 1, 2)
        return F.dropout2d(noise.mul_(self.config.noise).add_(maps), self.config.dropout)


def gan_size(name: str, image_size: tuple[int, int]) -> Size:
    """Widths that give the parameter counts of the paper's Table 11, for MNIST and for CIFAR."""
    if name == "full":
        return Size(noise=1000, generator=128, critic=64)
    return Size(100, 64, 16) if max(image_size) <= 28 else Size(1000, 32, 32)
