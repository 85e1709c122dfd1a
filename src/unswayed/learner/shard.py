"""Rows of the embedding table that were written together. Versions share them unchanged."""

import os
from dataclasses import dataclass, fields
from enum import IntEnum, IntFlag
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
    UNLABELLED = 4
    """From --unlabelled, under the imported classifier's own answer."""


class Flag(IntFlag):
    VIEWED = 1
    """It has a row of `views`."""
    IN_MEAN_MAP = 2
    IN_ADAPTER = 4
    """The mean map was fitted to it, or the adapter trained on it."""
    NO_PATCHES = 8
    """It was embedded under another mean map, so that part of its embedding is blank."""

    def among(self, flags: Tensor) -> Tensor:
        return flags.bitwise_and(self.value) != 0


SHAPING = Flag.IN_MEAN_MAP | Flag.IN_ADAPTER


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
    flags: Tensor
    views: Tensor
    """The embedding of an altered copy, for just the rows that are `Flag.VIEWED`."""
    files: tuple[str, ...]
    """The image's own, or the data set that holds it. Empty for one that was given in memory."""

    @classmethod
    def bare(cls, digests: Tensor, labels: Tensor, splits: Tensor) -> Self:
        """Rows of which nothing else is known."""
        none = torch.empty(len(digests), 0)
        ids, files = torch.zeros_like(digests), ("",) * len(digests)
        views = torch.empty(0, 0, dtype=torch.half)
        return cls(digests, labels, splits, ids, none.byte(), none.half(), ids.char(), views, files)

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, chosen: Tensor) -> "Shard":
        """By a mask."""
        if chosen.all():
            return self
        viewed = chosen[Flag.VIEWED.among(self.flags)]
        columns = {n: c[viewed if n == "views" else chosen] for n, c in self._columns().items()}
        return Shard(**columns, files=tuple(compress(self.files, chosen.tolist())))

    def to_tensors(self) -> dict[str, Tensor]:
        packed = b"".join(os.fsencode(file) + b"\0" for file in self.files)
        return self._columns() | {"files": torch.from_numpy(np.frombuffer(packed, np.uint8).copy())}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        files = os.fsdecode(tensors["files"].numpy().tobytes()).split("\0")[:-1]
        bare = cls.bare(tensors["digests"], tensors["labels"], tensors["splits"])
        return cls(
            **bare._columns() | {n: t for n, t in tensors.items() if n != "files"},
            files=tuple(files),
        )

    def _columns(self) -> dict[str, Tensor]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "files"}
