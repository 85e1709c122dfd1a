"""Which of the user's images are audited, and what that leaves out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from unswayed.data.examples import Examples
from unswayed.data.labelled import Labelled, match_classes, read_labelled
from unswayed.errors import UnswayedError
from unswayed.model import Model
from unswayed.storage import StrPath


class Cell(NamedTuple):
    """Images of one class in one group. None stands for all classes, or all groups."""

    label: str | None = None
    group: str | None = None

    @property
    def names(self) -> dict[str, str]:
        kinds = zip(("class", "group"), self, strict=True)
        return {kind: name for kind, name in kinds if name is not None}


@dataclass(frozen=True)
class Coverage:
    images: int
    held_out_only: bool
    learned: int | None
    """How many of them the model was trained on, if it records that."""
    skipped: int
    """How many more would have been audited, had they been readable."""
    unknown_classes: dict[str, int]
    """The data's classes that the model lacks, with their numbers of images."""
    absent_classes: list[str]
    """The model's classes that have no audited image."""
    unreadable_classes: list[str]
    """Those of the absent classes whose images were all skipped."""
    absent_groups: list[str]
    """The data's groups that have no audited image."""
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Selection:
    labelled: Labelled
    examples: Examples
    """Numbered as the model's classes are."""
    cells: list[Cell]
    """That of each example."""
    learned: Tensor
    """True for the examples that the model was trained on."""
    offered: Counter[Cell]
    """The examples, and the skipped images that would have been among them."""
    coverage: Coverage


def select(
    model: Model,
    data: StrPath | Dataset[Any],
    learned: Tensor | None,
    skip_unreadable: bool,
    columns: Mapping[str, str],
) -> Selection:
    """The images of the model's classes, from the data's own held-out split if it has one."""
    labelled = read_labelled(data, model.preprocessing, skip_unreadable, columns, learning=False)
    every = labelled.examples
    cells = _cells(every.labels, labelled.classes, every.groups, labelled.group_names)
    listed = Counter(zip(cells, labelled.held_out.tolist(), strict=True))
    listed.update((Cell(label, group), held_out) for label, group, held_out in labelled.skipped)
    has_split = any(held_out for _, held_out in listed)
    names = sorted({str(cell.label) for cell, _ in listed})
    label_of = dict(zip(names, match_classes(names, model.classes), strict=True))

    offered, unknown = Counter[Cell](), Counter[str]()
    for (cell, held_out), count in listed.items():
        if held_out == has_split:
            if (label := label_of[name := str(cell.label)]) is None:
                unknown[name] += count
            else:
                offered[Cell(model.classes[label], cell.group)] += count
    if not offered:
        raise UnswayedError(
            f"The model has none of the data's classes: its names begin {list(model.classes[:5])} "
            f"and the data's {sorted(unknown)[:5]}. Classes match by name, so rename them or learn "
            "them first."
        )

    matched = (label_of[name] for name in labelled.classes)
    labels = torch.tensor([-1 if label is None else label for label in matched])[every.labels]
    chosen = (labelled.held_out == has_split) & (labels >= 0)
    if not chosen.any():
        raise UnswayedError(
            "None of the images to audit can be read. Leave out --skip-unreadable to see why."
        )
    examples = replace(every, labels=labels)[chosen]
    cells = _cells(examples.labels, model.classes, examples.groups, labelled.group_names)
    seen = torch.isin(
        labelled.digests[chosen], labelled.digests[:0] if learned is None else learned
    )
    classes, groups = {cell.label for cell in cells}, {cell.group for cell in cells}
    coverage = Coverage(
        images=len(examples),
        held_out_only=has_split,
        learned=None if learned is None else int(seen.sum()),
        skipped=offered.total() - len(examples),
        unknown_classes=dict(sorted(unknown.items())),
        absent_classes=[name for name in model.classes if name not in classes],
        unreadable_classes=sorted(map(str, {cell.label for cell in offered} - classes)),
        absent_groups=sorted(map(str, {cell.group for cell, _ in listed} - groups)),
        notes=list(labelled.notes),
    )
    return Selection(labelled, examples, cells, seen, offered, coverage)


def _cells(
    labels: Tensor, classes: Sequence[str], groups: Tensor | None, group_names: Sequence[str]
) -> list[Cell]:
    if groups is None:
        return [Cell(classes[label]) for label in labels.tolist()]
    pairs = zip(labels.tolist(), groups.tolist(), strict=True)
    return [Cell(classes[label], group_names[group]) for label, group in pairs]
