"""What an update did to each class."""

from dataclasses import dataclass
from statistics import fmean

from unswayed.errors import UnswayedError, listing


@dataclass(frozen=True)
class ClassChange:
    name: str
    new: bool
    images: int
    """Learned in this update."""
    held_out: int
    before: float | None
    """Percent right of the held-out examples. None for a new class, or one that has none."""
    after: float | None


@dataclass(frozen=True)
class Update:
    classes: tuple[ClassChange, ...]
    notes: tuple[str, ...]

    @property
    def images(self) -> int:
        """How many were learned. With none, the model is as it was."""
        return sum(change.images for change in self.classes)

    @property
    def forgetting(self) -> float | None:
        """The mean loss, in points, of the old classes that could be measured."""
        losses = [
            c.before - c.after for c in self.classes if c.before is not None and c.after is not None
        ]
        return fmean(losses) if losses else None

    @property
    def unmeasured(self) -> list[str]:
        return [change.name for change in self.classes if not change.held_out]

    def require_forgetting_within(self, limit: float) -> None:
        old = [change.name for change in self.classes if not change.new]
        if old and self.forgetting is None:
            raise UpdateRefused(
                f"Forgetting cannot be checked, as there are no held-out images of {listing(old)}. "
                "Put some in the data's val split, or leave out --max-forgetting.",
                self,
            )
        if self.forgetting is not None and self.forgetting > limit:
            raise UpdateRefused(
                f"The old classes would lose {self.forgetting:.1f} points on average, and the "
                f"limit is {limit:g}. Add images of the classes that suffer, or raise the limit.",
                self,
            )


class UpdateRefused(UnswayedError):
    """An update cost too much, so the model is as it was."""

    def __init__(self, reason: str, update: Update) -> None:
        super().__init__(f"The update was refused, and the model is unchanged. {reason}")
        self.update = update
