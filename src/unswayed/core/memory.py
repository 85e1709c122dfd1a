"""Replay memory.

Every shape is fixed within a task and nothing waits for the device, so a CUDA graph can capture it.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from unswayed.core import ranks
from unswayed.core.batches import Batch
from unswayed.core.task import Task
from unswayed.errors import UnswayedError


class Memory(nn.Module, ABC):
    """Slots for labelled uint8 images. A subclass decides which slot each arrival takes."""

    images: Tensor
    labels: Tensor
    offered: Tensor

    def __init__(self, capacity: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.capacity = capacity
        self.register_buffer("images", torch.zeros(capacity, 3, *size, dtype=torch.uint8))
        self.register_buffer("labels", torch.zeros(capacity, dtype=torch.long))
        self.register_buffer("offered", torch.tensor(0))

    @abstractmethod
    def filled(self) -> Tensor:
        """Whether each slot holds an image."""

    @abstractmethod
    def _slots(self, arrivals: Tensor) -> Tensor:
        """Where each arrival, counted from 0, goes. A slot past the last means nowhere."""

    def offer(self, batch: Batch, **extras: Tensor) -> None:
        """As if each image came alone, in order. `extras` go to the buffers of those names."""
        rows = torch.arange(len(batch.labels) * ranks.count(), device=self.offered.device)
        slots = ranks.broadcast(self._slots(self.offered + rows))
        kept = slots < self.capacity
        slots = slots * kept
        # All rows that name a slot write the same thing: its last claimant, or what it holds.
        claims = torch.where(kept, rows, -1)
        winners = torch.full_like(self.labels, -1).scatter_reduce(0, slots, claims, "amax")[slots]
        for name, own in {"images": batch.images, "labels": batch.labels, **extras}.items():
            stored, new = self.get_buffer(name), ranks.joined(own)
            claimed = (winners >= 0).view(-1, *[1] * (stored.dim() - 1))
            stored.index_copy_(0, slots, torch.where(claimed, new[winners], stored[slots]))
        self.offered += len(rows)

    def choose(self, count: int) -> Tensor:
        """Filled slots at random. None repeats, in any process, until all have been chosen."""
        device, filled = self.offered.device, self.filled()
        order = (torch.rand(self.capacity, device=device) + 2 * ~filled).argsort(stable=True)
        turns = ranks.own(torch.arange(count * ranks.count(), device=device))
        return ranks.broadcast(order)[turns % filled.sum().clamp(min=1)]

    def draw(self, like: Batch) -> Batch:
        """As many stored images as `like` has, which stands in while nothing is stored."""
        return self._read(self.choose(len(like.labels)), like)

    def _read(self, slots: Tensor, stand_in: Batch) -> Batch:
        any_stored = self.filled().any()
        return Batch(
            torch.where(any_stored, self.images[slots], stand_in.images),
            torch.where(any_stored, self.labels[slots], stand_in.labels),
        )


class Reservoir(Memory):
    """A uniform sample of all the images offered so far (Vitter, 1985)."""

    def filled(self) -> Tensor:
        return torch.arange(self.capacity, device=self.offered.device) < self.offered

    def _slots(self, arrivals: Tensor) -> Tensor:
        drawn = torch.randint_like(arrivals, 2**62) % (arrivals + 1)
        return torch.where(arrivals < self.capacity, arrivals, drawn)


class LogitReservoir(Reservoir):
    """Also keeps the logits that each image came with: `offer(batch, logits=...)`."""

    logits: Tensor

    def __init__(self, capacity: int, size: tuple[int, int]) -> None:
        super().__init__(capacity, size)
        self.register_buffer("logits", torch.zeros(capacity, 1))

    def grow(self, task: Task) -> None:
        """A class that came after an image takes that image's lowest logit.

        A head built at full width would have learnt such a value, never having seen the class.
        """
        lowest = self.logits.amin(1, keepdim=True)
        added = len(task.classes) - self.logits.shape[1]
        self.logits = torch.cat([self.logits, lowest.expand(-1, added)], dim=1)

    def draw_with_logits(self, like: Batch) -> tuple[Batch, Tensor]:
        slots = self.choose(len(like.labels))
        return self._read(slots, like), self.logits[slots]


class Ring(Memory):
    """The last images of each task, in equal shares (Lopez-Paz and Ranzato, 2017).

    Where the number of tasks is unknown, the shares shrink as tasks arrive.
    """

    owners: Tensor
    """The task whose image each slot holds, or −1."""
    share: Tensor
    """The current task's slots."""

    def __init__(self, capacity: int, size: tuple[int, int]) -> None:
        super().__init__(capacity, size)
        self.register_buffer("owners", torch.full((capacity,), -1))
        self.register_buffer("share", torch.empty(0, dtype=torch.long))
        self.task = 0

    def grow(self, task: Task) -> None:
        tasks = task.horizon or task.index + 1
        if not (each := self.capacity // tasks):
            raise UnswayedError(
                f"A buffer of {self.capacity} cannot hold an image from each of {tasks} tasks. "
                f"Set method.buffer to {tasks} or more."
            )
        for earlier in range(task.index):
            self.owners[(self.owners == earlier).nonzero()[each:, 0]] = -1
        self.task, self.share = task.index, (self.owners < 0).nonzero()[:each, 0]
        self.offered.zero_()

    def filled(self) -> Tensor:
        return self.owners >= 0

    def _slots(self, arrivals: Tensor) -> Tensor:
        slots = self.share[arrivals % len(self.share)]
        self.owners.index_fill_(0, slots, self.task)
        return slots
