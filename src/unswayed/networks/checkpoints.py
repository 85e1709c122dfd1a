"""Weights and class names in the forms that people save them in. No file's code is ever run."""

import argparse
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.networks.zoo import timm_preprocessing
from unswayed.preprocessing import Preprocessing
from unswayed.storage import Json

TIMM_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
STATE_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")
CLASS_KEYS = ("class_to_idx", "classes", "class_names", "label_names")
LARGEST_TEXT = 32 * 2**20

_WRAPPERS = re.compile(r"^((module|model|_orig_mod)\.)+|_orig_mod\.")


@dataclass(frozen=True)
class Checkpoint:
    """A model's tensors, and whatever else its source says about it."""

    tensors: dict[str, Tensor]
    architecture: str | None = None
    classes: Any = None
    inputs: Preprocessing | None = None
    settings: Json = field(default_factory=dict)
    """The arguments with which timm built it."""


def from_module(module: nn.Module) -> Checkpoint:
    tensors = _unwrapped(module.state_dict())
    for part in module.modules():
        if config := getattr(part, "pretrained_cfg", None):
            name, inputs = f"timm/{config['architecture']}", timm_preprocessing(config)
            return Checkpoint(tensors, name, _classes_in(vars(module) | config), inputs)
    return Checkpoint(tensors, classes=_classes_in(vars(module)))


def from_path(path: Path) -> Checkpoint:
    """A file of weights, or a folder that timm saved."""
    if not path.exists():
        raise UnswayedError(f"{path} does not exist. Give --from a file of weights.")
    if path.is_dir():
        found = [path / name for name in TIMM_WEIGHTS if (path / name).is_file()]
        if not found:
            raise UnswayedError(
                f"{path} has no {' or '.join(TIMM_WEIGHTS)}. Give --from the file of weights."
            )
        path = found[0]
    content = _load(path)
    nested = (content[key] for key in STATE_KEYS if isinstance(content.get(key), Mapping))
    if not (tensors := _unwrapped(next(nested, content))):
        raise UnswayedError(
            f"{path} has no weights at its top, or under {', '.join(STATE_KEYS)}. "
            "Save them with torch.save(model.state_dict(), path)."
        )
    if path.name in TIMM_WEIGHTS and path.with_name("config.json").exists():
        return _configured(tensors, path.with_name("config.json"))
    name = content.get("arch")
    return Checkpoint(tensors, name if isinstance(name, str) else None, _classes_in(content))


def class_names(given: Any) -> tuple[str, ...]:
    """From a file, a sequence, or a mapping between names and rows in either direction."""
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        if path.suffix.lower() == ".json":
            given = _read_json(path)
        else:
            given = [line for line in _read_text(path).split("\n") if line.strip()]
    if isinstance(given, Mapping):
        inverted = all(isinstance(row, int) for row in given.values())
        pairs = zip(given.values(), given, strict=True) if inverted else given.items()
        by_row = {str(row): name for row, name in pairs}
        given = [by_row.get(str(row)) for row in range(len(given))]
    listed = isinstance(given, Sequence) and not isinstance(given, str)
    if not listed or not all(isinstance(name, str | int) and str(name).strip() for name in given):
        raise UnswayedError(
            "The class names must be a list of names, or a mapping between names and the rows "
            "0, 1, 2 and so on, with none left out. Give them with --classes."
        )
    names = tuple(unicodedata.normalize("NFC", str(name).strip()) for name in given)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnswayedError(
            f"The class name {repeated[0]!r} is given twice. Give each row its own with --classes."
        )
    return names


def _load(path: Path) -> Mapping[str, Any]:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):  # training scripts add theirs
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # an unpickler raises many kinds on damaged input
        cause = getattr(error, "strerror", None) or (
            "it is damaged, or holds a whole model or other Python objects, which cannot be "
            "opened without running their code"
        )
        raise UnswayedError(
            f"Cannot read {path}: {cause}. Where the model was trained, save its weights alone "
            "with torch.save(model.state_dict(), path)."
        ) from error
    return content if isinstance(content, Mapping) else {}


def _unwrapped(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """Without what DataParallel, torch.compile and Lightning add."""
    tensors = {
        str(name): value
        for name, value in state.items()
        if isinstance(value, Tensor) and not str(name).startswith(("criterion.", "loss"))
    }
    plain = {_WRAPPERS.sub("", name): value for name, value in tensors.items()}
    return plain if len(plain) == len(tensors) else tensors


def _configured(tensors: dict[str, Tensor], path: Path) -> Checkpoint:
    config = _read_json(path)
    try:
        name, inputs = (
            config["architecture"],
            timm_preprocessing(config.get("pretrained_cfg", config)),
        )
        settings = {"global_pool": config.get("global_pool"), **config.get("model_args", {})}
        if side := settings.pop("img_size", None):
            height, width = (side, side) if isinstance(side, int) else map(int, side)
            inputs = inputs._replace(size=(height, width))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnswayedError(
            f"{path} is not a timm model's configuration ({error!r}). If the weights are timm's "
            "or torchvision's, move them away from it."
        ) from error
    return Checkpoint(tensors, f"timm/{name}", _classes_in(config), inputs, settings)


def _classes_in(content: Mapping[str, Any]) -> Any:
    found = (content.get(key) for key in CLASS_KEYS)
    return next((names for names in found if isinstance(names, list | tuple | Mapping)), None)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_TEXT:
            raise UnswayedError(f"{path} is over {LARGEST_TEXT >> 20} MB. Is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise UnswayedError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _read_json(path: Path) -> Any:
    try:
        return json.loads(_read_text(path))
    except (ValueError, RecursionError) as error:
        raise UnswayedError(f"{path} is not JSON: {error}. Correct it.") from error
