"""The random features of embeddings, in the coordinates in which they are cheapest to solve."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import torch
from torch import Tensor

from unswayed.analytic.discriminant import Rows
from unswayed.analytic.moments import Moments
from unswayed.networks.heads import AnalyticHead

ROWS_AT_ONCE = 512
"""Their features fit the cache."""
ROWS_TO_MULTIPLY = 10_240


@dataclass(frozen=True)
class FeatureSpace:
    """LDA is the same after a shift, and within the span of the data."""

    head: AnalyticHead
    origin: Tensor
    """It has the precision that moments are summed in."""
    basis: Tensor | None = None

    @classmethod
    def whole(cls, head: AnalyticHead) -> Self:
        """The features as they are, in float64."""
        return cls(head, torch.zeros(len(head.expansion), dtype=torch.double))

    @classmethod
    def around(cls, head: AnalyticHead, embeddings: Tensor) -> Self:
        """The span of few images. Many are centred, so that float32 can sum their products."""
        if 2 * len(embeddings) > len(head.expansion):
            return cls(head, head.expand(embeddings[:1000].float()).mean(0))
        basis = torch.linalg.qr(head.expand(embeddings.float()).double().T).Q
        return cls(head, cls.whole(head).origin, basis)

    def moments(self, embeddings: Tensor, labels: Tensor, second: bool = True) -> Moments:
        parts = torch.arange(len(labels)).split(ROWS_TO_MULTIPLY if second else ROWS_AT_ONCE)
        classes = len(self.head.weight)
        return reduce(
            add, (Moments.of(self._of(embeddings[r]), labels[r], classes, second) for r in parts)
        )

    def for_head(self, rows: Rows) -> Rows:
        """Rows over these coordinates, as rows over the head's own features."""
        weight, bias = rows
        weight = weight if self.basis is None else weight @ self.basis.T
        return weight, bias - weight @ self.origin.to(weight)

    def _of(self, embeddings: Tensor) -> Tensor:
        features = self.origin.new_empty(len(embeddings), len(self.origin))
        for part, out in zip(*(t.split(ROWS_AT_ONCE) for t in (embeddings, features)), strict=True):
            torch.sub(self.head.expand(part.float()), self.origin, out=out)
        return features if self.basis is None else features @ self.basis
