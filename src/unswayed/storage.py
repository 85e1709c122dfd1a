"""Files that are either whole or unchanged: versioned JSON and checksummed safetensors."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from unswayed.errors import UnswayedError
from unswayed.migrations import migrate_tensors

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
PARTIAL = ".partial"

Json = dict[str, Any]
StrPath = str | os.PathLike[str]


def write_bytes(path: Path, content: bytes) -> None:
    """Write beside `path` and rename, so that a failure leaves the previous file intact."""
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def append_line(path: Path, line: str) -> None:
    with writing(path), path.open("ab", buffering=0) as file:
        file.write(line.encode() + b"\n")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and explain a failure to write there."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UnswayedError(
            f"Cannot write {path}: {error.strerror}. Make room there or choose another place; "
            "any earlier version of the file is intact."
        ) from error


def write_json(path: Path, content: Json) -> None:
    text = json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False)
    write_bytes(path, text.encode() + b"\n")


class LaterFormatError(UnswayedError):
    """The file is whole, and from a later release."""


class MissingKeyError(UnswayedError, KeyError):
    """Still a `KeyError`, for code that tries a key which may be absent."""

    __str__ = Exception.__str__  # without KeyError's quotes


class StoredObject(dict[str, Any]):
    """An object of a JSON file, which names that file when it lacks a key."""

    _path: Path
    _cure: str

    def __missing__(self, key: str) -> NoReturn:
        raise MissingKeyError(f"{self._path} is damaged: it lacks {key!r}. {self._cure}")


def read_json(path: Path, cure: str = "Restore it from a copy.") -> Json:
    """Asking the result for a key that it lacks, at any depth, is an `UnswayedError`."""

    def stored(pairs: list[tuple[str, Any]]) -> StoredObject:
        found = StoredObject(pairs)
        found._path, found._cure = path, cure
        return found

    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=stored)
        version = int(content["format"])
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error.strerror}. {cure}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UnswayedError(f"{path} is damaged, or is not Unswayed's. {cure}") from error
    _check_version(path, version)
    del content["format"]
    return content


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], notes: Json | None = None) -> None:
    """Save `tensors` with JSON `notes` in one file."""
    import safetensors.torch
    import torch

    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    text = json.dumps(notes or {})
    metadata = {"format": str(FORMAT), "notes": text, "sha256": checksum(plain, text)}
    write_bytes(path, safetensors.torch.save(plain, metadata))


def read_tensors(
    path: Path, cure: str = "Restore it from a copy."
) -> tuple[dict[str, "Tensor"], Json]:
    """The tensors and notes that `write_tensors` saved, under today's keys."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            _check_version(path, int(metadata["format"]))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if checksum(tensors, metadata["notes"]) != metadata["sha256"]:
            raise ValueError("wrong checksum")
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error}. {cure}") from error
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UnswayedError(f"{path} is damaged ({error}). {cure}") from error
    return migrate_tensors(tensors), json.loads(metadata["notes"])


def checksum(tensors: Mapping[str, "Tensor"], notes: str) -> str:
    import torch

    digest = hashlib.sha256(notes.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT:
        raise LaterFormatError(
            f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade Unswayed."
        )
