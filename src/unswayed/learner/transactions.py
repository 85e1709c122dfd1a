"""The changes to a model folder. Each happens whole or not at all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.learner.erasure import Erasure
from unswayed.learner.fitting import fitted
from unswayed.learner.history import NEXT, SUMMARY, History
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import State
from unswayed.learner.table import EmbeddingTable
from unswayed.learner.update import Update
from unswayed.learner.versions import MANIFEST, SHARED_FILE, Files, Version
from unswayed.storage import Json

LARGEST_KEPT_BYTES = 3 * 10**6
"""A larger head is kept only for the current version. A rollback fits it again."""


class Change(NamedTuple):
    """One update or edit, not yet in a folder."""

    verb: str
    number: int
    update: Update
    erasure: Erasure | None = None


@contextmanager
def locked(folder: Path) -> Iterator[History]:
    """With whatever a killed writer left put right."""
    with History.locked(folder) as history:
        with suppress(UnswayedError):
            _sweep(history)
        yield history


def erasable_table(version: Version) -> EmbeddingTable:
    try:
        return version.table()
    except UnswayedError as error:
        raise UnswayedError(
            f"Version {version.summary['number']} cannot be read, so nothing can be forgotten from "
            f"it. `unswayed prune` deletes old versions. {error}"
        ) from error


def commit(history: History, state: State, changes: Sequence[Change]) -> None:
    """Add `state` as the current version, and erase from the others. The folder must be locked."""
    stored, files = state.stored(), Files(history.folder)
    updates = [change.update for change in changes]
    erasures = [change.erasure for change in changes if change.erasure]
    new = (c.name for update in updates for c in update.classes if c.new)
    # A folder's first version has all of the table's updates.
    earlier = () if history.versions else (part.update for part in state.table.parts if part.update)
    numbers = sorted({*earlier, *(change.number for change in changes)})
    if erasures and history.unlisted:
        raise UnswayedError(
            f"{history.unlisted[0]} is damaged, and may name what is to go. Delete it."
        )
    with _tidied(history):
        summary = history.begin(
            {
                "change": ", ".join(dict.fromkeys(change.verb for change in changes)) or "copy",
                "updates": numbers or [history.next_update],
                "method": state.spec.method,
                "backbone": state.spec.backbone,
                "classes": len(state.table.classes),
                "images": sum(update.images for update in updates),
                "new_classes": [name for name in new if name in state.table.classes],
                "forgetting": updates[0].forgetting if len(updates) == 1 else None,
                "holds_images": state.holds_images,
            }
        )
        place, names = history.place(summary["number"]), files.write_blobs(stored.blobs)
        derived = {role: names.pop(role) for role in state.derived}
        manifest = {"spec": state.spec.to_json(), **files.write_table(state.table)}
        storage.write_json(place / MANIFEST, manifest | {"blobs": names, "derived": derived})
        # Notes name files, and figures classes, that a later `forget` could not find.
        figures = [{"classes": list(map(asdict, u.classes))} for u in updates if not erasures]
        storage.write_json(place / "updates.json", {"updates": figures})
        emptied = _erase(history, erasures, summary["id"]) if erasures else []
        history.commit(summary, emptied)
        history.clear_workspaces()


def rollback(folder: Path, to: int | None) -> tuple[int | None, int]:
    """Make version `to` current, or else the current one's parent. Gives the numbers of both."""
    seen = History.read(folder)
    if not seen.versions or to is None:
        seen.current  # noqa: B018  (locking would create a folder that is missing)
    with History.locked(folder) as history, _tidied(history):
        left = history.current_number
        if left != seen.current_number:
            raise UnswayedError(
                f"{folder} went to version {left} while this rollback waited, so nothing was "
                "changed. See `unswayed history`, and repeat it if you still mean to."
            )
        if to is None and (to := history.current["parent"]) is None:
            raise UnswayedError(
                f"Version {left} of {folder} has none before it. Name another with --to."
            )
        version = Version.every(history)[history.version(to)["number"]]
        stored = version.stored()  # which checks every file
        if "head" not in stored.blobs:
            derived = version.files.write_blobs(fitted(stored))
            storage.write_json(version.place / MANIFEST, version.manifest | {"derived": derived})
        history.commit(version.summary)
        return left, to


def prune(folder: Path, keep: int) -> list[int]:
    """Delete all but the current version and the newest others, and give their numbers."""
    if keep < 1:
        raise UnswayedError(f"--keep cannot be {keep}: the current version stays. Give 1 or more.")
    History.read(folder).current  # noqa: B018
    with History.locked(folder) as history, _tidied(history):
        others = [v["number"] for v in history.versions if v is not history.current]
        if dropped := others[: max(0, len(others) - keep + 1)]:
            Version.current(history).stored()  # a damaged one would be all that is left
            history.commit(history.current, dropped)
        return dropped


def _erase(history: History, erasures: Sequence[Erasure], commit_id: str) -> list[int]:
    """Prepare each version's replacement. Gives those in which no class would be left."""
    emptied = []
    for number, version in Version.every(history).items():
        table = before = version.table()
        for erasure in erasures:
            erasure.require_exact(table, version.of_format_1)
            table = erasure.applied_to(table)
        if table is before:
            continue
        if not table.classes:
            emptied.append(number)
            continue
        summary, stamp = version.summary, {"committed_by": commit_id}
        summary["new_classes"] = [name for name in summary["new_classes"] if name in table.classes]
        summary["classes"] = len(table.classes)
        manifest: Json = version.manifest | version.files.write_table(table) | {"derived": {}}
        spec = ModelSpec.from_json(manifest["spec"])
        point = spec.operating_point.among(table.classes)
        manifest["spec"] = replace(spec, operating_point=point).to_json()
        storage.write_json(version.place / (MANIFEST + NEXT), manifest | stamp)
        storage.write_json(version.place / (SUMMARY + NEXT), summary | stamp)
    return emptied


@contextmanager
def _tidied(history: History) -> Iterator[None]:
    """Afterwards, go by what is on disk: settle it, and delete the files that no version names."""
    try:
        yield
    finally:
        after = History.read(history.folder)
        after.settle()
        with suppress(UnswayedError):  # a damaged version might name any file
            _sweep(after)


def _sweep(history: History) -> None:
    versions, folder = Version.every(history), history.folder
    if history.unlisted:
        return
    wanted: set[str] = set()
    for number, version in versions.items():
        derived = (n for n in version.manifest["derived"].values() if (folder / n).exists())
        large = {name for name in derived if (folder / name).stat().st_size > LARGEST_KEPT_BYTES}
        wanted |= version.named_files() - (set() if number == history.current_number else large)
    for path in folder.glob("*/*"):
        name = path.relative_to(folder).as_posix()
        if SHARED_FILE.fullmatch(name) and name not in wanted:
            path.unlink()
