"""A learner's changes, and which of them each model folder has."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from unswayed.errors import Interrupted, UnswayedError
from unswayed.learner import transactions
from unswayed.learner.erasure import Erasure
from unswayed.learner.history import History
from unswayed.learner.state import State
from unswayed.learner.transactions import Change
from unswayed.learner.update import Update, UpdateRefused
from unswayed.learner.update_split import Arrival


class Journal:
    def __init__(self, state: State) -> None:
        self.next_update = 1 + max((part.update for part in state.table.parts), default=0)
        self._changes: list[Change] = []
        self._seen: dict[Path, tuple[str | None, int]] = {}
        """For each folder, its stamp when last read or written, and how many changes it had."""
        self._locked: History | None = None

    @property
    def folders(self) -> list[Path]:
        return list(self._seen)

    def record(self, verb: str, update: Update, erasure: Erasure | None) -> None:
        self._changes.append(Change(verb, self.next_update, update, erasure))
        self.next_update += 1

    def in_step_with(self, history: History) -> None:
        self._seen[history.folder.resolve()] = history.stamp, len(self._changes)
        self.next_update = max(self.next_update, history.next_update)

    def save(self, history: History, state: State) -> None:
        """The folder must be locked."""
        stamp, saved = self._seen.get(history.folder.resolve(), (None, 0))
        if history.stamp not in (None, stamp):
            raise UnswayedError(
                f"{history.folder} has had a change that this learner has not seen, and saving "
                "would drop it. Load the folder and learn again, or save somewhere else."
            )
        if history.stamp is None or saved < len(self._changes):
            transactions.commit(history, state, self._changes[saved:])
            self.in_step_with(history)

    @contextmanager
    def within(self, history: History) -> Iterator[None]:
        """While a folder is locked, checkpoints go there."""
        self._locked = history
        try:
            yield
        finally:
            self._locked = None

    @contextmanager
    def workspace(
        self, state: State, arrivals: Sequence[Arrival], epochs: int | None
    ) -> Iterator[Path]:
        """In a locked folder, the same work finds its checkpoint again, whatever stopped it."""
        if self._locked is None:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    yield Path(folder)
                except Interrupted:  # its checkpoint goes with the folder
                    raise KeyboardInterrupt from None
            return
        facts = [self._locked.current_id, len(self._changes), state.spec.to_json(), epochs]
        key = hashlib.sha256(json.dumps([*facts, [part.names for part, _ in arrivals]]).encode())
        for (shard, _, _), _ in arrivals:
            key.update(torch.cat([shard.digests, shard.labels, shard.splits]).numpy().tobytes())
        workspace = self._locked.workspace(key.hexdigest()[:16])
        try:
            yield workspace
        except UpdateRefused:
            shutil.rmtree(workspace, ignore_errors=True)
            raise
