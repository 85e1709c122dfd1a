"""Classification layers that gain rows as classes arrive."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed import seeds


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


class FixedRows(LinearHead):
    """Rows that are assigned, not trained. One that stands for nothing scores `NEVER`."""

    NEVER = -1e9

    def grow(self, classes: int) -> None:
        self.weight = nn.Parameter(F.pad(self.weight, (0, 0, 0, classes)), requires_grad=False)
        bias = F.pad(self.bias, (0, classes), value=self.NEVER)
        self.bias = nn.Parameter(bias, requires_grad=False)

    @torch.no_grad()
    def assign(self, classes: Tensor, weight: Tensor, bias: Tensor) -> None:
        """Give these rows to the classes marked true, and none to the others."""
        self.weight.zero_()[classes] = weight.float().to(self.weight.device)
        self.bias.fill_(self.NEVER)[classes] = bias.float().to(self.bias.device)

    @property
    def assigned(self) -> Tensor:
        return self.bias > self.NEVER


class AnalyticHead(FixedRows):
    """Rows that are solved for, beside those of an imported classifier, which never change.

    Each set ranks its own classes. The solved set wins where a gate's best score for a new class
    beats every old-class prototype. The solved rows read expanded features, and the gate unit ones.
    """

    name = "analytic"
    WIDEST = 4096
    """Solving takes memory by its square, and time by its cube."""

    expansion: Tensor
    temperature: Tensor

    def __init__(self, width: int, expansion: Tensor | None = None) -> None:
        if expansion is None:
            shape = min(self.WIDEST, 16 * width), width
            expansion = torch.randn(shape, generator=seeds.generator("expansion"))
        super().__init__(len(expansion))
        self.register_buffer("expansion", expansion)
        self.width = width
        self.imported, self.new_classes, self.old_prototypes = (FixedRows(width) for _ in range(3))
        self.register_buffer("temperature", torch.ones(()))

    def grow(self, classes: int) -> None:
        super().grow(classes)
        for rows in (self.imported, self.new_classes, self.old_prototypes):
            rows.grow(classes)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """A stored head keeps the width of its own random layer."""
        if (stored := state_dict.get(prefix + "expansion")) is not None and len(stored) != len(
            self.expansion
        ):
            self.expansion = self.expansion.new_empty(len(stored), self.width)
            self.weight.data = self.weight.new_empty(len(self.weight), len(stored))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def expand(self, features: Tensor) -> Tensor:
        """A fixed random ReLU layer, at unit length."""
        return F.normalize(_product(features, self.expansion).relu_())

    def scores(self, features: Tensor) -> Tensor:
        """Raw: the whitened distance along each solved class's direction."""
        return _product(self.expand(features), self.weight) + self.bias

    def forward(self, features: Tensor) -> Tensor:
        return self.gated(self.scores(features), features)

    def gated(self, solved: Tensor, features: Tensor) -> Tensor:
        """Logits from `scores`, with the best at 0."""
        units, imported = F.normalize(features), self.imported(features)
        lead = _best(self.new_classes(units)) - _best(self.old_prototypes(units))
        return torch.maximum(
            (solved - _best(solved) - F.relu(-lead)) / self.temperature,
            imported - _best(imported) - F.relu(lead) / self.temperature,
        )


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    """`F.linear`. For many rows, oneDNN's 1×1 convolution is twice as fast on AMD's processors."""
    if torch.compiler.is_exporting() or len(rows) < 256 or not len(weight):
        return F.linear(rows, weight)
    pixels = rows.contiguous()[None, :, None].permute(0, 3, 1, 2)
    return F.conv2d(pixels, weight[..., None, None])[0, :, :, 0].T


def _best(scores: Tensor) -> Tensor:
    return scores.amax(1, keepdim=True)


HEADS: dict[str, type[Head]] = {
    head.name: head for head in (LinearHead, CosineHead, ProxyHead, NearestMeanHead, AnalyticHead)
}
