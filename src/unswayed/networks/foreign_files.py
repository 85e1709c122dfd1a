"""Reading the files that other tools wrote, as data. No file's code is ever run."""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import yaml  # type: ignore[import-untyped]

from unswayed.errors import UnswayedError, listing
from unswayed.networks.stand_ins import plain, stand_ins

LARGEST_TEXT = 32 * 2**20
SAVE_AGAIN = (
    "Where the model was trained, save its weights alone with torch.save(model.state_dict(), path)."
)


def read_weights(path: Path) -> Any:
    """Tensors, within whatever dictionaries, lists and values they were saved with."""
    with torch.serialization.safe_globals(stand_ins()), warnings.catch_warnings(action="ignore"):
        try:
            if path.suffix.lower() == ".safetensors":
                return safetensors.torch.load_file(path)
            return plain(torch.load(path, map_location="cpu", weights_only=True))
        except Exception as error:  # an unpickler raises many kinds on damaged input
            raise UnswayedError(f"Cannot read {path}: {_diagnosis(path, error)}") from error


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_TEXT:
            raise UnswayedError(f"{path} is over {LARGEST_TEXT >> 20} MB. Is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise UnswayedError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UnswayedError(f"{path} is not JSON: {error}. Correct it.") from error


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UnswayedError(f"{path} is not plain YAML. Correct it, or move it away.") from error


def _diagnosis(path: Path, error: Exception) -> str:
    """The cause and the cure."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as failure:
        return f"{failure.strerror}. Check the file."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the weights with git lfs pull."
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        return "there is too little memory for it. Close other programs."
    if "TorchScript" in str(error):
        return f"it is a TorchScript archive, which is code. {SAVE_AGAIN}"
    if start.startswith((b"PK", b"\x80")) and "Unsupported operand" in str(error):
        return (
            f"PyTorch's safe loader reads only torch.save's default pickle_protocol. {SAVE_AGAIN}"
        )
    names = re.findall(r"GLOBAL (\S+)", str(error))[:1]
    with suppress(Exception):  # it lists them all, but only for an intact archive
        names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    if "torch.nn.modules.conv.Conv2d" in names:
        return f"it holds a whole model, which cannot be opened without its code. {SAVE_AGAIN}"
    if names:
        return (
            f"it holds Python objects that cannot be opened without running their code "
            f"({listing(names)}). {SAVE_AGAIN}"
        )
    return "it is damaged or incomplete, or not from torch.save or safetensors. Copy it again."
