"""Shape-texture debiasing (Shi, Sun, Lim and Zhang, 2022), an add-on to any gradient method.

Each image x gets a partner x̃ = AdaIN(x, φ(style)) with x's label, and the method's loss runs on
both. Self-distillation then pulls their predictions p and p̃ towards q = σ((z + z̃)/2τ).
"""

import math
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.core.batches import Batch
from unswayed.core.losses import label_mask
from unswayed.data.examples import Examples
from unswayed.data.files import ImageFiles
from unswayed.data.folders import find_pictures
from unswayed.errors import UnswayedError
from unswayed.options import Options
from unswayed.transforms.distort import distort
from unswayed.transforms.style import load_stylizer

PAINTING_BYTES = 256 * 2**20


class Debiasing(nn.Module):
    class Config(Options):
        styles: Literal["exemplars", "batch", "paintings"] = "exemplars"
        paintings: Path | None = None
        distort_styles: bool = True
        strength: float = Field(1, ge=0, le=1)
        working_size: int | None = Field(None, ge=16, le=1024)
        stylizer: Path | None = None
        in_replay: bool = False
        gamma: NonNegativeFloat = 0.01
        temperature: PositiveFloat = 2
        direction: Literal["code", "equation"] = "code"
        style_label_share: float = Field(0, ge=0, le=1)

        @model_validator(mode="after")
        def _agree(self) -> Self:
            if (self.styles == "paintings") != (self.paintings is not None):
                raise ValueError('styles = "paintings" and a paintings folder go together')
            if self.style_label_share and self.styles != "batch":
                raise ValueError('style_label_share needs styles = "batch"')
            return self

    paintings: Tensor | None

    def __init__(self, config: Config, size: tuple[int, int]) -> None:
        super().__init__()
        self.config = config
        self.stylizer = load_stylizer(config.stylizer)
        paintings = _read_paintings(config.paintings, size) if config.paintings else None
        self.register_buffer("paintings", paintings, persistent=False)

    def styles(self, batch: Batch, remembered: Batch | None) -> Tensor:
        """A uint8 style image for each of `batch`. Batches are shuffled, so order is chance."""
        count, device = len(batch.labels), batch.labels.device
        if self.paintings is not None:
            return self.paintings[torch.randint(len(self.paintings), (count,), device=device)]
        if remembered is None or self.config.styles == "batch":
            return batch.images.roll(1, dims=0)
        return remembered.images[torch.arange(count, device=device) % len(remembered.labels)]

    @torch.no_grad()
    def doubled(self, view: Batch, styles: Tensor) -> Batch:
        """[X; X̃], from float images."""
        config = self.config
        styles = distort(styles) if config.distort_styles else styles
        stylised = self.stylizer(view.images, styles, config.strength, config.working_size)
        return view.followed_by(Batch(stylised, view.labels))

    def self_distillation(self, logits: Tensor) -> Tensor:
        """γ·(τ²/2m)·[KL(q‖p) + KL(q‖p̃)] for the m logits of [X; X̃], or with each KL reversed."""
        config, scaled = self.config, logits / self.config.temperature
        own = F.log_softmax(scaled, dim=1)
        ensemble = F.log_softmax(torch.stack(scaled.chunk(2)).mean(0), dim=1).repeat(2, 1)
        pair = (own, ensemble.detach()) if config.direction == "code" else (ensemble, own)
        divergence = F.kl_div(*pair, reduction="sum", log_target=True) / logits.numel()
        return config.gamma * config.temperature**2 * divergence

    def label_mixing(self, logits: Tensor, labels: Tensor) -> Tensor:
        """What summed cross-entropy gains when X̃ takes a share of its styles' labels.

        CE(style) − CE(content) is the content label's logit less the style label's.
        """
        content = label_mask(labels, logits.shape[1]).float()
        moved = logits[len(labels) :] * (content - content.roll(1, dims=0))
        return self.config.style_label_share * moved.sum()


def _read_paintings(folder: Path, size: tuple[int, int]) -> Tensor:
    """As many as fit in `PAINTING_BYTES`, spread evenly over the folder."""
    files = find_pictures(folder)
    if not files:
        raise UnswayedError(f"{folder} holds no pictures. Check debiasing.paintings.")
    files = files[:: math.ceil(len(files) * 3 * math.prod(size) / PAINTING_BYTES)]
    return Examples.of(ImageFiles(files, size, crop_pct=1), torch.zeros(len(files))).images()
