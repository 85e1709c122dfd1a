"""Training the light stylizer: encoder and decoder together, under a perceptual loss."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from unswayed import storage
from unswayed.core import Adam, Batch, Batches, Hardware, Options, Phase, Step, Task, Trainable
from unswayed.data.examples import Examples
from unswayed.stylizer.images import StylizerImages
from unswayed.stylizer.perceptual_loss import (
    PerceptualLoss,
    partners,
    pretrained_vgg_stages,
)
from unswayed.stylizer.scores import held_out_scores
from unswayed.training import Trainer
from unswayed.training.folder import changes, claimed, settle
from unswayed.transforms.style import Stylizer, adain, light_networks, save_stylizer

WEIGHTS, SCORES = "stylizer.safetensors", "scores.json"
RECONSTRUCTION_WEIGHT = 20
RATE_RAMP, STYLE_RAMP = 0.03, 0.6
"""The shares of the run over which the learning rate and the style weight rise from zero."""
SMALL_IMAGES_PER_LARGE = 4
CALIBRATION_IMAGES = 64


class StylizerRecipe(Options):
    steps: PositiveInt = 6000
    style_weight: PositiveFloat = 8
    """More gives stronger textures, and shapes that are harder to recognise."""
    batch_size: int = Field(default=64, ge=2 * SMALL_IMAGES_PER_LARGE)
    """Small images a step. A quarter as many large ones join them."""
    learning_rate: PositiveFloat = 1.5e-3
    seed: int = 0

    def rate(self, progress: float) -> float:
        return self.learning_rate * min(progress / RATE_RAMP, 1 - progress)


class StylizerLearner(Trainable):
    """Minimises content + style_weight · style + 20 · reconstruction, at two image sizes.

    The last term keeps the pair an autoencoder, so that a lower strength stays nearer the content.
    Style is phased in, so that the pair learns to keep shapes before it learns to paint over them.
    """

    capturable = True
    steps_taken: Tensor

    def __init__(self, recipe: StylizerRecipe, perceptual: PerceptualLoss, large: Examples) -> None:
        super().__init__()
        self.recipe, self.perceptual, self.large = recipe, perceptual, large
        self.register_buffer("steps_taken", torch.tensor(0))

    def grow(self, task: Task) -> None:
        self.encoder, self.decoder = light_networks()
        parameters = [*self.encoder.parameters(), *self.decoder.parameters()]
        self.optimiser = Adam(parameters, self.recipe.learning_rate, betas=(0.9, 0.99))

    def phases(self, task: Task) -> list[Phase]:
        size = self.recipe.batch_size
        one_long_epoch = task.train[torch.arange(self.recipe.steps * size) % len(task.train)]
        large_size = size // SMALL_IMAGES_PER_LARGE
        batches = Batches(one_long_epoch, size, 1, replay=self.large, replay_size=large_size)
        return [Phase("stylizer", batches, self.step, {self.optimiser: self.recipe.rate})]

    def step(self, batch: Batch, step: Step) -> None:
        assert batch.replay is not None
        loss = self.loss(batch.images / 255) + self.loss(batch.replay.images / 255)
        step.descend(self.optimiser, loss / 2)
        self.steps_taken += 1

    def loss(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        decoded = self.decoder(torch.cat([adain(features, partners(features)), features]))
        stylised, reconstructed = decoded.float().chunk(2)
        content, style = self.perceptual(stylised, images)
        reconstruction = l1_loss(reconstructed, images)
        ramp = (self.steps_taken / (STYLE_RAMP * self.recipe.steps)).clamp(max=1)
        style_weight = self.recipe.style_weight * ramp**2
        return content + style_weight * style + RECONSTRUCTION_WEIGHT * reconstruction

    def stylizer(self) -> Stylizer:
        return Stylizer(deepcopy(self.encoder), deepcopy(self.decoder))


def train_stylizer(
    data: Path | None,
    photos: Path,
    out: Path,
    recipe: StylizerRecipe | None = None,
    *,
    device: str = "auto",
    quiet: bool = False,
    stages: Sequence[nn.Module] | None = None,
) -> storage.Json:
    """Train on CIFAR-10 in `data` and on `photos`, or resume, and return the held-out scores.

    `out` receives the weights and the scores. `stages` replaces VGG-16 in the perceptual loss.
    """
    recipe, hardware = recipe or StylizerRecipe(), Hardware.choose(device)
    images = StylizerImages.read(data, photos)
    perceptual = PerceptualLoss(
        stages or pretrained_vgg_stages(), _spread(images.small, CALIBRATION_IMAGES) / 255
    )
    small, large = _unlabelled(images.small), _unlabelled(images.large)
    settings = {**recipe.model_dump(), "images": small.source.fingerprint()[:16]}
    learner = StylizerLearner(recipe, perceptual, large)

    def evaluate(task: Task) -> storage.Json:
        with hardware.autocast():
            return {
                name: held_out_scores(learner.stylizer(), perceptual, held.to(hardware.device))
                for name, held in images.held_out.items()
            }

    with claimed(out):
        settle(out, settings, lambda stored: changes(stored, settings))
        trainer = Trainer(learner, hardware, out, seed=recipe.seed, quiet=quiet)
        position = trainer.train([Task(0, (), small)], evaluate)
        results = {
            "recipe": recipe.model_dump(),
            "hardware": hardware.describe(),
            "seconds": position.seconds,
            "held_out": position.scores[0],
        }
        save_stylizer(learner.stylizer(), out / WEIGHTS, results)
        storage.write_json(out / SCORES, results)
    return results


def _spread(images: Tensor, count: int) -> Tensor:
    return images[:: max(1, len(images) // count)]


def _unlabelled(images: Tensor) -> Examples:
    return Examples.of(images, torch.zeros(len(images), dtype=torch.long))
