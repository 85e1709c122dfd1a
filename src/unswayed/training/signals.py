"""Ctrl-C and SIGTERM, held back until the state is fit to save."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from unswayed.errors import Interrupted


class Signals:
    def __init__(self) -> None:
        self._received: int | None = None
        self._at_once = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Note a signal for `check`. A second Ctrl-C stops at once, without saving."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def released(self) -> Iterator[None]:
        """For work that changes no state, and so can stop anywhere."""
        self._at_once = True
        try:
            self.check()
            yield
        finally:
            self._at_once = False

    @property
    def received(self) -> int | None:
        return self._received

    def check(self) -> None:
        if self._received is not None:
            raise Interrupted(self._received)

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self._received is None:
            self._received = number
            if self._at_once:
                self.check()
        # Launchers pass on a signal that the whole job has had already: torchrun even SIGINT.
        elif number == signal.SIGINT and "TORCHELASTIC_RUN_ID" not in os.environ:
            raise KeyboardInterrupt
