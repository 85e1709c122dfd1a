"""What an update or an edit did to each class."""

import math
from dataclasses import dataclass
from statistics import fmean

from unswayed.errors import UnswayedError, listing
from unswayed.evaluation.intervals import Estimate

FEWEST_OBJECTS = 5
"""With fewer, a class's loss is too uncertain to guard."""


@dataclass(frozen=True)
class ClassChange:
    name: str
    new: bool
    images: int
    """Learned in this update."""
    held_out: int
    """How many images measure it."""
    before: float | None
    """Percent right. None for a new class, or one that could not be measured."""
    after: float | None
    interval: tuple[float, float] | None
    """Wilson's 95% interval of `after`, over objects rather than images."""


@dataclass(frozen=True)
class Update:
    classes: tuple[ClassChange, ...] = ()
    """Empty if the model is as it was."""
    notes: tuple[str, ...] = ()
    losses: tuple[tuple[str, float | None], ...] = ()
    """The points that each old class lost, on the same images before and after, under their old
    labels. None with too few objects to tell."""
    corrected: int = 0
    removed: int = 0
    total: int = 0
    objects: int = 0
    """How many objects the model's `total` images show."""

    @property
    def images(self) -> int:
        """How many were learned, corrected ones included."""
        return sum(change.images for change in self.classes)

    @property
    def accuracy(self) -> Estimate | None:
        """The mean of the measured classes, with their intervals combined by Newcombe's method."""
        known = [(c.after, *c.interval) for c in self.classes if c.after is not None and c.interval]
        if not known:
            return None
        mean = fmean(value for value, _, _ in known)
        below, above = (
            math.hypot(*(row[end] - row[0] for row in known)) / len(known) for end in (1, 2)
        )
        return Estimate(mean, mean - below, mean + above, sum(c.held_out for c in self.classes))

    @property
    def forgetting(self) -> float | None:
        """The mean loss of the measured old classes. One's gain does not pay for another's loss."""
        losses = [max(loss, 0.0) for _, loss in self.losses if loss is not None]
        return fmean(losses) if losses else None

    @property
    def unmeasured(self) -> list[str]:
        return [change.name for change in self.classes if not change.held_out]

    def require_forgetting_within(self, limit: float) -> None:
        if self.forgetting is not None and self.forgetting > limit:
            raise UpdateRefused(
                f"The old classes would lose {self.forgetting:.1f} points on average, and the "
                f"limit is {limit:g}. Add images of the classes that suffer, or raise the limit.",
                self,
            )
        if unknown := [name for name, loss in self.losses if loss is None]:
            raise UpdateRefused(
                f"Forgetting cannot be checked, as there are too few or no held-out images of "
                f"{listing(unknown)}. Put photos of {FEWEST_OBJECTS} or more objects of each in "
                "the data's val split, or leave out --max-forgetting.",
                self,
            )


class UpdateRefused(UnswayedError):
    """An update cost too much, so the model is as it was."""

    def __init__(self, reason: str, update: Update) -> None:
        super().__init__(f"The update was refused, and the model is unchanged. {reason}")
        self.update = update
