"""A model folder's versions, which never change, and history.json, which names the current one.

Replacing history.json is the one act that commits an update or a rollback.
"""

import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.storage import Json

HISTORY, LOCK = "history.json", ".lock"


@dataclass
class History:
    folder: Path
    versions: list[Json]
    current_number: int | None

    @classmethod
    def read(cls, folder: Path) -> "History":
        """An empty history, if the folder is new or empty."""
        if (folder / HISTORY).exists():
            content = storage.read_json(folder / HISTORY)
            return cls(folder, content["versions"], content["current"])
        own = {LOCK, HISTORY, HISTORY + storage.PARTIAL}
        if folder.exists() and (not folder.is_dir() or {p.name for p in folder.iterdir()} - own):
            raise UnswayedError(
                f"{folder} is not a model folder. Name one that `unswayed learn` made, or a new "
                "one. To start from a run or from weights, give those to --from."
            )
        return cls(folder, [], None)

    @classmethod
    @contextmanager
    def locked(cls, folder: Path) -> Iterator["History"]:
        """The history once any other writer has finished. The lock dies with the process."""
        cls.read(folder)
        with ExitStack() as stack:
            with storage.writing(folder / LOCK):
                lock = FileLock(folder / LOCK)
                try:
                    stack.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    print(f"Waiting for another update of {folder}.", file=sys.stderr, flush=True)
                    stack.enter_context(lock)
            history = cls.read(folder)
            if not (folder / HISTORY).exists():
                history._write()  # marks the folder as a model's, whatever happens next
            yield history

    @property
    def current(self) -> Json:
        if self.current_number is None:
            raise UnswayedError(
                f"There is no model in {self.folder}. Make one with `unswayed learn`."
            )
        return self.version(self.current_number)

    @property
    def current_id(self) -> str | None:
        return None if self.current_number is None else self.current["id"]

    @property
    def next_number(self) -> int:
        return len(self.versions) + 1

    @property
    def backbones(self) -> set[str]:
        return {version["backbone_file"] for version in self.versions}

    @property
    def holds_images(self) -> bool:
        return any(version["holds_images"] for version in self.versions)

    def version(self, number: int) -> Json:
        if not 1 <= number <= len(self.versions):
            raise UnswayedError(
                f"{self.folder} has versions 1 to {len(self.versions)}, and no {number}."
            )
        return self.versions[number - 1]

    def place(self, number: int) -> Path:
        return self.folder / "versions" / f"{number:d}"

    def backbone_file(self, digest: str) -> Path:
        return self.folder / "backbones" / f"{int(digest, 16):016x}.safetensors"

    def workspace(self, key: str) -> Path:
        """Where an update in progress keeps its checkpoint."""
        return self.folder / "unfinished" / key

    def add(self, facts: Json) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        own = {"number": self.next_number, "parent": self.current_number, "id": uuid.uuid4().hex}
        self.versions.append(own | {"time": time} | facts)
        self.current_number = len(self.versions)
        self._write()

    def go_to(self, number: int | None) -> None:
        """Make `number` current, or else the version that the current one was learned from."""
        number = self.current["parent"] if number is None else number
        if number is None:
            raise UnswayedError(
                f"Version {self.current_number} of {self.folder} is the first, with none before it."
            )
        self.current_number = self.version(number)["number"]
        self._write()

    def sweep(self) -> None:
        """Remove what an update that never committed left among the versions."""
        shutil.rmtree(self.place(self.next_number), ignore_errors=True)
        wanted = set(map(self.backbone_file, self.backbones))
        for path in set(self.folder.glob("backbones/*")) - wanted:
            if re.fullmatch(r"[0-9a-f]{16}\.safetensors(\.partial)?", path.name):
                path.unlink()

    def clear_workspaces(self, keep: Path | None = None) -> None:
        for path in set(self.folder.glob("unfinished/*")) - {keep}:
            shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            (self.folder / "unfinished").rmdir()

    def _write(self) -> None:
        content = {"current": self.current_number, "versions": self.versions}
        storage.write_json(self.folder / HISTORY, content)
