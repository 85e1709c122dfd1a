"""Generative Feature Replay (Liu et al., 2020).

L = [CE(x, y) + k·CE(head(G_old(z, y′)), y′)]/(k + 1) + λk·‖φ(x) − φ_old(x)‖

k = (1 − r)/r counts the earlier tasks, y′ is any old class, and the norm spans the batch. Then,
with φ frozen, a class-conditional WGAN-GP learns the task's features.
"""

from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import (
    Action,
    Batch,
    Batches,
    Classifier,
    Method,
    Optimiser,
    Output,
    Phase,
    Recipe,
    Step,
    Task,
    ranks,
)
from unswayed.methods.parts.generative import GenerativeReplay, is_last
from unswayed.methods.parts.wgan import Adversaries
from unswayed.networks.feature_gan import FeatureCritic, FeatureGenerator

NOISE = 200
ALIGNMENT_WEIGHT = 1e-3
# λ = 1 all but freezes the features, which a short first task leaves unfinished.
CHEAP = {"distillation": 0.01, "gan_width": 128, "gan_learning_rate": 1e-3}


class Gfr(GenerativeReplay):
    class Config(Method.Config):
        distillation: NonNegativeFloat = 1
        gan_width: PositiveInt = 512
        gan_epochs: PositiveInt = 100
        gan_learning_rate: PositiveFloat = 1e-4

    config: Config
    capturable = True
    by_scale: ClassVar = {
        scale: {**CHEAP, "gan_epochs": epochs}
        for scale, epochs in {"smoke": 1, "demo": 5, "small": 5}.items()
    }

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.gan = FeatureGan(classifier.head.width, config.gan_width)

    def grow(self, task: Task) -> None:
        super().grow(task)
        self.past_weight = 1 / self.new_share - 1
        self.gan.grow(len(task.classes), self.past_weight, self.config.gan_learning_rate)

    def phases(self, task: Task) -> list[Phase | Action]:
        (train,) = super().phases(task)
        assert isinstance(train, Phase)
        # BatchNorm keeps the first task's statistics.
        train = replace(train, training=self.teacher is None)
        if is_last(task):
            return [train]
        batches = Batches(task.train, self.recipe.batch_size, self.config.gan_epochs)
        optimisers: list[Optimiser] = [self.gan.generator_optimiser, self.gan.critic_optimiser]
        rates = dict.fromkeys(optimisers, self.gan_rate)
        return [train, Phase("generator", batches, self.fit_generator, rates, training=False)]

    def loss(self, batch: Batch, output: Output) -> Tensor:
        if self.teacher is None:
            return super().loss(batch, output)
        real = len(batch.labels)
        old_labels = torch.randint_like(batch.labels, self.old_classes)
        replayed = self.classifier.logits(self.gan.recall(real, old_labels).float())
        logits, labels = torch.cat([output.logits, replayed]), torch.cat([batch.labels, old_labels])
        drift = ranks.joined(output.features - self.teacher(batch.images).features).norm()
        weight = self.config.distillation * self.past_weight
        return self.mixed_cross_entropy(logits, labels, real) + weight * drift

    def fit_generator(self, batch: Batch, step: Step) -> None:
        with torch.no_grad():
            features = self.classifier(self.augment(batch).images).features
        self.gan.fit(features, step, batch.labels)

    def gan_rate(self, epoch: float) -> float:
        """It falls to 0.3 of itself after 40% of the epochs, and again after 80%."""
        return self.config.gan_learning_rate * 0.3 ** (2.5 * epoch // self.config.gan_epochs)


class FeatureGan(Adversaries):
    """Its generator's loss adds 0.001k·Σ‖G(z, y′) − G_old(z, y′)‖² over a batch of old classes."""

    generator: FeatureGenerator
    critic: FeatureCritic

    def __init__(self, features: int, width: int) -> None:
        super().__init__(FeatureGenerator(features, NOISE, width), FeatureCritic(features, width))

    def grow(self, classes: int, past_weight: float, rate: float) -> None:
        self.old_classes, self.past_weight = len(self.generator.classes.weight), past_weight
        if self.old_classes:
            self.freeze_past()
        for network in (self.generator, self.critic):
            network.classes.grow(classes - self.old_classes)
        self.start_optimisers((rate, rate), betas=(0.5, 0.999))

    def generator_loss(self, count: int, *labels: Tensor) -> Tensor:
        loss = super().generator_loss(count, *labels)
        if self.past is None:
            return loss
        inputs = self.generator.noise(count), torch.randint_like(labels[0], self.old_classes)
        drift = F.mse_loss(self.generator(*inputs), self.past(*inputs), reduction="sum")
        return loss + ALIGNMENT_WEIGHT * self.past_weight * drift * ranks.count()
