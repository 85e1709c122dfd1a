"""The architectures in timm's and torchvision's registries. No name reaches beyond those."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, ClassVar

import timm
import torchvision
from torch import nn
from torchvision.models.vision_transformer import interpolate_embeddings

from unswayed.catalog import BACKBONES
from unswayed.errors import UnswayedError, unknown_name
from unswayed.preprocessing import Preprocessing

Size = tuple[int, int]


@dataclass(frozen=True)
class Architecture(ABC):
    """`model` is a registry's name, and may end in a full stop and the name of its weights."""

    library: ClassVar[str]
    model: str

    @property
    def name(self) -> str:
        return f"{self.library}/{self.model}"

    @property
    def has_weights(self) -> bool:
        return True

    @property
    @abstractmethod
    def inputs(self) -> Preprocessing:
        """The preprocessing that was published with it."""

    @abstractmethod
    def _create(self, size: Size, trained: bool) -> nn.Module: ...

    def untrained(self, size: Size) -> nn.Module:
        """The model without its last layer, for images of `size`."""
        try:
            return self._create(size, trained=False)
        except (AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError) as error:
            raise UnswayedError(
                f"{self.name} cannot be built for {size[0]}×{size[1]} images ({error}). "
                f"Its own size is {self.inputs.size[0]}: choose that, or another --backbone."
            ) from error

    def trained(self, size: Size) -> nn.Module:
        """The same with its published weights, which are downloaded once."""
        try:
            return self._create(size, trained=True)
        except Exception as error:  # the hubs' clients let many kinds through
            raise UnswayedError(
                f"Could not get the weights of {self.name} ({type(error).__name__}). Run once with "
                "a connection, copy them into $HF_HOME (timm) or $TORCH_HOME (torchvision), or "
                "choose another --backbone."
            ) from error


class Timm(Architecture):
    library = "timm"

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

    def _create(self, size: Size, trained: bool) -> nn.Module:
        sized: dict[str, Any] = {}
        if self.config.fixed_input_size and size != self.inputs.size:
            sized["img_size"] = size[0] if size[0] == size[1] else size
        return timm.create_model(self.model, pretrained=trained, num_classes=0, **sized)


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
        return Preprocessing(
            (side, side), tuple(steps.mean), tuple(steps.std), min(side / cover, 1.0)
        )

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
    if len(mean) != 3 or len(deviation) != 3:
        raise UnswayedError("This model does not take RGB images. Choose one that does.")
    return Preprocessing(
        (height, width), mean, deviation, min(float(config.get("crop_pct") or 1), 1.0)
    )


def architectures(name: str) -> list[Architecture]:
    """What `name` may mean: one architecture, or one of each library if it names no library."""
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
