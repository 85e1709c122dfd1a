"""Label-free losses on two views of a batch of feature maps: LwP's BYOL and its alternatives.

`encoder` is the part of the classifier after the split. The classifier owns it, so it is passed
to each call and never kept.
"""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.core import ranks
from unswayed.networks.backbone import perceptron

Views = tuple[Tensor, Tensor]


class Objective(nn.Module):
    def __init__(self, encoder: nn.Module, width: int, needs_projector: bool) -> None:
        super().__init__()
        self.projector = nn.Sequential(*([perceptron(width)] if needs_projector else []))

    def loss(self, encoder: nn.Module, views: Views) -> Tensor:
        raise NotImplementedError

    def follow(self, encoder: nn.Module, progress: Tensor) -> None:
        """Called after each optimiser step, with the share of all epochs that has finished."""

    def online(self, encoder: nn.Module, view: Tensor) -> Tensor:
        return self.projector(encoder(view)).float()


class WithTarget(Objective):
    """An objective whose target network is a moving average of the online one: ξ ← τξ + (1−τ)θ."""

    def copy_target(self, encoder: nn.Module) -> None:
        self.target = copy.deepcopy(nn.Sequential(encoder, self.projector)).requires_grad_(False)

    def decay(self, progress: Tensor) -> Tensor:
        """τ, rising from 0.996 to 1."""
        return 1 - 0.002 * (torch.cos(math.pi * progress) + 1)

    @torch.no_grad()
    def follow(self, encoder: nn.Module, progress: Tensor) -> None:
        target: list[Tensor] = [*self.target.parameters()]
        gaps = torch._foreach_sub([*encoder.parameters(), *self.projector.parameters()], target)
        torch._foreach_mul_(gaps, 1 - self.decay(progress))
        torch._foreach_add_(target, gaps)


class Byol(WithTarget):
    """Grill et al., 2020: from each view, predict the target's projection of the other."""

    def __init__(self, encoder: nn.Module, width: int, needs_projector: bool) -> None:
        super().__init__(encoder, width, needs_projector)
        self.predictor = perceptron(width)
        self.copy_target(encoder)

    def loss(self, encoder: nn.Module, views: Views) -> Tensor:
        predictions = torch.cat([self.predictor(self.online(encoder, view)) for view in views])
        targets = torch.cat([self.target(view) for view in reversed(views)])
        return 2 * (2 - 2 * F.cosine_similarity(predictions.float(), targets.float())).mean()


class Moco(WithTarget):
    """He et al., 2020: tell the other view's key from a queue of earlier keys."""

    TEMPERATURE = 0.07
    queue: Tensor

    def __init__(self, encoder: nn.Module, width: int, needs_projector: bool) -> None:
        super().__init__(encoder, width, needs_projector)
        self.register_buffer("queue", F.normalize(torch.randn(4096, width)))
        self.copy_target(encoder)

    def decay(self, progress: Tensor) -> Tensor:
        return torch.full_like(progress, 0.999)

    def loss(self, encoder: nn.Module, views: Views) -> Tensor:
        queries = F.normalize(self.online(encoder, views[0]))
        keys = F.normalize(self.target(views[1]).float())
        negatives = self.queue.clone()
        self.queue.copy_(torch.cat([ranks.joined(keys), negatives])[: len(negatives)])
        with torch.autocast(queries.device.type, enabled=False):
            scores = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ negatives.T], 1)
        return -F.log_softmax(scores / self.TEMPERATURE, dim=1)[:, 0].mean()


class Dino(WithTarget):
    """Caron et al., 2021: match the target's centred, sharpened distribution on the other view."""

    STUDENT_TEMPERATURE, TEACHER_TEMPERATURE, CENTRE_MOMENTUM = 0.1, 0.04, 0.9
    centre: Tensor

    def __init__(self, encoder: nn.Module, width: int, needs_projector: bool) -> None:
        super().__init__(encoder, width, needs_projector)
        self.projector.append(Prototypes(width, 1024))
        self.register_buffer("centre", torch.zeros(1024))
        self.copy_target(encoder)

    def loss(self, encoder: nn.Module, views: Views) -> Tensor:
        student = torch.cat([self.online(encoder, view) for view in views])
        teacher = torch.cat([self.target(view) for view in reversed(views)])
        sharpened = F.softmax((teacher - self.centre) / self.TEACHER_TEMPERATURE, dim=1)
        self.centre.lerp_(ranks.joined(teacher).mean(0), 1 - self.CENTRE_MOMENTUM)
        return F.cross_entropy(student / self.STUDENT_TEMPERATURE, sharpened)


class Prototypes(nn.Linear):
    """DINO's last layer: the cosine to each of `outputs` directions."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return F.linear(F.normalize(features.float()), F.normalize(self.weight))


class BarlowTwins(Objective):
    """Zbontar et al., 2021: bring the views' cross-correlation to the identity."""

    OFF_DIAGONAL_WEIGHT = 0.0051

    def loss(self, encoder: nn.Module, views: Views) -> Tensor:
        outputs = (ranks.joined(self.online(encoder, view)) for view in views)
        first, second = (F.batch_norm(each, None, None, training=True) for each in outputs)
        with torch.autocast(first.device.type, enabled=False):
            correlation = first.T @ second / len(first)
        diagonal = correlation.diagonal()
        off_diagonal = correlation.square().sum() - diagonal.square().sum()
        return (1 - diagonal).square().sum() + self.OFF_DIAGONAL_WEIGHT * off_diagonal


OBJECTIVES: dict[str, type[Objective]] = {
    "byol": Byol,
    "moco": Moco,
    "dino": Dino,
    "barlow-twins": BarlowTwins,
}
