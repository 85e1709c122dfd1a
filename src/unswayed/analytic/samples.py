"""The rows that a head is fitted to."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

UNMEASURED = -1


class Kind(IntEnum):
    IMAGE = 0
    SEEN = 1
    """An image whose object the embedding itself was trained on, so it can measure nothing."""
    VIEW = 2
    """An altered copy of another row's image."""
    UNLABELLED = 3
    """An image that an imported classifier labelled."""


class Samples(NamedTuple):
    """The same rows in the same order give the same fit."""

    embeddings: Tensor
    labels: Tensor
    objects: Tensor
    """Rows that share a number stay on one side of every split."""
    training: Tensor
    """The others are only measured."""
    kinds: Tensor

    @classmethod
    def plain(
        cls, embeddings: Tensor, labels: Tensor, objects: Tensor, training: Tensor
    ) -> "Samples":
        return cls(embeddings, labels, objects, training, torch.full_like(labels, Kind.IMAGE))

    @property
    def labelled(self) -> Tensor:
        """The user's own images."""
        return self.kinds <= Kind.SEEN

    @property
    def measuring(self) -> Tensor:
        return (self.kinds == Kind.IMAGE) | (self.kinds == Kind.UNLABELLED)

    def only(self, rows: Tensor) -> "Samples":
        return Samples(*(column[rows] for column in self))
