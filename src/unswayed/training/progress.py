"""Progress with time remaining: a bar on a terminal, plain lines elsewhere, and log.jsonl."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from unswayed import storage
from unswayed.core import ranks

SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, log: Path, quiet: bool = False) -> None:
        """Of several processes, only the first shows or writes anything."""
        self._log, quiet = None if ranks.index() else log, quiet or ranks.index() > 0
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[remaining]}"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=quiet or not self._console.is_terminal,
        )
        self._row = self._bar.add_task("starting", total=1, remaining="")
        self._first: tuple[float, float] | None = None
        self._last_line = time.monotonic()

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._bar.disable:
            yield
            return
        with self._bar:
            yield

    def advance(self, place: str, done: float) -> None:
        """Show that the share `done` of the work is behind us."""
        now = time.monotonic()
        self._first = started, done_then = self._first or (now, done)
        remaining = ""
        if done > done_then:
            seconds = (now - started) * (1 - done) / (done - done_then)
            remaining = f"{timedelta(seconds=round(seconds))} left"
        self._bar.update(self._row, description=place, completed=done, remaining=remaining)
        if self._bar.disable and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self.say(f"{place}: {done:.0%} done, {remaining}".rstrip(", "))

    def say(self, line: str) -> None:
        self._last_line = time.monotonic()
        self._console.print(line, soft_wrap=True)

    def record(self, event: str, **values: Any) -> None:
        if self._log:
            storage.append_line(self._log, json.dumps({"event": event, **values}))
