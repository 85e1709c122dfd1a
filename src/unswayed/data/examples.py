"""Labelled images, wherever their pixels are kept."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from unswayed.data.transfer import to_device


class Request(NamedTuple):
    """The images that make one batch."""

    rows: Tensor
    seed: int | None = None
    """Set in training, for sources that crop at random while they decode."""


class Source(ABC):
    """Numbered RGB images, delivered in uint8 N×3×H×W batches of one size."""

    size: tuple[int, int]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, requests: Iterable[Request], device: torch.device) -> Iterator[Tensor]:
        """One batch per request, in order. A source may work ahead of its consumer."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that changes with the images, and not with where they are stored."""

    def damaged(self) -> dict[int, str]:
        """The rows that cannot be read, each with a message that names its file."""
        return {}


class Pixels(Source):
    """Images held as one tensor, which is copied to a device on first use and stays there."""

    def __init__(self, images: Tensor) -> None:
        self._by_pixel = images.permute(0, 2, 3, 1).contiguous()
        self._on: dict[torch.device, Tensor] = {}
        self.size = (images.shape[2], images.shape[3])

    def __len__(self) -> int:
        return len(self._by_pixel)

    def read(self, requests: Iterable[Request], device: torch.device) -> Iterator[Tensor]:
        if device not in self._on:
            self._on[device] = self._by_pixel.to(device)
        for rows, _ in requests:
            chosen = self._on[device].index_select(0, to_device(rows, device))
            yield chosen.permute(0, 3, 1, 2)

    def fingerprint(self) -> str:
        return hashlib.sha256(self._by_pixel.numpy().data).hexdigest()


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of a source, with their labels. Selecting and joining copy no pixels."""

    source: Source
    rows: Tensor
    labels: Tensor
    groups: Tensor | None = None
    """Each image's bias value, where known. For evaluation only: no method sees it."""

    @classmethod
    def of(
        cls, source: Source | Tensor, labels: Tensor, groups: Tensor | None = None
    ) -> "Examples":
        """Every image of `source`."""
        source = Pixels(source) if isinstance(source, Tensor) else source
        return cls(source, torch.arange(len(source)), labels, groups)

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        source = parts[0].source
        if any(part.source is not source for part in parts):
            raise ValueError("only examples of one source can be joined")
        groups = [part.groups for part in parts if part.groups is not None]
        return cls(
            source,
            torch.cat([part.rows for part in parts]),
            torch.cat([part.labels for part in parts]),
            torch.cat(groups) if len(groups) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Tensor | slice) -> "Examples":
        groups = None if self.groups is None else self.groups[which]
        return Examples(self.source, self.rows[which], self.labels[which], groups)

    @property
    def known_groups(self) -> Tensor:
        if self.groups is None:
            raise ValueError("these examples have no groups")
        return self.groups

    def in_order(self, batch_size: int, device: torch.device) -> Iterator[Tensor]:
        """The images as they are for testing, a batch at a time."""
        batches = self.rows.split(batch_size) if len(self) else ()
        return self.source.read(map(Request, batches), device)

    def images(self) -> Tensor:
        """All the images at once, on the CPU."""
        return next(self.in_order(len(self), torch.device("cpu")))


@dataclass(frozen=True)
class Collection:
    """A data set as published. Labels are positions in `classes`."""

    train: Examples
    test: Examples
    classes: tuple[str, ...]

    def reordered(self, order: Sequence[int]) -> "Collection":
        """With class `order[i]` renumbered as i."""
        label_of = torch.tensor(order).argsort()
        train, test = (replace(e, labels=label_of[e.labels]) for e in (self.train, self.test))
        return Collection(train, test, tuple(self.classes[old] for old in order))
