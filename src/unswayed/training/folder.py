"""A run folder: one writer at a time, and one set of settings for good."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from unswayed import storage
from unswayed.errors import UnswayedError

LOCK = ".lock"
CONFIG = "config.json"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder`, which must be new, empty or a run's. The lock dies with the process."""
    with ExitStack() as stack:
        with storage.writing(folder / LOCK):
            present = {path.name for path in folder.iterdir()}
            if CONFIG not in present and present - {LOCK, CONFIG + storage.PARTIAL}:
                raise UnswayedError(
                    f"{folder} holds files that are not a run's. Give --out a new or empty folder."
                )
            try:
                stack.enter_context(FileLock(folder / LOCK, timeout=0))
            except Timeout as error:
                raise UnswayedError(
                    f"Another process is writing {folder}. Wait for it, or choose another --out."
                ) from error
        yield


def settle(
    folder: Path, config: storage.Json, differences: Callable[[storage.Json], list[str]]
) -> None:
    """Record `config` in a new folder, or refuse an old one if it has `differences`."""
    path = folder / CONFIG
    if not path.exists():
        storage.write_json(path, config)
    elif found := differences(storage.read_json(path, "Choose another --out.")):
        raise UnswayedError(
            f"{folder} holds a run with other settings: {'; '.join(found)}. "
            "Repeat its settings to resume it, or choose another --out."
        )


def changes(stored: storage.Json, wanted: storage.Json) -> list[str]:
    """Each value that differs, in words."""
    return [
        f"{name} is {stored.get(name)!r} there and {wanted.get(name)!r} here"
        for name in stored | wanted
        if stored.get(name) != wanted.get(name)
    ]
