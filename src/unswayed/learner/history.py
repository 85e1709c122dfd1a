"""A model folder's versions, and history.json, which names the current one.

Replacing history.json is the one act that commits a change. Each version also keeps its own
summary, so a history that is lost or out of date loses none of them.
"""

import shutil
import sys
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from unswayed import storage
from unswayed.errors import UnswayedError, listing
from unswayed.storage import Json

HISTORY, LOCK, SUMMARY = "history.json", ".lock", "summary.json"
SPARE = "versions/current.json"
UNCOMMITTED = "uncommitted"
"""Marks a version's folder that counts only if history.json lists it."""
NEXT = ".next"
"""Marks a file's replacement, which counts once history.json lists the version that it names."""


@dataclass
class History:
    folder: Path
    versions: list[Json]
    current_number: int | None
    recovered: tuple[int, ...] = ()
    """The versions that history.json did not list."""

    @classmethod
    def read(cls, folder: Path) -> "History":
        """An empty history, if the folder is new or empty."""
        if not is_model_folder(folder):
            own = {LOCK, HISTORY + storage.PARTIAL}
            if folder.exists() and (
                not folder.is_dir() or {p.name for p in folder.iterdir()} - own
            ):
                raise UnswayedError(
                    f"{folder} is not a model folder. Name one that `unswayed learn` made, or a "
                    "new one. To start from a run or from weights, give those to --from."
                )
            return cls(folder, [], None)
        content = _if_whole(folder / HISTORY, "current", "versions") or {"versions": []}
        listed = {version["number"]: version for version in content["versions"]}
        versions = [
            summary
            for place in _places(folder)
            if int(place.name) in listed or not (place / UNCOMMITTED).exists()
            if (summary := _summary(place, listed.get(int(place.name))))
        ]
        numbers = [version["number"] for version in versions]
        spare = _if_whole(folder / SPARE, "current") or {}
        guesses: tuple[int | None, ...] = (
            content.get("current"),
            spare.get("current"),
            *numbers[: len(numbers) == 1],
        )
        if spare.get("current") in set(numbers) - listed.keys():  # history.json is an older copy
            guesses = (spare["current"],)
        current = next((number for number in guesses if number in numbers), None)
        if guesses[0] in listed.keys() - set(numbers):
            current = None  # its folder is gone, and no other version may silently stand in
        return cls(folder, versions, current, tuple(n for n in numbers if n not in listed))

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
            if not is_model_folder(folder):
                history.write()  # marks the folder as a model's, whatever happens next
            if history.recovered:
                numbers = listing(list(map(str, history.recovered)))
                print(f"Recovered versions that {HISTORY} lacked: {numbers}.", file=sys.stderr)
            history.settle()
            yield history

    @property
    def current(self) -> Json:
        if self.current_number is not None:
            return self.version(self.current_number)
        if self.versions:
            raise UnswayedError(
                f"{self.folder / HISTORY} is lost or out of date, so it is unclear which "
                f"version is current. Choose one with `unswayed rollback MODEL --to N`."
            )
        raise UnswayedError(f"There is no model in {self.folder}. Make one with `unswayed learn`.")

    @property
    def current_id(self) -> str | None:
        return self.current["id"] if self.versions else None

    @property
    def stamp(self) -> str | None:
        """It changes with the current version, with any new one, and with a `forget`."""
        if not self.versions:
            return None
        return f"{self.current_id} {self.current.get('committed_by')} {self.versions[-1]['id']}"

    @property
    def unlisted(self) -> list[Path]:
        """The folders of versions that are too damaged to list."""
        numbers = {version["number"] for version in self.versions}
        return [place for place in _places(self.folder) if int(place.name) not in numbers]

    @property
    def next_number(self) -> int:
        """Beyond every folder, even one that is too damaged to list."""
        taken = (int(p.name) for p in _places(self.folder) if not (p / UNCOMMITTED).exists())
        return max([0, *taken, *(version["number"] for version in self.versions)]) + 1

    @property
    def next_update(self) -> int:
        """Its version's number, unless a `Learner` has saved several updates as one."""
        last = (version.get("updates", [0])[-1] for version in self.versions)
        return max([self.next_number - 1, *last]) + 1

    @property
    def holds_images(self) -> bool:
        return any(version["holds_images"] for version in self.versions)

    def version(self, number: int) -> Json:
        for version in self.versions:
            if version["number"] == number:
                return version
        numbers = listing([str(version["number"]) for version in self.versions], 20)
        raise UnswayedError(
            f"{self.folder} has no version {number}, or no longer. It has {numbers or 'none'}."
        )

    def place(self, number: int) -> Path:
        return self.folder / "versions" / f"{number:d}"

    def workspace(self, key: str) -> Path:
        """Where an update in progress keeps its checkpoint."""
        return self.folder / "unfinished" / key

    def begin(self, facts: Json) -> Json:
        """Start a version's folder, and give its summary for `commit`."""
        own: Json = {
            "number": self.next_number,
            "parent": self.current_number,
            "id": uuid.uuid4().hex,
        }
        summary: Json = own | {"time": datetime.now(UTC).isoformat(timespec="seconds")} | facts
        storage.write_bytes(self.place(summary["number"]) / UNCOMMITTED, b"")
        storage.write_json(self.place(summary["number"]) / SUMMARY, summary)
        return summary

    def commit(self, current: Json, dropped: Collection[int] = ()) -> None:
        """Make `current` the current version, and unlist the `dropped` ones."""
        for number in dropped:
            storage.write_bytes(self.place(number) / UNCOMMITTED, b"")
        for version in self.versions:  # format 1 had none
            if not (path := self.place(version["number"]) / SUMMARY).exists():
                storage.write_json(path, version)
        kept = [version for version in self.versions if version["number"] not in dropped]
        self.versions = kept if current in kept else [*kept, current]
        self.current_number = current["number"]
        self.write()
        try:
            storage.write_json(self.folder / SPARE, {"current": self.current_number})
        except UnswayedError:
            (self.folder / SPARE).unlink(missing_ok=True)

    def write(self) -> None:
        content = {"current": self.current_number, "versions": self.versions}
        storage.write_json(self.folder / HISTORY, content)

    def settle(self) -> None:
        """Finish what was committed, and remove what was not. The folder must be locked."""
        ids = {version["id"] for version in self.versions}
        for path in self.folder.glob(f"versions/*/*{NEXT}"):
            if (_if_whole(path, "committed_by") or {}).get("committed_by") in ids:
                self.clear_workspaces()
                (path.parent / "updates.json").unlink(missing_ok=True)
                path.replace(path.with_suffix(""))
            path.unlink(missing_ok=True)
        numbers = {version["number"] for version in self.versions}
        for marker in self.folder.glob(f"versions/*/{UNCOMMITTED}"):
            if int(marker.parent.name) not in numbers:
                for path in set(marker.parent.iterdir()) - {marker}:
                    path.unlink()
            marker.unlink()
        for place in _places(self.folder):
            if not any(place.iterdir()):
                place.rmdir()

    def clear_workspaces(self) -> None:
        shutil.rmtree(self.folder / "unfinished", ignore_errors=True)


def is_model_folder(folder: Path) -> bool:
    return (folder / HISTORY).exists() or any(_summary(place, None) for place in _places(folder))


def _places(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("versions/*/") if path.name.isdecimal())
    return sorted(found, key=lambda path: int(path.name))


def _summary(place: Path, listed: Json | None) -> Json | None:
    if listed or (listed := _if_whole(place / SUMMARY, "number", "id")):
        return _if_whole(place / SUMMARY, *listed) or listed
    if not (place / "head.safetensors").exists():
        return None
    from unswayed.learner.format1 import recovered_summary

    return recovered_summary(place)


def _if_whole(path: Path, *keys: str) -> Json | None:
    try:
        content = storage.read_json(path)
    except storage.LaterFormatError:
        raise
    except UnswayedError:
        return None
    return content if all(key in content for key in keys) else None
