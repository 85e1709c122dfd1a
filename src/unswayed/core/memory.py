"""Replay memory."""

import torch
from torch import Tensor, nn

from unswayed.core.batches import Batch


class Reservoir(nn.Module):
    """A uniform sample of all the images offered so far (Vitter, 1985), kept as uint8.

    Every shape is fixed and nothing waits for the device, so a CUDA graph can capture it.
    """

    images: Tensor
    labels: Tensor
    offered: Tensor

    def __init__(self, capacity: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.capacity = capacity
        self.register_buffer("images", torch.zeros(capacity, 3, *size, dtype=torch.uint8))
        self.register_buffer("labels", torch.zeros(capacity, dtype=torch.long))
        self.register_buffer("offered", torch.tensor(0))

    def offer(self, batch: Batch) -> None:
        """Give each image the chance that it would have if offered alone, in order."""
        rows = torch.arange(len(batch.labels), device=self.offered.device)
        arrival = self.offered + rows
        drawn = torch.randint_like(rows, 2**62) % (arrival + 1)
        slots = torch.where(arrival < self.capacity, arrival, drawn)
        kept = slots < self.capacity
        slots = slots * kept
        # All rows that name a slot write the same thing: its last claimant, or what it holds.
        claims = torch.where(kept, rows, -1)
        winners = torch.full_like(self.labels, -1).scatter_reduce(0, slots, claims, "amax")[slots]
        for stored, new in ((self.images, batch.images), (self.labels, batch.labels)):
            claimed = (winners >= 0).view(-1, *[1] * (stored.dim() - 1))
            stored.index_copy_(0, slots, torch.where(claimed, new[winners], stored[slots]))
        self.offered += len(rows)

    def draw(self, like: Batch) -> Batch:
        """As many stored images as `like` has, which stands in while nothing is stored.

        No image repeats until all have been drawn.
        """
        device = self.offered.device
        filled = self.offered.clamp(max=self.capacity)
        unfilled = torch.arange(self.capacity, device=device) >= filled
        order = (torch.rand(self.capacity, device=device) + 2 * unfilled).argsort(stable=True)
        slots = order[torch.arange(len(like.labels), device=device) % filled.clamp(min=1)]
        return Batch(
            torch.where(filled > 0, self.images[slots], like.images),
            torch.where(filled > 0, self.labels[slots], like.labels),
        )
