"""The random features of embeddings, in the coordinates in which they are cheapest to solve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import torch
from torch import Tensor

from unswayed.analytic.discriminant import Rows, cholesky
from unswayed.analytic.moments import Moments, gram
from unswayed.networks.analytic_head import AnalyticHead

ROWS_AT_ONCE = 512
"""Their features fit the cache."""
ROWS_TO_MULTIPLY = 10_240
MOST_FOR_SPAN = 6144
JITTER = 1e-5


def moments_of(
    features: Callable[[Tensor], Tensor],
    rows: Tensor,
    labels: Tensor,
    classes: int,
    second: bool = True,
) -> Moments:
    """Of the `features` of some `rows`, in memory that does not grow with them."""

    def of(part: Tensor) -> Moments:
        found = torch.cat([features(some) for some in part.split(ROWS_AT_ONCE)])
        return Moments.of(found, labels[part], classes, second)

    return reduce(add, map(of, rows.split(ROWS_TO_MULTIPLY if second else ROWS_AT_ONCE)))


def span_coordinates(products: Tensor) -> Tensor:
    """Rows with these inner products, in a basis of their own span: the Cholesky factor."""
    jittered = products.to(torch.double, copy=True)
    jittered.diagonal().add_(JITTER)
    return cholesky(jittered)


@dataclass(frozen=True)
class FeatureSpace:
    """LDA is the same after a shift, and within the span of the data."""

    of: Callable[[Tensor], Tensor]
    """The coordinates of rows, by their numbers."""
    for_head: Callable[[Rows], Rows]
    """Rows over these coordinates, as rows over the head's own features."""

    @classmethod
    def whole(cls, head: AnalyticHead, embeddings: Tensor) -> Self:
        """The features as they are, in float64."""
        return cls(lambda rows: head.expand(embeddings[rows].float()).double(), lambda rows: rows)

    @classmethod
    def around(cls, head: AnalyticHead, embeddings: Tensor, training: Tensor) -> Self:
        """The span of few images. Many are centred, so that float32 can sum their products."""

        def expanded(rows: Tensor) -> Tensor:
            return head.expand(embeddings[rows].float())

        rows = training.nonzero().flatten()
        if not 0 < len(rows) <= min(MOST_FOR_SPAN, head.expanded_width // 2):
            origin = expanded(rows[:1000]).mean(0)
            return cls(
                lambda r: expanded(r) - origin, lambda r: (r[0], r[1] - r[0] @ origin.double())
            )

        features = torch.cat([expanded(part) for part in rows.split(ROWS_AT_ONCE)])
        factor, places = span_coordinates(gram(features.T)), training.cumsum(0) - 1
        coordinates = factor if len(rows) < ROWS_AT_ONCE else factor.float()

        def for_head(solved: Rows) -> Rows:
            dual = torch.linalg.solve_triangular(factor, solved[0], upper=False, left=False)
            return dual.float() @ features, solved[1]

        return cls(lambda some: coordinates[places[some]], for_head)
