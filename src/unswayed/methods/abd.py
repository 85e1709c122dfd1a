"""Always Be Dreaming (Smith et al., 2021).

Before each later task, a generator learns to invert the old model. With x′ from that generator,

L = CE(x, y) + [r·CE_head(x, y) + (1 − r)·CE_head(x′, y′)]/2 + μ·MSE(h_old(φ(·)), h_old(φ_old(·)))

CE_head trains the head alone, h_old is the old head, and the last term covers x and x′. Where a
task holds only new classes, the first term's softmax spans only those, and it has weight r.
"""

from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.core import Action, Adam, Batch, Classifier, Method, Output, Phase, Recipe, Step, Task
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError
from unswayed.methods.parts.generative import ImageReplay, counted_batches
from unswayed.methods.parts.inversion import batch_norms, inversion_loss
from unswayed.networks.gan import Generator

NOISE_AND_WIDTH = {"full": (1000, 128), "tiny": (100, 32)}


class Abd(ImageReplay):
    class Config(Method.Config):
        distillation: NonNegativeFloat = 0.1
        generator: Literal["full", "tiny"] = "full"
        generator_steps: PositiveInt = 10_000

    config: Config
    capturable = True
    data_free = True
    by_scale: ClassVar = {
        scale: {"generator": "tiny", "generator_steps": steps}
        for scale, steps in {"smoke": 2, "demo": 400, "small": 400}.items()
    }

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        if not batch_norms(classifier):
            raise UnswayedError(
                "abd rebuilds images from BatchNorm's running statistics, and this backbone has "
                "none. Choose a backbone with BatchNorm, or a method such as dgr."
            )
        self.generator = Generator((3, *classifier.inputs.size), *NOISE_AND_WIDTH[config.generator])
        self.generator.layers.extend([nn.Tanh(), nn.BatchNorm2d(3, affine=False)])
        self.generator_optimiser = Adam(self.generator.parameters(), 1e-3)

    def phases(self, task: Task) -> list[Phase | Action]:
        if self.teacher is None:
            return super().phases(task)
        # Dreaming reads no image, so one blank pixel serves to count its steps.
        blank = Examples.of(torch.zeros(1, 3, 1, 1, dtype=torch.uint8), torch.zeros(1))
        steps = counted_batches(blank, 2, self.config.generator_steps)
        return [Phase("dream", steps, self.dream, shared=False), *super().phases(task)]

    def dream(self, _: Batch, step: Step) -> None:
        assert self.teacher is not None
        inputs = self.generator.sample(self.recipe.batch_size)
        loss = inversion_loss(self.teacher.classifier, inputs)
        step.descend(self.generator_optimiser, loss, "inversion")

    def generate(self, count: int) -> Tensor:
        """The generator works in normalised units, which this undoes."""
        return (
            self.generator.settled_sample(count) - self.classifier.offset
        ) / self.classifier.gain

    def task_logits(self, logits: Tensor) -> Tensor:
        return logits[:, self.old_classes :] if self.all_new else logits

    def loss(self, batch: Batch, output: Output) -> Tensor:
        if self.teacher is None:
            return super().loss(batch, output)
        real = self.real_rows(batch)
        weight, first = (self.new_share, self.old_classes) if self.all_new else (1, 0)
        local = F.cross_entropy(self.task_logits(output.logits[:real]), batch.labels[:real] - first)
        head_logits = self.classifier.logits(output.features.detach())
        head_only = self.mixed_cross_entropy(head_logits, batch.labels, real)
        through_old_head = self.teacher.classifier.logits(output.features)
        drift = F.mse_loss(through_old_head, self.teacher(batch.images).logits)
        return weight * local + head_only / 2 + self.config.distillation * drift
