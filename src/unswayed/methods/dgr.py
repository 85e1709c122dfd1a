"""Deep Generative Replay (Shin, Lee, Kim and Kim, 2017).

L = r·CE(x, y) + (1 − r)·CE(x′, y′), where x′ comes from the old generator and y′ is the old
classifier's answer. Then a WGAN-GP of images learns the same mixture of x and x′.
"""

from typing import ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from unswayed.core import Action, Batch, Classifier, Method, Output, Phase, Recipe, Step, Task
from unswayed.methods.parts.generative import ImageReplay, counted_batches, is_last
from unswayed.methods.parts.wgan import Adversaries, Size
from unswayed.networks.gan import Critic, ImageGenerator
from unswayed.transforms.augment import chance

SIZES = {"full": Size(noise=100, generator=64, critic=64), "tiny": Size(100, 16, 16)}


class Dgr(ImageReplay):
    class Config(Method.Config):
        gan: Literal["full", "tiny"] = "full"
        generator_steps: PositiveInt = 3000
        gan_learning_rate: PositiveFloat = 1e-4

    config: Config
    capturable = True
    by_scale: ClassVar = {
        scale: {"gan": "tiny", "generator_steps": steps, "gan_learning_rate": 1e-3}
        for scale, steps in {"smoke": 2, "demo": 300, "small": 300}.items()
    }

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        image, size = classifier.inputs.size, SIZES[config.gan]
        self.gan = Adversaries(
            ImageGenerator(image, size.noise, size.generator),
            Critic((3, *image), size.critic, last_stride=1),
        )
        self.gan.start_optimisers((config.gan_learning_rate,) * 2, betas=(0.5, 0.9))

    def grow(self, task: Task) -> None:
        super().grow(task)
        if self.teacher:
            self.gan.freeze_past()

    def phases(self, task: Task) -> list[Phase | Action]:
        if is_last(task):
            return super().phases(task)
        batches = counted_batches(task.train, self.recipe.batch_size, self.config.generator_steps)
        return [*super().phases(task), Phase("generator", batches, self.fit_generator)]

    def generate(self, count: int) -> Tensor:
        return self.gan.recall(count)

    def loss(self, batch: Batch, output: Output) -> Tensor:
        if self.teacher is None:
            return super().loss(batch, output)
        return self.mixed_cross_entropy(output.logits, batch.labels, self.real_rows(batch))

    def fit_generator(self, batch: Batch, step: Step) -> None:
        images = batch.images / 255
        if self.teacher:
            images = torch.where(chance(images, self.new_share), images, self.generate(len(images)))
        self.gan.fit(images, step)
