"""Learning from Failure (Nam, Cha, Ahn, Lee and Shin, 2020).

A biased twin minimises q·stopgrad(p_y^q)·CE, which favours easy images. The classifier minimises
W·CE with W = ℓ_B/(ℓ_B + ℓ_D), which favours those that the twin finds hard. ℓ_B and ℓ_D are an
image's running CE under the twin and the classifier, each over the largest in its class.
"""

import copy

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.core import Batch, Classifier, Method, Optimiser, Output, Recipe, Task, ranks

EPSILON = 1e-8


class LfF(Method):
    class Config(Method.Config):
        q: float = Field(0.7, gt=0, le=1)
        decay: float = Field(0.7, ge=0, lt=1)

    config: Config
    capturable = True

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.twin = copy.deepcopy(classifier)

    def grow(self, task: Task) -> None:
        self.twin.grow(task.classes)
        super().grow(task)
        self.difficulty = Difficulty(task, self.config.decay)

    def new_optimiser(self) -> Optimiser:
        optimiser = super().new_optimiser()
        optimiser.add(self.twin.backbone.parameters())
        optimiser.add(self.twin.head.parameters(), self.recipe.head_rate_factor)
        return optimiser

    def loss(self, batch: Batch, output: Output) -> Tensor:
        assert batch.positions is not None
        count, q = len(batch.positions), self.config.q
        biased = F.cross_entropy(self.twin(batch.images).logits, batch.labels, reduction="none")
        debiased = F.cross_entropy(output.logits, batch.labels, reduction="none")
        losses = torch.stack([biased, debiased], dim=1).detach()
        everyones = ranks.joined(batch.positions), ranks.joined(losses[:count])
        relative = ranks.own(self.difficulty.update(*everyones))
        weights = relative[:, 0] / (relative.sum(1) + EPSILON)
        generalised = q * torch.exp(-q * biased.detach()) * biased
        # A stylised copy has its original's weight.
        return generalised.mean() + (weights * debiased.view(-1, count)).mean()


class Difficulty(nn.Module):
    """The running loss of each of a task's images, with a column for each network."""

    running: Tensor
    seen: Tensor
    labels: Tensor

    def __init__(self, task: Task, decay: float) -> None:
        super().__init__()
        self.decay, self.classes = decay, len(task.classes)
        self.register_buffer("running", torch.zeros(len(task.train), 2))
        self.register_buffer("seen", torch.zeros(len(task.train)))
        self.register_buffer("labels", task.train.labels.clone())

    def update(self, positions: Tensor, losses: Tensor) -> Tensor:
        """Take in `losses`, and give these images' running losses over their classes' largest."""
        running = losses.lerp(self.running[positions], self.decay * self.seen[positions, None])
        self.running.index_copy_(0, positions, running)
        self.seen.index_fill_(0, positions, 1)
        by_class = self.labels[:, None].expand_as(self.running)
        largest = running.new_zeros(self.classes, 2).scatter_reduce(
            0, by_class, self.running, "amax"
        )
        return running / largest[self.labels[positions]].clamp(min=EPSILON)
