"""Backbones that start from published weights."""

import timm
import torchvision
from torch import nn

from unswayed.networks.backbone import Backbone
from unswayed.networks.zoo import Architecture, Size, Timm


class Published(Backbone):
    """A timm or torchvision model up to its last layer. `trained` is one that was imported."""

    def __init__(
        self, architecture: Architecture, size: Size, trained: nn.Module | None = None
    ) -> None:
        super().__init__(_blocks(architecture.untrained(size) if trained is None else trained))
        self.architecture, self.size = architecture, size
        self.fetches = trained is None and architecture.has_weights
        self.pretrained = trained is not None or self.fetches

    def initialise(self) -> None:
        if self.fetches:
            self.blocks.load_state_dict(_blocks(self.architecture.trained(self.size)).state_dict())


RESNET18 = Timm("resnet18.a1_in1k")


def resnet18() -> Backbone:
    """timm's ResNet-18, trained on ImageNet-1000 by Wightman, Touvron and Jégou (2021)."""
    return Published(RESNET18, RESNET18.inputs.size)


def _blocks(model: nn.Module) -> nn.Sequential:
    """Of a ResNet, the stem with the first stage, then the other three. Others stay whole."""
    if type(model) not in (timm.models.ResNet, torchvision.models.ResNet):
        return nn.Sequential(model)
    layers = list(model.children())
    return nn.Sequential(nn.Sequential(*layers[:-5]), *layers[-5:-2])
