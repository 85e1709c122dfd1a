"""The record of a model's images: a log of shards, in which an image's last row counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from unswayed.data.objects import find_objects
from unswayed.learner.shard import SHAPING, Flag, Shard, Split

Names = tuple[str | None, ...]
"""The class of each label. Renaming changes only these."""


class Part(NamedTuple):
    shard: Shard
    names: Names
    update: int
    """The number of the update that brought it."""

    def labels_in(self, classes: Sequence[str]) -> Tensor:
        """−1 for a row of none of `classes`."""
        return positions(self.names, classes)[self.shard.labels]

    def only(self, chosen: Tensor) -> "Part":
        """Without the other rows, and the names that only they had."""
        shard = self.shard[chosen]
        used = set(shard.labels.unique().tolist())
        names = tuple(name if label in used else None for label, name in enumerate(self.names))
        return Part(shard, names, self.update)


@dataclass(frozen=True, eq=False)
class EmbeddingTable:
    """Its columns cover the rows that count, in order of digest, whatever their history."""

    classes: tuple[str, ...]
    parts: tuple[Part, ...] = ()
    inherited: Names = ()
    """The classes of trained weights or of format 1's sums, by their row there."""

    def __len__(self) -> int:
        return len(self._live)

    @cached_property
    def digests(self) -> Tensor:
        return self.column("digests")

    @cached_property
    def labels(self) -> Tensor:
        return self._logged_labels[self._live]

    @cached_property
    def splits(self) -> Tensor:
        return self.column("splits")

    @cached_property
    def flags(self) -> Tensor:
        return self.column("flags")

    @property
    def learned(self) -> Tensor:
        return (self.splits == Split.TRAINING) | (self.splits == Split.SUMMED)

    @property
    def fitted_to(self) -> Tensor:
        """With any unlabelled images."""
        return self.learned | (self.splits == Split.UNLABELLED)

    @property
    def files(self) -> list[str]:
        logged = [file for part in self.parts for file in part.shard.files]
        return [logged[row] for row in self._live.tolist()]

    @property
    def first_updates(self) -> Tensor:
        """The update that first brought each image."""
        updates = _joined([torch.full((len(p.shard),), p.update) for p in self.parts])
        rows = self.rows_of(self._logged("digests"))
        firsts = torch.zeros(len(self), dtype=torch.long)
        return firsts.scatter_reduce(
            0, rows[rows >= 0], updates[rows >= 0], "amin", include_self=False
        )

    def column(self, name: str) -> Tensor:
        """One of a shard's tensors. Rows whose shard has no such values get zeros."""
        columns = [getattr(part.shard, name) for part in self.parts] or [torch.empty(0).long()]
        widest = max(columns, key=lambda column: column.shape[1:])
        gathered, start = widest.new_zeros(len(self), *widest.shape[1:]), 0
        for column in columns:
            own, start = self._logged_rows[start : start + len(column)], start + len(column)
            if column.shape[1:] == widest.shape[1:]:
                gathered[own[own >= 0]] = column if (own >= 0).all() else column[own >= 0]
        return gathered

    def shaping(self, digests: Tensor) -> Tensor:
        """The flags that a corrected image keeps: it still shaped whatever it shaped."""
        flags = torch.cat([self.flags.char(), torch.zeros(1, dtype=torch.int8)])
        return flags[self.rows_of(digests)] & SHAPING.value

    def views(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The `chosen` rows that have a view, and those views."""
        wanted = torch.cat([chosen, chosen.new_zeros(1)])
        rows, views = [torch.empty(0, dtype=torch.long)], []
        each = (
            self._logged_rows.split([len(part.shard) for part in self.parts]) if self.parts else ()
        )
        for (shard, _, _), own in zip(self.parts, each, strict=True):
            if (kept := wanted[own := own[Flag.VIEWED.among(shard.flags)]]).any():
                rows.append(own[kept])
                views.append(shard.views[kept])
        ordered, order = torch.cat(rows).sort()
        return ordered, torch.cat(views)[order] if views else torch.empty(0, 0, dtype=torch.half)

    def rows_of(self, digests: Tensor) -> Tensor:
        """−1 for an image that it lacks."""
        if not len(self):
            return torch.full_like(digests, -1)
        rows = torch.searchsorted(self.digests, digests.contiguous()).clamp(max=len(self) - 1)
        return torch.where(self.digests[rows] == digests, rows, -1)

    def objects(self, embeddings: Tensor | None = None) -> Tensor:
        """Each row's object. An image of format 1 has no signature, and counts as one."""
        signatures = self.column("signatures")
        if not signatures.numel():
            return torch.arange(len(self))
        return find_objects(self.labels, signatures, embeddings, self.column("object_ids"))

    def compacted(self, update: int) -> Part:
        """The rows that count, as one part."""
        columns = {name: self.column(name) for name in ("object_ids", "signatures", "embeddings")}
        columns |= {"flags": self.flags, "views": self.views(self.labels >= 0)[1]}
        shard = Shard(self.digests, self.labels, self.splits, **columns, files=tuple(self.files))
        return Part(shard, self.classes, update)

    def extended(self, parts: Sequence[Part]) -> "EmbeddingTable":
        new = (name for part in parts for name in part.names if name is not None)
        classes = tuple(dict.fromkeys((*self.classes, *new)))
        return EmbeddingTable(classes, (*self.parts, *parts), self.inherited).trimmed()

    def renamed(self, changes: Mapping[str, str]) -> "EmbeddingTable":
        """Classes that come to share a name are joined."""

        def new(names: Names) -> Names:
            return tuple(name and changes.get(name, name) for name in names)

        parts = tuple(part._replace(names=new(part.names)) for part in self.parts)
        classes = tuple(dict.fromkeys(changes.get(name, name) for name in self.classes))
        return EmbeddingTable(classes, parts, new(self.inherited))

    def trimmed(self) -> "EmbeddingTable":
        """With just the classes that are inherited or have a training image."""
        names = (name for part in self.parts for name in part.names if name is not None)
        every = replace(self, classes=tuple(dict.fromkeys((*self.classes, *names))))
        given = set(every.labels[every.splits != Split.HELD_OUT].unique().tolist())
        kept = (n for c, n in enumerate(every.classes) if c in given or n in self.inherited)
        return replace(self, classes=tuple(kept))

    def _logged(self, name: str) -> Tensor:
        return _joined([getattr(part.shard, name) for part in self.parts])

    @cached_property
    def _logged_labels(self) -> Tensor:
        return _joined([part.labels_in(self.classes) for part in self.parts])

    @cached_property
    def _logged_rows(self) -> Tensor:
        """−1 for one that no longer counts."""
        rows = torch.full_like(self._logged_labels, -1)
        rows[self._live] = torch.arange(len(self))
        return rows

    @cached_property
    def _live(self) -> Tensor:
        """Positions in the log."""
        digests, order = self._logged("digests").sort(stable=True)
        last = order[digests.unique_consecutive(return_counts=True)[1].cumsum(0) - 1]
        return last[self._logged_labels[last] >= 0]


def positions(names: Names, classes: Sequence[str]) -> Tensor:
    """Of each name among `classes`, or −1."""
    label_of: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    return torch.tensor([label_of.get(name, -1) for name in names], dtype=torch.long)


def _joined(columns: list[Tensor]) -> Tensor:
    return torch.cat([torch.empty(0, dtype=torch.long), *columns])
