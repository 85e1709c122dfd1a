"""The errors that reach users as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UnswayedError(Exception):
    """Something the user can put right. The message names the cause and the cure."""


class DivergedError(UnswayedError):
    """A loss or a weight stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving a checkpoint."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped with a checkpoint. Run the same command to resume.")
        self.signal_number = signal_number


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UnswayedError:
    """The error for a misspelt name, with the nearest right one."""
    names = list(known)
    guess = "".join(f" Did you mean {n!r}?" for n in difflib.get_close_matches(name, names, n=1))
    choices = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
    return UnswayedError(f"There is no {kind} {name!r}.{guess} {choices}")


def listing(names: Sequence[str], most: int = 5) -> str:
    """The first few `names`, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
