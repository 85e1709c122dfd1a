"""Sorting an update's images: which are new, which correct a row, and which are known already."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor

from unswayed.data.examples import Examples
from unswayed.data.labelled import Labelled, match_classes
from unswayed.data.labelled.reading import disagreeing
from unswayed.errors import listing
from unswayed.learner.shard import Shard, Split
from unswayed.learner.table import EmbeddingTable, Part


class Arrival(NamedTuple):
    """Rows that have no embeddings yet, and their images."""

    part: Part
    images: Examples


def rows_of(
    data: Labelled, origin: Path | None, update: int, split: Split = Split.TRAINING
) -> Part:
    """`origin` is the path of `data`, which stands for images that have no file."""
    splits = torch.where(data.held_out, Split.HELD_OUT, split).to(torch.int8)
    paths = (data.path(row) or origin for row in range(len(splits)))
    shard = replace(
        Shard.bare(data.digests, data.examples.labels, splits),
        object_ids=data.object_ids,
        signatures=data.signatures,
        files=tuple(os.path.abspath(path) if path else "" for path in paths),  # noqa: PTH100
    )
    return Part(shard, data.classes, update)


@dataclass(frozen=True)
class UpdateSplit:
    part: Part
    """What the table gains."""
    chosen: Tensor
    """Which of the rows that were given those are."""
    corrected: int
    notes: tuple[str, ...]

    @classmethod
    def of(cls, given: Part, table: EmbeddingTable, name: Callable[[int], str]) -> Self:
        shard, given_classes = given.shard, [own or "" for own in given.names]
        digests, unlabelled = shard.digests, shard.splits == Split.UNLABELLED
        training = (shard.splits != Split.HELD_OUT) & ~unlabelled
        taught = set(shard.labels[training].unique().tolist())
        found = zip(given_classes, match_classes(given_classes, table.classes), strict=True)
        new = [own for c, (own, label) in enumerate(found) if label is None and c in taught]
        classes = (*table.classes, *new)
        matched = match_classes(given_classes, classes)
        labels = torch.tensor([-1 if m is None else m for m in matched])[shard.labels]

        rows = table.rows_of(digests)
        present = rows >= 0
        # A label that the imported classifier gave corrects nothing, and needs no correcting.
        guessed = torch.cat([table.splits == Split.UNLABELLED, present.new_zeros(1)])[rows]
        rows = rows.masked_fill(guessed, -1)
        old_labels, old_splits, old_ids = (
            torch.cat([column, column.new_full((1,), absent)])[rows]
            for column, absent in (
                (table.labels, -1), (table.splits, -1), (table.column("object_ids"), 0),
            )
        )  # fmt: skip
        was_taught = (rows >= 0) & (old_splits != Split.HELD_OUT)
        leaked = ~training & ~unlabelled & (was_taught | torch.isin(digests, digests[training]))
        offered = ~leaked & (labels >= 0) & ~(unlabelled & present)
        disputed = torch.zeros_like(offered)
        disputed[offered.nonzero().flatten()[disagreeing(digests[offered], labels[offered])]] = True
        corrected = (rows >= 0) & (labels != old_labels)
        ids = torch.where(shard.object_ids != 0, shard.object_ids, old_ids)
        differs = (rows < 0) | corrected | (training & ~was_taught) | (ids != old_ids)
        chosen = offered & ~disputed & differs
        chosen[chosen.clone()] = _first_occurrences(digests[chosen])

        def names(mask: Tensor) -> str:
            return listing([name(row) for row in mask.nonzero().flatten().tolist()])

        def notes() -> Iterator[str]:
            if repeats := int((training & ~chosen & ~disputed).sum()):
                yield f"Repeated images, which were not counted again: {repeats:,}."
            if count := int((corrected & chosen).sum()):
                which = names(corrected & chosen)
                yield f"Corrected the labels of known images ({count:,}): {which}."
            if disputed.any():
                yield (
                    "These have several labels, so the model takes none of them: "
                    f"{names(disputed)}. Keep each in one class."
                )
            if count := int(leaked.sum()):
                yield f"Held-out images left out for being training images too: {count:,}."
            if unknown := [n for n, m in zip(given_classes, matched, strict=True) if m is None]:
                yield f"Classes left out for having only held-out images: {listing(unknown)}."

        part = Part(replace(shard, labels=labels, object_ids=ids), classes, given.update)
        return cls(part.only(chosen), chosen, int((corrected & chosen).sum()), tuple(notes()))


def _first_occurrences(digests: Tensor) -> Tensor:
    ordered, order = digests.sort(stable=True)
    first = torch.ones(len(digests), dtype=torch.bool)
    first[order[1:]] = ordered.diff() != 0
    return first
