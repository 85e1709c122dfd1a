"""The architectures in timm's and torchvision's registries. No name reaches beyond those."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, ClassVar, get_args

import timm
import torchvision
from torch import nn
from torchvision.models.vision_transformer import interpolate_embeddings

from unswayed.catalog import BACKBONES
from unswayed.errors import UnswayedError, unknown_name
from unswayed.networks.downloads import explained
from unswayed.preprocessing import CropMode, Interpolation, Preprocessing
from unswayed.storage import Json

Size = tuple[int, int]

BOTH_TOKENS = "both_tokens"
"""An argument of our own: a distilled transformer gives both its tokens, and not their mean."""
FACTORY_ARGUMENTS = {
    *inspect.signature(timm.create_model).parameters,
    *inspect.signature(timm.models.build_model_with_cfg).parameters,
    *("features_only", "feature_cls", "pruned", "device", "dtype", "num_classes"),
}
"""These say what to load or to return, and not how the model computes."""


@dataclass(frozen=True)
class Architecture(ABC):
    """`model` is a registry's name, and may end in a full stop and the name of its weights."""

    library: ClassVar[str]
    model: str
    arguments: Json = field(default_factory=dict)
    """For timm's constructor. They follow the name as JSON."""

    @property
    def name(self) -> str:
        suffix = json.dumps(self.arguments, sort_keys=True) if self.arguments else ""
        return f"{self.library}/{self.model}{suffix}"

    @property
    def has_weights(self) -> bool:
        return True

    @property
    @abstractmethod
    def inputs(self) -> Preprocessing:
        """The preprocessing that was published with it."""

    @property
    @abstractmethod
    def head_layers(self) -> tuple[str, ...]:
        """The names of its last layer, or of the several whose outputs it averages."""

    @abstractmethod
    def _create(self, size: Size, trained: bool) -> nn.Module: ...

    def untrained(self, size: Size) -> nn.Module:
        """The model without its last layer, for images of `size`."""
        try:
            return self._create(size, trained=False)
        except Exception as error:  # constructors check their arguments in many ways
            cure = f"Its own size is {self.inputs.size[0]}: choose that, or another --backbone."
            raise UnswayedError(
                f"{self.name} cannot be built for {size[0]}×{size[1]} images ({error!r}). "
                f"{'Check that this timm takes those arguments.' if self.arguments else cure}"
            ) from error

    def trained(self, size: Size) -> nn.Module:
        """The same with its published weights, which are downloaded once."""
        try:
            return self._create(size, trained=True)
        except Exception as error:  # the hubs' clients let many kinds through
            raise explained(self.name, error) from error


class Timm(Architecture):
    library = "timm"

    def __init__(self, model: str, arguments: Json | None = None) -> None:
        for key, value in (arguments or {}).items():
            if not is_model_argument(key, value):
                raise UnswayedError(
                    f"timm/{model} cannot be built with {key}={value!r}. Only numbers, text and "
                    "lists that describe its layers can be kept: import a model that has no other."
                )
        super().__init__(model, json.loads(json.dumps(arguments or {})))

    @staticmethod
    def models() -> list[str]:
        return [*timm.list_models(), *timm.list_models(include_tags=True)]

    @property
    def config(self) -> Any:
        return timm.get_pretrained_cfg(self.model) or timm.models.PretrainedCfg()

    @property
    def has_weights(self) -> bool:
        return bool(self.config.has_weights)

    @property
    def inputs(self) -> Preprocessing:
        return timm_preprocessing(vars(self.config))

    @property
    def head_layers(self) -> tuple[str, ...]:
        names = self.config.classifier or ()
        return (names,) if isinstance(names, str) else tuple(names)

    def _create(self, size: Size, trained: bool) -> nn.Module:
        given = {key: value for key, value in self.arguments.items() if key != BOTH_TOKENS}
        if self.config.fixed_input_size and size != self.inputs.size:
            given["img_size"] = size[0] if size[0] == size[1] else size
        return timm.create_model(self.model, pretrained=trained, num_classes=0, **given)


