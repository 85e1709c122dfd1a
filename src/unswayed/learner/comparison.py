"""Two states of a model, side by side."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from unswayed.analytic.folds import count_objects
from unswayed.analytic.samples import UNMEASURED
from unswayed.core import Hardware
from unswayed.evaluation.intervals import wilson_interval
from unswayed.learner.shard import Split
from unswayed.learner.state import Evaluation, State, unmeasured
from unswayed.learner.table import EmbeddingTable, positions
from unswayed.learner.update import FEWEST_OBJECTS, ClassChange, Update

SUMMED_NOTE = (
    "This model began under release 0.2 or earlier, which kept too little to find the photos of "
    "one object, so these figures may flatter. `unswayed rebuild MODEL --data DATA` mends that."
)


def compare(
    old: State,
    new: State,
    hardware: Hardware,
    renamed: Mapping[str, str] | None = None,
    notes: tuple[str, ...] = (),
) -> Update:
    """Each class's figures in both. `renamed` has the new names of old classes."""
    was, now = old.table, new.table
    names = [(renamed or {}).get(name, name) for name in was.classes]
    before = {}
    if len(was):
        before = dict(zip(names, _figures(was, old.evaluate(hardware))[0], strict=True))
        before = {name: value for name, value in before.items() if names.count(name) == 1}
    evaluation = new.evaluate(hardware)
    after, images, objects = _figures(now, evaluation)
    rows = was.rows_of(now.digests)
    known = torch.cat([positions(tuple(names), now.classes)[was.labels], unmeasured(1)])[rows]
    held = torch.cat(
        [(was.splits == Split.HELD_OUT) | (was.splits == Split.UNLABELLED), torch.tensor([True])]
    )[rows]
    learned = now.labels[now.learned & (held | (known != now.labels))].bincount(
        minlength=len(after)
    )
    changes = tuple(
        ClassChange(
            name, name not in names, int(learned[c]), images[c], before.get(name), value,
            None if value is None else wilson_interval(value / 100 * objects[c], objects[c])[1:3],
        )
        for c, (name, value) in enumerate(zip(now.classes, after, strict=True))
    )  # fmt: skip
    return Update(
        changes,
        notes + new.advice + (SUMMED_NOTE,) * bool((now.splits == Split.SUMMED).any()),
        removed=int((now.rows_of(was.digests) < 0).sum()),
        total=len(now),
        objects=len(evaluation.objects.unique()),
    )


def with_losses(update: Update, old: State, new: State, hardware: Hardware) -> Update:
    """With each old class's loss, from the same images before and after.

    They are the images that measured it before or, lacking enough, those that measure it now and
    are new to the old model. An image that has moved to another class counts as lost.
    """
    was, now, count = old.table, new.table, len(old.table.classes)
    if not count:
        return update
    later, to_old = new.evaluate(hardware), positions((*now.classes, None), was.classes)
    answers = to_old[later.answers]
    labels = objects = torch.empty(0, dtype=torch.long)
    then = hits = labels.bool()
    if len(was):
        earlier, rows = old.evaluate(hardware), now.rows_of(was.digests)
        moved = (rows < 0) | (to_old[now.labels[rows]] != was.labels)
        chosen = earlier.reported(was) & (moved | (later.answers[rows] != UNMEASURED))
        labels, objects = was.labels[chosen], earlier.objects[chosen]
        then = earlier.answers[chosen] == labels
        hits = (answers[rows[chosen]] == labels) & ~moved[chosen]
    lacking = torch.cat([count_objects(labels, objects, count) < FEWEST_OBJECTS, hits.new_zeros(1)])
    unseen = (later.answers != UNMEASURED) & (was.rows_of(now.digests) < 0)
    if len(rows := (unseen & lacking[to_old[now.labels]]).nonzero().flatten()):
        own = to_old[now.labels[rows]]
        labels, objects = (
            torch.cat([labels, own]),
            torch.cat([objects, later.objects[rows] + 2 * len(was)]),
        )
        then = torch.cat([then, old.answer(new, rows, hardware) == own])
        hits = torch.cat([hits, answers[rows] == own])
    enough = (count_objects(labels, objects, count) >= FEWEST_OBJECTS).tolist()
    first, second = (_percent(each, labels, count) for each in (then, hits))
    losses = tuple(
        (name, a - b if ok and a is not None and b is not None else None)
        for name, a, b, ok in zip(was.classes, first, second, enough, strict=True)
    )
    late = dict(zip(was.classes, first, strict=True))  # for classes that nothing measured before
    changes = (
        replace(c, before=late.get(c.name)) if c.before is None else c for c in update.classes
    )
    return replace(update, classes=tuple(changes), losses=losses)


def _figures(
    table: EmbeddingTable, evaluation: Evaluation
) -> tuple[list[float | None], list[int], list[int]]:
    """Each class's accuracy, and the images and objects behind it."""
    rows, count = evaluation.reported(table), len(table.classes)
    labels = table.labels[rows]
    return (
        _percent(evaluation.answers[rows] == labels, labels, count),
        labels.bincount(minlength=count).tolist(),
        count_objects(labels, evaluation.objects[rows], count).tolist(),
    )


def _percent(hits: Tensor, labels: Tensor, count: int) -> list[float | None]:
    right, totals = (part.bincount(minlength=count).tolist() for part in (labels[hits], labels))
    return [100 * r / n if n else None for r, n in zip(right, totals, strict=True)]
