"""Backbones that start from published weights."""

import timm
from torch import nn

from unswayed.errors import UnswayedError
from unswayed.networks.backbone import Backbone


class PretrainedResnet18(Backbone):
    """timm's ResNet-18, trained on ImageNet-1000 by Wightman, Touvron and Jégou (2021)."""

    NAME = "resnet18.a1_in1k"

    def __init__(self) -> None:
        super().__init__(_stages(timm.create_model(self.NAME)))

    def initialise(self) -> None:
        try:
            trained = timm.create_model(self.NAME, pretrained=True)
        except Exception as error:  # the hub's client lets many kinds through
            raise UnswayedError(
                f"Could not get timm/{self.NAME} from Hugging Face ({type(error).__name__}). Run "
                "once with a connection, copy it into $HF_HOME, or choose another --backbone."
            ) from error
        self.blocks.load_state_dict(_stages(trained).state_dict())


def _stages(model: nn.Module) -> nn.Sequential:
    """The stem with the first stage, then the other three."""
    layers = list(model.children())
    return nn.Sequential(nn.Sequential(*layers[:5]), *layers[5:8])
