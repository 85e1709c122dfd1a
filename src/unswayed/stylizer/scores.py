"""A stylizer's losses on held-out images, beside those of plain colour transfer."""

from collections.abc import Callable

import torch
from torch import Tensor

from unswayed.storage import Json
from unswayed.stylizer.perceptual_loss import Losses, PerceptualLoss, partners
from unswayed.transforms.style import Stylizer, adain

BATCH_SIZE = 25


def colour_transfer(content: Tensor, style: Tensor) -> Tensor:
    """Match each RGB channel's mean and deviation, which leaves textures as they are."""
    return adain(content, style).clamp(0, 1)


@torch.no_grad()
def held_out_scores(stylizer: Stylizer, perceptual: PerceptualLoss, images: Tensor) -> Json:
    """Mean content and style loss over the uint8 `images`, each in another one's style."""

    def score(transfer: Callable[[Tensor, Tensor], Tensor]) -> dict[str, float]:
        total = torch.zeros(2, device=images.device)
        for pixels in images.split(BATCH_SIZE):
            batch = pixels / 255
            total += len(batch) * torch.stack(perceptual(transfer(batch, partners(batch)), batch))
        return dict(zip(Losses._fields, (total / len(images)).tolist(), strict=True))

    return {
        "images": len(images),
        "stylizer": score(stylizer),
        "colour_transfer": score(colour_transfer),
    }
