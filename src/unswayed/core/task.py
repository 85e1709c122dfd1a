"""One stage of a stream."""

from dataclasses import dataclass

from unswayed.data.examples import Examples


@dataclass(frozen=True)
class Task:
    index: int
    """The number of tasks before this one."""
    classes: tuple[str, ...]
    """Every class met so far, in order of arrival. A label is a position here."""
    train: Examples
    horizon: int | None = None
    """The number of tasks in the stream, where that is known."""
