"""Rows of the embedding table that were written together. Versions share them unchanged."""

import os
from dataclasses import dataclass, fields
from enum import IntEnum
from itertools import compress
from typing import Self

import numpy as np
import torch
from torch import Tensor


class Split(IntEnum):
    TRAINING = 0
    HELD_OUT = 1
    """The user's own validation and test images."""
    SPARED = 2
    """Given for training, and kept back to measure a fine-tuned model."""
    SUMMED = 3
    """Learned under format 1, which kept only a digest."""


@dataclass(frozen=True, eq=False)
class Shard:
    digests: Tensor
    labels: Tensor
    splits: Tensor
    object_ids: Tensor
    """0 where the user gave none."""
    signatures: Tensor
    embeddings: Tensor
    """float16. They have no columns if the backbone is fine-tuned, and so do missing signatures."""
    files: tuple[str, ...]
    """The image's own, or the data set that holds it. Empty for one that was given in memory."""

    @classmethod
    def bare(cls, digests: Tensor, labels: Tensor, splits: Tensor) -> Self:
        """Rows of which nothing else is known."""
        none = torch.empty(len(digests), 0)
        ids, files = torch.zeros_like(digests), ("",) * len(digests)
        return cls(digests, labels, splits, ids, none.byte(), none.half(), files)

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, chosen: Tensor) -> "Shard":
        """By a mask."""
        if chosen.all():
            return self
        columns = {name: column[chosen] for name, column in self._columns().items()}
        return Shard(**columns, files=tuple(compress(self.files, chosen.tolist())))

    def to_tensors(self) -> dict[str, Tensor]:
        packed = b"".join(os.fsencode(file) + b"\0" for file in self.files)
        return self._columns() | {"files": torch.from_numpy(np.frombuffer(packed, np.uint8).copy())}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        files = os.fsdecode(tensors["files"].numpy().tobytes()).split("\0")[:-1]
        return cls(**{n: t for n, t in tensors.items() if n != "files"}, files=tuple(files))

    def _columns(self) -> dict[str, Tensor]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "files"}