class Torchvision(Architecture):
    library = "torchvision"
    LEFT_OUT = ("googlenet", "inception_v3", "squeezenet1_0", "squeezenet1_1")
    """They have several heads, or none that is linear."""

    @classmethod
    def models(cls) -> list[str]:
        plain = torchvision.models.list_models(torchvision.models, exclude=cls.LEFT_OUT)
        weights = torchvision.models.get_model_weights
        return [*plain, *(f"{model}.{tag.name}" for model in plain for tag in weights(model))]

    @property
    def weights(self) -> Any:
        model, _, tag = self.model.partition(".")
        return torchvision.models.get_model_weights(model)[tag or "DEFAULT"]

    @property
    def inputs(self) -> Preprocessing:
        steps = self.weights.transforms()
        side, cover = steps.crop_size[0], steps.resize_size[0]
        mean, deviation, crop_pct = tuple(steps.mean), tuple(steps.std), min(side / cover, 1.0)
        interpolation = steps.interpolation.value
        return Preprocessing((side, side), mean, deviation, crop_pct, "center", interpolation)

    @property
    def head_layers(self) -> tuple[str, ...]:
        return ("fc",)  # a ResNet's. Any other's is found as the one layer that is left

    def _create(self, size: Size, trained: bool) -> nn.Module:
        name = self.model.partition(".")[0]
        if name.startswith("vit_"):
            model = torchvision.models.get_model(name, image_size=size[0])
            if trained:
                state = self.weights.get_state_dict(check_hash=True, weights_only=True)
                model.load_state_dict(interpolate_embeddings(size[0], model.patch_size, state))
        else:
            model = torchvision.models.get_model(name, weights=self.weights if trained else None)
        *_, head = (name for name, layer in model.named_modules() if isinstance(layer, nn.Linear))
        model.set_submodule(head, nn.Identity())
        return model


def timm_preprocessing(config: Mapping[str, Any]) -> Preprocessing:
    """The preprocessing in one of timm's `pretrained_cfg` tables."""
    _, height, width = map(int, config["input_size"])
    mean, deviation = (tuple(map(float, config[name])) for name in ("mean", "std"))
    if not {len(mean), len(deviation)} <= {1, 3}:
        raise UnswayedError("This model takes neither RGB nor grey images. Choose one that does.")
    mode: Any = config.get("crop_mode") or "center"
    interpolation: Any = config.get("interpolation") or "bicubic"
    if mode not in get_args(CropMode) or interpolation not in get_args(Interpolation):
        raise UnswayedError(
            f"This model has crop_mode={mode!r} and interpolation={interpolation!r}, and one is "
            "unknown. Correct its pretrained_cfg."
        )
    crop_pct = min(float(config.get("crop_pct") or timm.data.constants.DEFAULT_CROP_PCT), 1.0)
    mean, deviation = (mean * 3)[:3], (deviation * 3)[:3]
    return Preprocessing((height, width), mean, deviation, crop_pct, mode, interpolation)


def is_model_argument(key: str, value: Any) -> bool:
    """Whether it is plain data about a timm model's layers, which is safe to store and obey."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return key not in FACTORY_ARGUMENTS and (key, value) != ("global_pool", "")


def pooling(model: nn.Module) -> str | None:
    """A timm model's `global_pool`, wherever it keeps it."""
    for owner in (getattr(model, "head", None), model):
        pool = getattr(owner, "global_pool", owner)
        if isinstance(kind := getattr(pool, "pool_type", pool), str):
            return kind
    return None


def architectures(name: str) -> list[Architecture]:
    """What `name` may mean: one architecture, or one of each library if it names no library."""
    if "{" in name:
        return [_with_arguments(name)]
    known = {
        found.name: found for kind in (Torchvision, Timm) for found in map(kind, kind.models())
    }
    spellings = (name, f"torchvision/{name}", f"timm/{name}")
    if found := [known[spelling] for spelling in spellings if spelling in known]:
        return found
    bare = {found.model: found.name for found in known.values()}
    near = [bare[model] for model in get_close_matches(name.rpartition("/")[2], bare, n=1)]
    choices = [*BACKBONES.entries, *near, "timm/NAME", "torchvision/NAME"]
    raise unknown_name("backbone", name, choices)


def architecture(name: str) -> Architecture:
    """A name that both libraries have, and that names neither, is timm's."""
    return architectures(name)[-1]


def _with_arguments(name: str) -> Architecture:
    plain, brace, rest = name.partition("{")
    try:
        found, arguments = architecture(plain), json.loads(brace + rest)
    except (ValueError, RecursionError) as error:
        raise UnswayedError(f"The arguments in {name} are not JSON. Correct them.") from error
    if not isinstance(found, Timm):
        raise UnswayedError(f"Only timm's models take arguments. Name {plain} without them.")
    return Timm(found.model, arguments)
