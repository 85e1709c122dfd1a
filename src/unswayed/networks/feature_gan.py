"""A generator and a critic of feature vectors, conditioned on classes that keep arriving."""

import torch
from torch import Tensor, nn

from unswayed.networks.gan import Sampler
from unswayed.networks.heads import Head

SLOPE = 0.2


class ClassVectors(Head):
    """A linear map of one-hot labels."""

    def forward(self, labels: Tensor) -> Tensor:
        classes = torch.arange(len(self.weight), device=labels.device)
        return (labels[:, None] == classes).float() @ self.weight


class FeatureGenerator(Sampler):
    """Its output is linear, since many backbones' features are signed."""

    def __init__(self, features: int, noise: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(noise, width)
        self.classes = ClassVectors(width)
        self.layers = _after_first_layer(width).append(nn.Linear(width, features))

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.layers(self.project(noise) + self.classes(labels))


class FeatureCritic(nn.Module):
    """A projection critic (Miyato and Koyama, 2018): each class adds to the score's weights."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(features, width), *_after_first_layer(width))
        self.classes = ClassVectors(width)
        self.score = nn.Linear(width, 1)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        hidden = self.layers(features).float()
        return (hidden * (self.score.weight + self.classes(labels))).sum(1) + self.score.bias

    def input_gradient(self, features: Tensor, labels: Tensor) -> Tensor:
        """∂score/∂features, differentiable in the weights."""
        features = features.detach().float().requires_grad_()
        return torch.autograd.grad(self(features, labels).sum(), features, create_graph=True)[0]


def _after_first_layer(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LeakyReLU(SLOPE), nn.Linear(width, width), nn.LeakyReLU(SLOPE))
