"""A trained model's tensors and description, from the forms that people save them in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.networks import arguments
from unswayed.networks.foreign_files import read_json, read_weights, read_yaml
from unswayed.networks.zoo import is_model_argument, pooling, timm_preprocessing
from unswayed.preprocessing import Preprocessing
from unswayed.storage import Json

TIMM_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
FOLDER_WEIGHTS = (*TIMM_WEIGHTS, "model_best.pth.tar")
STATE_KEYS = (
    *("state_dict_ema", "model_ema"),  # averaged weights come first, as in timm's loader
    *("state_dict", "model_state_dict", "model_state", "model", "net"),
)
CLASS_KEYS = ("class_to_idx", "idx_to_class", "classes", "class_names", "label_names")


@dataclass(frozen=True)
class Checkpoint:
    """A model's tensors, and whatever else its source says about it."""

    tensors: dict[str, Tensor]
    architecture: str | None = None
    classes: Any = None
    inputs: Preprocessing | None = None
    """From timm's `pretrained_cfg`."""
    arguments: Json = field(default_factory=dict)
    """Those of the script that trained it."""


def from_module(module: nn.Module) -> Checkpoint:
    tensors = _tensors(module.state_dict())
    for part in module.modules():
        if config := getattr(part, "pretrained_cfg", None):
            # What cannot be stored is left out, since the copy's outputs are checked.
            built = getattr(part, "_model_args", {}) | {"global_pool": pooling(part) or None}
            kwargs = {key: value for key, value in built.items() if is_model_argument(key, value)}
            name, inputs = f"timm/{config['architecture']}", timm_preprocessing(config)
            classes = _classes_in(vars(module) | config)
            return Checkpoint(tensors, name, classes, inputs, {"model_kwargs": kwargs})
    return Checkpoint(tensors, classes=_classes_in(vars(module)))


def from_path(path: Path) -> Checkpoint:
    """A file of weights, or a folder that timm saved."""
    if not path.exists():
        raise UnswayedError(f"{path} does not exist. Give --from a file of weights.")
    if path.is_dir():
        found = [path / name for name in FOLDER_WEIGHTS if (path / name).is_file()]
        if not found:
            raise UnswayedError(
                f"{path} has no {' or '.join(FOLDER_WEIGHTS)}. Give --from the file of weights."
            )
        path = found[0]
    content = read_weights(path)
    content = content if isinstance(content, Mapping) else {}
    states = (_tensors(state) for state in (*map(content.get, STATE_KEYS), content))
    # torchvision saves its average even before the first update.
    usable = [state for state in states if state and state.get("n_averaged") != 0]
    tensors = usable[0] if usable else {}
    if not tensors:
        raise UnswayedError(
            f"{path} has no weights at its top, or under {', '.join(STATE_KEYS)}. "
            "Save them with torch.save(model.state_dict(), path)."
        )
    if path.name in TIMM_WEIGHTS and path.with_name("config.json").exists():
        return _configured(tensors, path.with_name("config.json"))
    about = {key: value for key, value in content.items() if key not in tensors}
    stated = arguments.gathered(about | {"args": about.get("args") or _args_beside(path)})
    classes = _classes_in(about) or _classes_in(stated)
    return Checkpoint(tensors, arguments.architecture_name(stated), classes, arguments=stated)


def _tensors(state: Any) -> dict[str, Tensor]:
    """Under the names that they had before torch.compile."""
    items = state.items() if isinstance(state, Mapping) else ()
    return {str(k).replace("_orig_mod.", ""): v for k, v in items if isinstance(v, Tensor)}


def _args_beside(path: Path) -> Json | None:
    """timm's training script leaves them beside its checkpoints. Other tools use that name too."""
    file = path.with_name("args.yaml")
    args = read_yaml(file) if file.is_file() else None
    is_timms = isinstance(args, dict) and "model" in args and args.keys() & {"gp", "img_size"}
    return args if is_timms else None


def _configured(tensors: dict[str, Tensor], path: Path) -> Checkpoint:
    config = read_json(path)
    try:
        published = config.get("pretrained_cfg", config)
        name, inputs = f"timm/{config['architecture']}", timm_preprocessing(published)
        kwargs = dict(config.get("model_args") or {})
        stated = {"gp": config.get("global_pool"), "in_chans": published["input_size"][0]}
        if kwargs.get("dynamic_img_size") and published.get("fixed_input_size") is False:
            stated["input_size"] = published["input_size"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnswayedError(
            f"{path} is not a timm model's configuration ({error!r}). If the weights are timm's "
            "or torchvision's, move them away from it."
        ) from error
    return Checkpoint(tensors, name, _classes_in(config), inputs, stated | {"model_kwargs": kwargs})


def _classes_in(content: Mapping[str, Any]) -> Any:
    found = (content.get(key) for key in CLASS_KEYS)
    return next((names for names in found if isinstance(names, list | tuple | Mapping)), None)
