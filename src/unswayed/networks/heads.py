"""Classification layers that gain rows as classes arrive."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Head(nn.Module):
    name: ClassVar[str]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.weight = nn.Parameter(torch.empty(0, width))

    def grow(self, classes: int) -> None:
        """Add rows for `classes` more classes, keeping the old ones."""
        self.weight = self._extended(self.weight, classes)

    def _extended(self, old: Tensor, rows: int) -> nn.Parameter:
        bound = self.width**-0.5
        new = torch.empty(rows, *old.shape[1:]).uniform_(-bound, bound)
        return nn.Parameter(torch.cat([old.detach(), new.to(old.device)]))


class LinearHead(Head):
    name = "linear"

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.bias = nn.Parameter(torch.empty(0))

    def grow(self, classes: int) -> None:
        super().grow(classes)
        self.bias = self._extended(self.bias, classes)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)


class CosineHead(Head):
    """Cosine similarity times a learned scale (Hou, Pan, Loy, Wang and Lin, 2019)."""

    name = "cosine"

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.linear(F.normalize(features), F.normalize(self.weight))


class ProxyHead(Head):
    """PODNet's local similarity classifier: a soft maximum over each class's proxies."""

    name = "proxies"
    PROXIES = 10

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.weight = nn.Parameter(torch.empty(0, self.PROXIES, width))
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        cosines = F.linear(F.normalize(features), F.normalize(self.weight.flatten(0, 1)))
        closeness = 2 * cosines.unflatten(1, (-1, self.PROXIES)) - 2
        return self.scale * (closeness.softmax(2) * closeness).sum(2)


class NearestMeanHead(Head):
    """iCaRL's classifier. Its rows are unit class means, so the largest cosine is the nearest."""

    name = "nearest-mean"
    SHARPNESS = 16
    """Spreads the confidences, and changes no prediction."""

    def forward(self, features: Tensor) -> Tensor:
        return self.SHARPNESS * F.linear(F.normalize(features), self.weight)
