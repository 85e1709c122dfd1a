"""Adaptive Feature Consolidation (Kang, Park and Han, 2022): PODNet with another distillation.

L = L_NCA + λ√(C/m)·mean over blocks, images and channels of I_c·‖n(A_c²) − n(A_c,old²)‖

I_c = Σ_images Σ_positions (∂L_NCA/∂A_c)², measured after each task and scaled to mean 1 a block.
"""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Action, Batch, Classifier, Phase, Recipe, Step, Task, ranks
from unswayed.methods.podnet import Podnet
from unswayed.networks.taps import tapped

TINY = 1e-30
"""Makes all channels equal where none has had a gradient."""


class Afc(Podnet):
    class Config(Podnet.Config):
        distillation: NonNegativeFloat = 4
        flat_distillation: NonNegativeFloat = 0

    capturable = True
    importance: Tensor

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.register_buffer("importance", torch.zeros(sum(self.channels)))

    def closing(self, task: Task) -> list[Phase | Action]:
        def forget() -> None:
            self.importance.zero_()

        once = replace(self.batches(task), epochs=1, whole=False)
        weigh = Phase("importance", once, self.weigh, training=False)
        return [*super().closing(task), Action("importance", forget), weigh]

    def weigh(self, batch: Batch, step: Step) -> None:
        """In evaluation mode images do not interact, so one pass gives each its own gradient."""
        images = self.augment(batch).images.requires_grad_()  # in case early blocks are frozen
        with tapped(self.classifier.backbone) as maps:
            total = len(images) * self.criterion(self.classifier(images).logits, batch.labels)
        with torch.autocast(images.device.type, enabled=False):
            gradients = torch.autograd.grad(total, maps)
        squares = [gradient.float().square().sum((0, 2, 3)) for gradient in gradients]
        self.importance += ranks.all_reduce(torch.cat(squares))

    def distance(self, block: int, maps: Tensor, old_maps: Tensor) -> Tensor:
        importance = self.importance.split(self.channels)[block] + TINY
        new, old = (F.normalize((each * each).flatten(2), dim=2) for each in (maps, old_maps))
        return (importance / importance.mean() * (new - old).norm(dim=2)).mean()
