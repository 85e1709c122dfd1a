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

    AdaIN's authors count relu4_1 as style too. It is left out here because, in a 32-pixel image,
    each of its units sees the whole object: its statistics describe the class, not the texture.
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

    def forward(self, stylised: Tensor, images: Tensor) -> Losses:
        """How far `stylised` is from the content of `images` and the style of their `partners`."""
        *textures, shapes = self._features(stylised)
        *original_textures, original_shapes = self._features(images)
        content = mse_loss(shapes.float(), original_shapes.float()) / self.units[-1] ** 2
        style = [
            _statistics_distance(made, original) / unit**2
            for made, original, unit in zip(textures, original_textures, self.units, strict=False)
        ]
        return Losses(content, torch.stack(style).sum())

    def _features(self, images: Tensor) -> list[Tensor]:
        features = [(images - self.mean) / self.deviation]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


def partners(batch: Tensor) -> Tensor:
    """Each image takes its style from the one before it, so one pass serves for both roles."""
    return batch.roll(1, 0)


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


def _statistics_distance(made: Tensor, original: Tensor) -> Tensor:
    mean, deviation = channel_statistics(made)
    target_mean, target_deviation = map(partners, channel_statistics(original))
    return mse_loss(mean, target_mean) + mse_loss(deviation, target_deviation)
