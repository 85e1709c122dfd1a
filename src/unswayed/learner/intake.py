"""Sorting an update's images: which to learn, which to measure on, and which are known already."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unswayed.data.examples import Examples
from unswayed.data.labelled import Labelled, match_classes
from unswayed.errors import listing
from unswayed.learner.held_out import HeldOut, priority, spare


@dataclass(frozen=True)
class Intake:
    """`examples` and `digests` cover all the data, and the masks choose among them."""

    classes: tuple[str, ...]
    """The model's classes, then the new ones. Labels are positions here."""
    examples: Examples
    digests: Tensor
    fresh: Tensor
    """Training images that the model has not met under this class."""
    for_measuring: Tensor
    """The user's own held-out images, where they are new and nowhere trained on."""
    notes: tuple[str, ...]

    @classmethod
    def sort(
        cls, data: Labelled, known: tuple[str, ...], ledger: Tensor, held: HeldOut
    ) -> "Intake":
        """`ledger` has a row of digest and label for each training image of earlier updates."""
        taught = set(data.examples.labels[~data.held_out].unique().tolist())
        found = zip(data.classes, match_classes(data.classes, known), strict=True)
        new = [name for own, (name, label) in enumerate(found) if label is None and own in taught]
        classes = (*known, *new)
        matched = match_classes(data.classes, classes)
        labels = torch.tensor([-1 if m is None else m for m in matched])[data.examples.labels]
        digests, training = data.digests, ~data.held_out

        pairs = torch.stack([digests, labels], dim=1)
        fresh = training.clone()
        fresh[training] = _first_occurrences(pairs[training], after=ledger)
        trained_on = torch.isin(digests, torch.cat([ledger[:, 0], digests[training]]))
        for_measuring = ~trained_on & (labels >= 0)
        held_pairs = torch.stack([held.digests, held.labels], dim=1)
        for_measuring[for_measuring.clone()] = _first_occurrences(pairs[for_measuring], held_pairs)

        def notes() -> Iterator[str]:
            yield from data.notes
            if repeats := int((training & ~fresh).sum()):
                yield f"Repeated images, which were not counted again: {repeats:,}."
            relabelled = (fresh & torch.isin(digests, ledger[:, 0])).nonzero().flatten().tolist()
            if relabelled:
                yield (
                    "These were learned before under another class, and now count for both: "
                    f"{listing([data.name(row) for row in relabelled])}. To correct a label, roll "
                    "back to before it."
                )
            if leaked := int((data.held_out & trained_on).sum()):
                yield f"Held-out images left out for being training images too: {leaked:,}."
            if unknown := [n for n, m in zip(data.classes, matched, strict=True) if m is None]:
                yield f"Classes left out for having only held-out images: {listing(unknown)}."

        examples = replace(data.examples, labels=labels, groups=None)
        return cls(classes, examples, digests, fresh, for_measuring, tuple(notes()))

    def spared(self, held: HeldOut, counts: Tensor) -> Tensor:
        """Fresh images to keep from training, so that a tenth of each class's `counts` is held."""
        labels, rows = self.examples.labels, self.fresh.nonzero().flatten()
        present, own, arriving = (
            part.bincount(minlength=len(counts))
            for part in (held.labels, labels[self.for_measuring], labels[rows])
        )
        wanted = spare(counts, one_in=10).clamp(max=held.room(len(counts))) - present
        wanted = torch.where(own > 0, 0, wanted.minimum(arriving // 2))
        place = priority(labels[rows], self.digests[rows], self.fresh[rows])
        return torch.zeros_like(self.fresh).index_fill(0, rows[place < wanted[labels[rows]]], True)


def _first_occurrences(rows: Tensor, after: Tensor) -> Tensor:
    """Which of `rows` equal no row of `after`, and no earlier one."""
    joined = torch.cat([after, rows])
    order = joined[:, 1].argsort(stable=True)
    order = order[joined[order, 0].argsort(stable=True)]
    first = torch.ones(len(joined), dtype=torch.bool)
    first[order[1:]] = (joined[order[1:]] != joined[order[:-1]]).any(1)
    return first[len(after) :]
