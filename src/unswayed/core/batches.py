"""Which images each step sees: a function of the seed and the step, so no order is ever saved."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import count, tee
from typing import NamedTuple

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.core import ranks
from unswayed.data.examples import Examples, Request
from unswayed.data.transfer import to_device


class Batch(NamedTuple):
    images: Tensor
    """uint8 as read; floats in [0, 1] once augmented."""
    labels: Tensor
    positions: Tensor | None = None
    """Where each image stands in the phase's examples. Rows appended later have none."""
    replay: "Batch | None" = None

    def followed_by(self, other: "Batch") -> "Batch":
        return self._replace(
            images=torch.cat([self.images, other.images]),
            labels=torch.cat([self.labels, other.labels]),
        )

    def tensors(self) -> list[Tensor]:
        own = [field for field in self if isinstance(field, Tensor)]
        return own + (self.replay.tensors() if self.replay else [])


@dataclass(frozen=True)
class Batches:
    """Shuffled passes over `examples`."""

    examples: Examples
    size: int
    epochs: int
    whole: bool = False
    """Drop each epoch's short last batch, unless it is the only one."""
    replay: Examples | None = None
    """Examples to cycle through beside these, `replay_size` at a time."""
    replay_size: int | None = None
    plain: bool = False
    """Give each image once an epoch, in order, and framed as for testing."""
    weights: Tensor | None = None
    """An epoch, still of the same length, draws each example in proportion to these."""

    @property
    def steps_per_epoch(self) -> int:
        rounded = math.floor if self.whole else math.ceil
        return max(1, rounded(len(self.examples) / self.size))

    def __len__(self) -> int:
        return self.epochs * self.steps_per_epoch

    def iterate(self, seed: int, start: int, device: torch.device) -> Generator[Batch, None, None]:
        """This process's share of the batches from step `start` on."""
        with closing(self._read(seed, start, device)) as batches:
            if self.replay is None:
                yield from batches
                return
            cycle = Batches(self.replay, self.replay_size or self.size, len(self), whole=True)
            with closing(cycle._read(seeds.derive(seed, "replay"), start, device)) as replayed:
                for batch, replay in zip(batches, replayed, strict=False):
                    yield batch._replace(replay=replay)

    def _read(self, seed: int, start: int, device: torch.device) -> Generator[Batch, None, None]:
        for_images, for_labels = tee(self._positions(seed, start))
        requests = (
            Request(
                self.examples.rows[positions],
                None if self.plain else seeds.derive(seed, "crop", step, *ranks.own_key()),
            )
            for step, positions in zip(count(start), for_images)
        )
        read = self.examples.source.read(requests, device)
        for images, positions in zip(read, for_labels, strict=True):
            labels = self.examples.labels[positions]
            yield Batch(images, to_device(labels, device), to_device(positions, device))

    def _positions(self, seed: int, start: int) -> Iterator[Tensor]:
        first_epoch, skipped = divmod(start, self.steps_per_epoch)
        for epoch in range(first_epoch, self.epochs):
            order = self._order(seed, epoch)
            for positions in order.split(self.size)[skipped : self.steps_per_epoch]:
                yield ranks.own(self._filled(positions, order))
            skipped = 0

    def _filled(self, positions: Tensor, order: Tensor) -> Tensor:
        """Enough for an equal share a process, and two each, as BatchNorm cannot train on one.

        A plain batch repeats its last image. Any other borrows from the start of the epoch.
        """
        each = max(1 if self.plain else 2, math.ceil(len(positions) / ranks.count()))
        missing = each * ranks.count() - len(positions)
        spare = positions[-1:] if self.plain else order
        return torch.cat([positions, spare[torch.arange(missing) % len(spare)]])

    def _order(self, seed: int, epoch: int) -> Tensor:
        if self.plain:
            return torch.arange(len(self.examples))
        count, generator = len(self.examples), seeds.generator(seed, epoch)
        order = torch.randperm(count, generator=generator)
        if self.weights is None:
            return order
        # Evenly spaced draws, so that each example comes within one of its expected count.
        ends = self.weights.cpu().double().cumsum(0)
        draws = (order.double() + torch.rand((), generator=generator)) * ends[-1] / count
        return torch.searchsorted(ends, draws, right=True)
