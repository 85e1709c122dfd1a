"""Content and style loss, as seen by a pretrained network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from unswayed.errors import UnswayedError
from unswayed.transforms.style import channel_statistics

VGG = "vgg16.tv_in1k"
VGG_STAGE_ENDS = (2, 7, 12, 19)  # relu1_1, relu2_1, relu3_1, relu4_1


class Losses(NamedTuple):
    content: Tensor
    style: Tensor


class PerceptualLoss(nn.Module):
    """Content is the last stage's features; style is the channel statistics of the others.

    AdaIN's authors count relu4_1 as style too. In a 32-pixel image each of its units sees the whole
    object, so matching its statistics would ask for the style image's class, not its texture.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, stages: Sequence[nn.Module], typical_images: Tensor) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1))
        self.requires_grad_(False)
        # Dividing by each stage's mean activation gives the stages an equal say.
        self.units = [float(features.mean()) for features in self._features(typical_images)]

    def forward(self, stylised: Tensor, content: Tensor, style: Tensor) -> Losses:
        *textures, shape = self._features(stylised)
        content_loss = mse_loss(shape.float(), self._features(content)[-1].float())
        wanted = self._features(style, depth=len(textures))
        style_losses = [
            _statistics_distance(features, target) / unit**2
            for features, target, unit in zip(textures, wanted, self.units[:-1], strict=True)
        ]
        return Losses(content_loss / self.units[-1] ** 2, torch.stack(style_losses).sum())

    def _features(self, images: Tensor, depth: int | None = None) -> list[Tensor]:
        features = [(images - self.mean) / self.deviation]
        for stage in list(self.stages)[:depth]:
            features.append(stage(features[-1]))
        return features[1:]


def pretrained_vgg_stages() -> list[nn.Module]:
    try:
        layers = timm.create_model(VGG, pretrained=True).get_submodule("features")
    except (OSError, RuntimeError) as error:
        raise UnswayedError(
            f"Cannot download timm/{VGG}, which judges content and style ({error}). "
            "Connect to huggingface.co once; the weights are then cached."
        ) from error
    return vgg_stages(list(layers.children()))


def vgg_stages(layers: Sequence[nn.Module]) -> list[nn.Module]:
    return [nn.Sequential(*layers[start:end]) for start, end in pairwise((0, *VGG_STAGE_ENDS))]


def _statistics_distance(features: Tensor, target: Tensor) -> Tensor:
    mean, deviation = channel_statistics(features)
    target_mean, target_deviation = channel_statistics(target)
    return mse_loss(mean, target_mean) + mse_loss(deviation, target_deviation)
