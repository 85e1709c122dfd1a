"""Backbones that start from published weights."""

from typing import Any

import timm
import torchvision
from timm.models.deit import VisionTransformerDistilled
from timm.models.pit import PoolingVisionTransformer
from torch import Tensor, nn

from unswayed.networks.backbone import Backbone
from unswayed.networks.zoo import BOTH_TOKENS, Architecture, Size, Timm, pooling

TOKEN_DISTILLED = (VisionTransformerDistilled, PoolingVisionTransformer)
"""Their distillation head reads a token of its own."""


class Published(Backbone):
    """A timm or torchvision model up to its last layer. `trained` is one that was imported."""

    def __init__(
        self, architecture: Architecture, size: Size, trained: nn.Module | None = None
    ) -> None:
        model = architecture.untrained(size) if trained is None else trained
        super().__init__(_blocks(model, architecture))
        if is_resnet(model) and pooling(model) not in (None, "avg"):
            self.neck = nn.Sequential(model.get_submodule("global_pool"))
        self.architecture, self.size = architecture, size
        self.fetches = trained is None and architecture.has_weights
        self.pretrained = trained is not None or self.fetches

    def initialise(self) -> None:
        if self.fetches:
            model = self.architecture.trained(self.size)
            self.blocks.load_state_dict(_blocks(model, self.architecture).state_dict())


class Grey(nn.Module):
    """RGB to one channel, by the weights of Pillow's mode L."""

    def forward(self, images: Tensor) -> Tensor:
        return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


class BothTokens(nn.Module):
    """A distilled transformer's class and distillation tokens, side by side."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)[:, :2].flatten(1)


RESNET18 = Timm("resnet18.a1_in1k")


def resnet18() -> Backbone:
    """timm's ResNet-18, trained on ImageNet-1000 by Wightman, Touvron and Jégou (2021)."""
    return Published(RESNET18, RESNET18.inputs.size)


def is_resnet(model: nn.Module) -> bool:
    return type(model) in (timm.models.ResNet, torchvision.models.ResNet)


def _blocks(model: nn.Module, architecture: Architecture) -> nn.Sequential:
    """Of a ResNet, the stem with the first stage, then the other three. Others stay whole."""
    if is_resnet(model):
        layers = list(model.children())
        blocks = [nn.Sequential(*layers[:-5]), *layers[-5:-2]]
    else:
        blocks = [BothTokens(model) if architecture.arguments.get(BOTH_TOKENS) else model]
    if architecture.arguments.get("in_chans") == 1:
        blocks[0] = nn.Sequential(Grey(), blocks[0])
    return nn.Sequential(*blocks)
