"""Vision transformers with a convolutional stem, as Yu et al. (2021) advise."""

from itertools import pairwise

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from unswayed.networks.backbone import Backbone, convolution


class Transformer(nn.Module):
    """Pre-norm blocks over a map's positions and a class token, whose output is the features."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(inputs, width, 1)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.blocks = nn.Sequential(
            *(Block(width, width // 64, qkv_bias=True) for _ in range(depth))
        )
        self.norm = nn.LayerNorm(width)
        for layer in self.blocks.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
            if hasattr(layer, "fused_attn"):  # its backward pass does not repeat to the bit
                layer.fused_attn = False  # type: ignore[assignment]

    def forward(self, maps: Tensor) -> Tensor:
        grid = self.embed(maps).permute(0, 2, 3, 1)
        tokens = (grid + _positions(grid)).flatten(1, 2)
        tokens = torch.cat([self.token.expand(len(tokens), -1, -1), tokens], dim=1)
        return self.norm(self.blocks(tokens)[:, 0])


def _positions(grid: Tensor) -> Tensor:
    """Fixed sines and cosines of the row and the column, which suit any image size."""
    _, height, width, channels = grid.shape
    rows, columns, bands = (
        torch.arange(n, device=grid.device) for n in (height, width, channels // 4)
    )
    frequencies = 10_000 ** (-bands / len(bands))
    places = torch.meshgrid(rows, columns, indexing="ij")
    angles = torch.cat([place[..., None] * frequencies for place in places], dim=2)
    return torch.cat([angles.sin(), angles.cos()], dim=2)


def _backbone(stem: tuple[int, ...], strides: tuple[int, ...], width: int, depth: int) -> Backbone:
    blocks: list[nn.Module] = [
        convolution(inputs, outputs, stride=stride).append(nn.ReLU(inplace=True))
        for (inputs, outputs), stride in zip(pairwise((3, *stem)), strides, strict=True)
    ]
    return Backbone([*blocks, Transformer(stem[-1], width, depth)])


def vit() -> Backbone:
    """ViT-S's size, with one token per 16×16 pixels."""
    return _backbone((48, 96, 192, 384), (2, 2, 2, 2), width=384, depth=11)


def vit_tiny() -> Backbone:
    """For 32-pixel images: one token per 4×4 pixels."""
    return _backbone((24, 48, 96, 96), (1, 2, 1, 2), width=128, depth=4)
