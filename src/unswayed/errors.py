"""The errors that reach users as one message, without a traceback."""


class UnswayedError(Exception):
    """Something the user can put right. The message names the cause and the cure."""


class DivergedError(UnswayedError):
    """A loss or a weight stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving a checkpoint."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped with a checkpoint. Run the same command to resume.")
        self.signal_number = signal_number
