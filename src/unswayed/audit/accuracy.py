"""How often a model is right, for which classes and groups, and what it confuses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from torch import Tensor

from unswayed.audit.selection import Cell, Selection
from unswayed.data.examples import Examples
from unswayed.evaluation.intervals import Estimate, Part, by_part, wilson_interval

CONFUSIONS = 10
SHOWN = 6


@dataclass(frozen=True, eq=False)
class Answered:
    """Examples and a model's answers to them. Both are numbered as the model's classes are."""

    examples: Examples
    answers: Tensor

    def __getitem__(self, which: Tensor | slice) -> "Answered":
        return Answered(self.examples[which], self.answers[which])

    @property
    def hits(self) -> Tensor:
        return self.answers == self.examples.labels


@dataclass(frozen=True)
class Accuracies:
    overall: Estimate
    classes: dict[Cell, Part]
    groups: dict[Cell, Part]
    classes_in_groups: dict[Cell, Part]
    worst_case: dict[Cell, float]
    """Overall, by class and by group, with each learned or skipped image counted as a mistake."""


@dataclass(frozen=True, eq=False)
class Confusion:
    label: str
    answer: str
    images: int
    shown: Examples
    names: list[str]
    """Those of the images that are shown."""


def accuracies(selection: Selection, hits: Tensor) -> Accuracies:
    labels, groups = selection.examples.labels, selection.examples.groups

    def parts(keys: Tensor, **merged: None) -> dict[Cell, Part]:
        cell_of = dict(zip(keys.tolist(), selection.cells, strict=True))
        return {cell_of[key]._replace(**merged): part for key, part in by_part(hits, keys).items()}

    proven = _margins(Counter(compress(selection.cells, (hits & ~selection.learned).tolist())))
    return Accuracies(
        wilson_interval(int(hits.sum()), len(hits)),
        parts(labels, group=None),
        {} if groups is None else parts(groups, label=None),
        {} if groups is None else parts(labels * len(selection.labelled.group_names) + groups),
        {cell: 100 * proven[cell] / count for cell, count in _margins(selection.offered).items()},
    )


def confusions(selection: Selection, answered: Answered, classes: Sequence[str]) -> list[Confusion]:
    """The commonest mistakes."""
    wrong = answered[~answered.hits]
    pairs = Counter(zip(wrong.examples.labels.tolist(), wrong.answers.tolist(), strict=True))
    found = []
    for (label, answer), images in pairs.most_common(CONFUSIONS):
        shown = wrong.examples[(wrong.examples.labels == label) & (wrong.answers == answer)][:SHOWN]
        names = list(map(selection.labelled.name, shown.rows.tolist()))
        found.append(Confusion(classes[label], classes[answer], images, shown, names))
    return found


def _margins(counts: Counter[Cell]) -> Counter[Cell]:
    """The totals of a contingency table: overall, by class and by group."""
    totals = Counter[Cell]()
    for cell, count in counts.items():
        totals.update(
            dict.fromkeys([Cell(), Cell(label=cell.label), Cell(group=cell.group)], count)
        )
    return totals
