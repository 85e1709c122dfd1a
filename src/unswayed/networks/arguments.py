"""What a training script's arguments say about its model and its preprocessing."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from timm.models import get_deprecated_models

from unswayed.errors import UnswayedError
from unswayed.preprocessing import Overrides, Preprocessing
from unswayed.storage import Json

SECTIONS = (
    *("args", "hyper_parameters", "datamodule_hyper_parameters", "hparams", "config", "cfg"),
    *("data_config", "data", "model"),
)
"""Where a checkpoint keeps arguments. They may be nested."""
NAME_KEYS = ("arch", "model", "model_name", "architecture", "backbone", "backbone_name")
LIBRARY_KEYS = {
    "torchvision": ("val_resize_size", "val_crop_size"),
    "timm": ("gp", "crop_pct", "crop_mode", "model_kwargs", "state_dict_ema", "saver"),
}
"""What only that library's training script saves."""
SIZE_KEYS = ("val_crop_size", "crop_size", "input_size", "img_size", "image_size")
UNSUPPORTED = ("naflex_loader", "crop_border_pixels")
HARMLESS = re.compile(
    r"(.*_)?drop(out|_path|_block|_connect)?(_rate|_size)?|.*_momentum|num_classes|weight_init"
    r"|(head|zero|fix)_init.*|(dynamic_|strict_)?img_size|grad_checkpointing|use_checkpoint"
    r"|pretrained|checkpoint_path|cache_dir|scriptable|exportable|no_jit|device|dtype"
)
"""timm's arguments that leave a trained model's features as they are, at a given image size."""


def gathered(content: Mapping[Any, Any]) -> Json:
    """The arguments in a checkpoint as one table, in which earlier sections prevail."""
    found = _flattened({key: content.get(key) for key in SECTIONS})
    for key, value in content.items():
        # Beside the weights, a lone number of these names is a score or the head's width.
        if not (key in ("mean", "std", "input_size") and isinstance(value, int | float)):
            found.setdefault(key, value)
    if found.get("imagenet_default_mean_and_std") is False:  # BEiT's and ConvNeXt's scripts
        found = {"mean": 0.5, "std": 0.5} | found
    return found


def architecture_name(arguments: Json) -> str | None:
    """With its library, where the arguments show whose script it was."""
    names = (arguments.get(key) for key in NAME_KEYS)
    if not (name := next((name for name in names if isinstance(name, str)), None)):
        return None
    libraries = [library for library, keys in LIBRARY_KEYS.items() if arguments.keys() & keys]
    if arguments.get("arch") == arguments.get("model") == name:  # as CheckpointSaver writes it
        libraries.append("timm")
    name = re.sub(r"^(hf[-_]hub:)?timm/", "timm/", name)
    name = f"{libraries[0]}/{name}" if libraries and "/" not in name else name
    renamed = get_deprecated_models().get(name.removeprefix("timm/"))
    return f"timm/{renamed}" if renamed else name


def model_arguments(arguments: Json) -> Json:
    """Those for `timm.create_model` that change what the model computes."""
    size, pool = arguments.get("input_size"), arguments.get("gp", arguments.get("global_pool"))
    stated = {
        "in_chans": size[0] if isinstance(size, list) and len(size) == 3 else None,
        "global_pool": ("avg" if pool else None) if isinstance(pool, bool) else pool,  # as in MAE
        "bn_eps": arguments.get("bn_eps"),
    }
    stated["in_chans"] = arguments.get("in_chans") or arguments.get("chans") or stated["in_chans"]
    stated |= {str(k): v for k, v in _model_kwargs(arguments).items() if v is not None}
    channels = stated["in_chans"] or 3
    unsupported = {
        "in_chans": channels not in (1, 3) and channels,
        **{key: arguments.get(key) for key in UNSUPPORTED},
    }
    if arguments.get("input_img_mode") != ("L" if channels == 1 else "RGB"):
        unsupported["input_img_mode"] = arguments.get("input_img_mode")
    for key, value in unsupported.items():
        if value:
            raise UnswayedError(
                f"This model was trained with {key}={value!r}, which cannot be reproduced. Import "
                "one that takes RGB or grey images, scaled and cropped to one size."
            )
    return {
        key: value
        for key, value in stated.items()
        if value is not None and not HARMLESS.fullmatch(key) and (key, value) != ("in_chans", 3)
    }


def preprocessing(arguments: Json, published: Preprocessing, overrides: Overrides) -> Preprocessing:
    """`published`, changed by the arguments, then by the user. Overridden values go unchecked."""
    if side := _model_kwargs(arguments).get("img_size"):
        arguments = {"img_size": side} | arguments

    def first(keys: tuple[str, ...]) -> str | None:
        return next((key for key in keys if arguments.get(key) is not None), None)

    def read(option: str, keys: tuple[str, ...], convert: Callable[[Any], Any]) -> Any:
        key = first(keys)
        if key is None or getattr(overrides, option) is not None:
            return None
        value = arguments[key]
        value = value.flatten().tolist() if hasattr(value, "flatten") else value
        try:
            return convert(value)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise UnswayedError(
                f"This model was saved with {key}={value!r}, which cannot be used. State the "
                f"right value with --{option.replace('_', '-')}."
            ) from error

    def checked(option: str, keys: tuple[str, ...], convert: Callable[[Any], Any]) -> Any:
        return read(option, keys, lambda v: getattr(Overrides(**{option: convert(v)}), option))

    def share(resize: Any) -> float:
        key = first(SIZE_KEYS)
        return min(_sides(arguments[key]) if key else size) / min(_sides(resize))

    size = read("size", SIZE_KEYS, _sides) or published.size
    stated = Overrides(
        mean=checked("mean", ("mean",), _channels),
        deviation=checked("deviation", ("std",), _channels),
        crop=checked("crop", ("crop_pct", "eval_crop_ratio"), lambda pct: pct or None)
        or checked("crop", ("val_resize_size", "resize_size"), share),
        crop_mode=checked("crop_mode", ("crop_mode",), str),
        interpolation=checked("interpolation", ("interpolation",), lambda name: str(name).lower()),
    )
    return overrides.applied_to(stated.applied_to(published._replace(size=size)))


def _flattened(table: Mapping[Any, Any]) -> Json:
    inner = [key for key in SECTIONS if isinstance(table.get(key), Mapping)]
    found = {str(key): value for key, value in table.items() if key not in inner}
    found = {key: value for key, value in found.items() if _is_set(value)}
    for key in inner:
        found = _flattened(table[key]) | found
    return found


def _is_set(value: Any) -> bool:
    return value is not None and not (isinstance(value, str) and not value)


def _model_kwargs(arguments: Json) -> Mapping[str, Any]:
    given = arguments.get("model_kwargs") or {}
    if not isinstance(given, Mapping):
        raise UnswayedError(
            f"This model was saved with model_kwargs={given!r}. Save them as a dictionary."
        )
    return given


def _sides(size: Any) -> tuple[int, int]:
    """From a side, a height and width, or those after the channels."""
    sides = list(size) if isinstance(size, list | tuple) else [size]
    height, width = (Overrides(size=side).size or 0 for side in (sides * 2)[-2:])
    return height, width


def _channels(levels: Any) -> list[Any]:
    levels = levels if isinstance(levels, list) else [levels]
    return levels * 3 if len(levels) == 1 else levels
